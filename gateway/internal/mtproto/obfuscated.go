package mtproto

import (
	"crypto/sha256"
	"encoding/binary"
	"math/rand/v2"
	"slices"

	"mmgate/gateway/internal/ctr"
)

// Offsets in the opening of an obfuscated2 connection. Only the bytes from tagAt on travel encrypted.
const (
	keyAt = 8
	ivAt  = keyAt + 32
	tagAt = ivAt + 16
	dcAt  = tagAt + 4

	// HeaderLen is the size of the opening.
	HeaderLen = dcAt + 4
)

// Header is the opening of an obfuscated2 connection, as on the wire.
type Header = [HeaderLen]byte

// Session is one obfuscated2 connection, with both streams at their first data byte.
type Session struct {
	Up      ctr.Stream // bytes from the side that dialled
	Down    ctr.Stream // bytes to it
	DC      int16      // negative for media; test servers add 10000
	Framing Framing
}

// Nonce returns the bytes that identify an opening: a replay cannot change them and still open.
func Nonce(h *Header) []byte { return h[keyAt:tagAt] }

// Open reads a client's opening, and reports whether it was made with this secret.
// The proof is a 32-bit tag, so about one wrong secret in 1.4 billion also fits.
func Open(h *Header, secret Secret) (Session, bool) { return open(h, &secret) }

// OpenDirect is Open for an opening that was made for a DC, with no secret.
func OpenDirect(h *Header) (Session, bool) { return open(h, nil) }

func open(h *Header, secret *Secret) (Session, bool) {
	s := Session{Up: streamFrom(Nonce(h), secret)}
	var tail [HeaderLen - tagAt]byte
	s.Up.Skip(tagAt)
	s.Up.XOR(tail[:], h[tagAt:])
	s.Framing = Framing(tail[0])
	known := s.Framing == Abridged || s.Framing == Intermediate || s.Framing == Padded
	if !known || binary.LittleEndian.Uint32(tail[:]) != s.Framing.tag() {
		return Session{}, false
	}
	s.DC = int16(binary.LittleEndian.Uint16(tail[dcAt-tagAt:]))
	s.Down = downStream(h, secret)
	return s, true
}

// Dial writes a fresh opening to h: for a proxy under its secret, or for a DC when secret is nil.
func Dial(h *Header, framing Framing, dc int16, secret *Secret) Session {
	fillRandom(h[keyAt:tagAt])
	return Session{Up: seal(h, framing, dc, secret), Down: downStream(h, secret), DC: dc, Framing: framing}
}

// DialFast writes to h an opening that makes a DC encrypt with the client's own
// downward key, so that its bytes reach the client untouched. It returns the
// stream for bytes to the DC. Nothing may have been sent on client.Down.
func DialFast(h *Header, client *Session, dc int16) ctr.Stream {
	key, iv := client.Down.KeyIV()
	copy(h[keyAt:], key[:])
	copy(h[ivAt:], iv[:])
	slices.Reverse(Nonce(h))
	return seal(h, client.Framing, dc, nil)
}

// seal completes an opening whose key material is in place, and returns the upward stream.
func seal(h *Header, framing Framing, dc int16, secret *Secret) ctr.Stream {
	for fillRandom(h[:keyAt]); forbiddenStart(h); {
		fillRandom(h[:keyAt])
	}
	fillRandom(h[tagAt:])
	binary.LittleEndian.PutUint32(h[tagAt:], framing.tag())
	binary.LittleEndian.PutUint16(h[dcAt:], uint16(dc))
	up := streamFrom(Nonce(h), secret)
	up.Skip(tagAt)
	up.XOR(h[tagAt:], h[tagAt:])
	return up
}

// forbiddenStart reports whether a server would take h for another protocol.
// Only our own openings are held to this, since real clients break the rule.
func forbiddenStart(h *Header) bool {
	switch string(h[:4]) {
	case "HEAD", "POST", "GET ", "OPTI", "\xdd\xdd\xdd\xdd", "\xee\xee\xee\xee":
		return true
	}
	return h[0] == byte(Abridged) || startsLikeTLS(h[:2]) || binary.LittleEndian.Uint32(h[4:]) == 0
}

func (f Framing) tag() uint32 { return uint32(f) * 0x01010101 }

func downStream(h *Header, secret *Secret) ctr.Stream {
	material := [tagAt - keyAt]byte(Nonce(h))
	slices.Reverse(material[:])
	return streamFrom(material[:], secret)
}

// streamFrom derives a stream from 32 bytes of key material followed by an IV.
func streamFrom(material []byte, secret *Secret) ctr.Stream {
	key := [32]byte(material)
	if secret != nil {
		var salted [len(key) + secretLen]byte
		copy(salted[:], key[:])
		copy(salted[len(key):], secret[:])
		key = sha256.Sum256(salted[:])
	}
	return ctr.New(key, [16]byte(material[len(key):]))
}

// fillRandom fills b, a multiple of 8 bytes long, for values that travel in the clear.
// The runtime's generator is ChaCha8 seeded by the kernel: unpredictable, and no system call.
func fillRandom(b []byte) {
	for ; len(b) > 0; b = b[8:] {
		binary.LittleEndian.PutUint64(b, rand.Uint64())
	}
}
