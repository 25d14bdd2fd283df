package mtproto

import "golang.org/x/crypto/cryptobyte"

// Suite is a TLS 1.3 cipher suite.
type Suite uint16

// The suites that clients offer.
const (
	AES128   Suite = 0x1301
	AES256   Suite = 0x1302
	ChaCha20 Suite = 0x1303
)

// Group is a TLS key exchange group.
type Group uint16

// The groups that clients send key shares for.
const (
	X25519 Group = 0x001d
	MLKEM  Group = 0x11ec // X25519MLKEM768
)

// The sizes of a server's key share.
const (
	X25519ShareLen = 32
	MLKEMShareLen  = 1088 + X25519ShareLen // a ciphertext, then an X25519 key
)

// ShareLen returns the size of a server's key share in this group.
func (g Group) ShareLen() int {
	if g == MLKEM {
		return MLKEMShareLen
	}
	return X25519ShareLen
}

const (
	extServerName = 0x0000
	extPadding    = 0x0015
	extVersions   = 0x002b
	extKeyShare   = 0x0033
)

// Offer is what a hello lets the server choose from.
type Offer struct {
	Suites [3]Suite // in the client's order, then zeros
	MLKEM  bool     // it holds a key share for that group
}

// Offer reads as much of the hello as makes sense. The signature alone decides
// who gets in, so broken extensions only make the offer smaller.
func (h ClientHello) Offer() (offer Offer) {
	var suites, compression cryptobyte.String
	rest := cryptobyte.String(h[sessionIDEnd:])
	if !rest.ReadUint16LengthPrefixed(&suites) {
		return offer
	}
	for n, id := 0, uint16(0); n < len(offer.Suites) && suites.ReadUint16(&id); {
		if suite := Suite(id); suite >= AES128 && suite <= ChaCha20 {
			offer.Suites[n] = suite
			n++
		}
	}
	if rest.ReadUint8LengthPrefixed(&compression) && rest.Skip(2) {
		shares, _ := findEntry(rest, extKeyShare)
		if shares.Skip(2) {
			_, offer.MLKEM = findEntry(shares, uint16(MLKEM))
		}
	}
	return offer
}

// findEntry searches a list of (16-bit id, 16-bit length, value), the form of both extensions and key shares.
func findEntry(list cryptobyte.String, want uint16) (value cryptobyte.String, ok bool) {
	for id := uint16(0); list.ReadUint16(&id) && list.ReadUint16LengthPrefixed(&value); {
		if id == want {
			return value, true
		}
	}
	return nil, false
}
