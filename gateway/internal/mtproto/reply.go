package mtproto

import (
	"encoding/binary"
	"slices"

	"mmgate/gateway/internal/ctr"
)

const (
	// MaxFlight is the largest encrypted record in a reply that iOS accepts.
	MaxFlight = 10240
	// MaxReplyLen bounds what AppendReply appends.
	MaxReplyLen = serverHelloBaseLen + MLKEMShareLen + len(changeCipherSpec) + RecordHeaderLen + MaxFlight

	versionsExtension = "\x00\x2b\x00\x02\x03\x04"
	keyShareHeaderLen = 8 // extension id and length, group, share length
	extensionsBaseLen = len(versionsExtension) + keyShareHeaderLen
	// Suite, compression method and the extensions' length follow the session id.
	serverHelloBaseLen = sessionIDEnd + 2 + 1 + 2 + extensionsBaseLen
)

// Shape is all that an onlooker can tell about a TLS 1.3 server from its first flight.
type Shape struct {
	Suite         Suite // 0 for a server that follows the client's order
	Group         Group
	KeyShareFirst bool // key_share stands before supported_versions
	Flight        int  // bytes in the encrypted record
}

// Fit returns the shape that such a server would take for this offer, within what every client accepts.
func (s Shape) Fit(offer Offer) Shape {
	if s.Suite == 0 || !slices.Contains(offer.Suites[:], s.Suite) {
		s.Suite = max(offer.Suites[0], AES128)
	}
	if s.Group != MLKEM || !offer.MLKEM {
		s.Group = X25519
	}
	s.Flight = min(max(s.Flight, 1), MaxFlight)
	return s
}

// AppendReply appends the signed answer to hello: a ServerHello, a ChangeCipherSpec and one data record.
// shape comes from Fit, and share is shape.Group.ShareLen() bytes long.
//
// Send it in one write, and nothing behind it until the client has spoken: some clients hash whatever has arrived.
func AppendReply(dst []byte, hello ClientHello, secret Secret, shape Shape, share []byte) []byte {
	start := len(dst)
	dst = appendServerHello(dst, hello, shape, share)
	dst = append(dst, changeCipherSpec...)
	dst = appendNoiseRecord(dst, shape.Flight)
	sum := signature(secret, hello.Random(), dst[start:])
	copy(dst[start+RandomAt:], sum[:])
	return dst
}

func appendServerHello(b []byte, hello ClientHello, shape Shape, share []byte) []byte {
	body := serverHelloBaseLen + len(share) - RecordHeaderLen
	b = append16(append(b, recordHandshake, 3, 3), body)
	b = append16(append(b, typeServerHello, 0), body-handshakeHeaderLen)
	b = append(b, 3, 3)
	b = append(b, hello[RandomAt:sessionIDEnd]...) // the signature replaces the random
	b = append(append16(b, int(shape.Suite)), 0)
	b = append16(b, extensionsBaseLen+len(share))
	if !shape.KeyShareFirst {
		b = append(b, versionsExtension...)
	}
	b = append(append16(b, extKeyShare, 4+len(share), int(shape.Group), len(share)), share...)
	if shape.KeyShareFirst {
		b = append(b, versionsExtension...)
	}
	return b
}

// appendNoiseRecord appends a data record of n bytes that look encrypted.
func appendNoiseRecord(b []byte, n int) []byte {
	at := len(b)
	b = slices.Grow(b, RecordHeaderLen+n)[:at+RecordHeaderLen+n]
	PutRecordHeader(b[at:], n)
	body := b[at+RecordHeaderLen:]
	clear(body) // whatever the buffer last held must not leave, even encrypted
	var key [32]byte
	fillRandom(key[:])
	noise := ctr.New(key, [16]byte{})
	noise.XOR(body, body)
	return b
}

func append16(b []byte, values ...int) []byte {
	for _, v := range values {
		b = binary.BigEndian.AppendUint16(b, uint16(v))
	}
	return b
}
