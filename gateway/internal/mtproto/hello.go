package mtproto

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"time"
)

// Offsets in a ClientHello or ServerHello record, RFC 8446 section 4.1.2.
const (
	handshakeHeaderLen = 4 // type, 3-byte length

	// RandomAt and RandomEnd bound the field that carries the signature.
	RandomAt  = RecordHeaderLen + handshakeHeaderLen + 2
	RandomEnd = RandomAt + sha256.Size

	sessionIDLen = 32
	sessionIDAt  = RandomEnd + 1
	sessionIDEnd = sessionIDAt + sessionIDLen

	stampAt = sha256.Size - 4 // within the random

	typeClientHello = 1
	typeServerHello = 2
)

const (
	// MaxHelloLen bounds a hello as one record. Telegram's own proxy takes 4096 bytes; clients send up to 2048.
	MaxHelloLen = RecordHeaderLen + 4096
	// MaxHelloWire bounds a hello together with the headers of all the records it is split over.
	MaxHelloWire = 8192
)

// ErrNotHello means that the bytes cannot become a Telegram client's hello.
var ErrNotHello = errors.New("not a FakeTLS hello")

// ClientHello is a whole hello as one record, header included. JoinHello and NewHello make one.
type ClientHello []byte

// JoinHello returns the hello that wire begins with, and how many bytes of wire it took.
// A hello in one record is a slice of wire. One in several is rebuilt as its client
// signed it, in scratch if that has room for it. The error is ErrShort or ErrNotHello.
func JoinHello(scratch, wire []byte) (hello ClientHello, n int, err error) {
	scan, err := scanHello(wire)
	if err != nil {
		return nil, 0, err
	}
	if scan.wire == RecordHeaderLen+recordLen(wire) {
		return wire[:scan.wire:scan.wire], scan.wire, nil
	}
	hello = append(scratch[:0], recordHandshake, 3, 1, byte(scan.size>>8), byte(scan.size))
	for rest := wire[:scan.wire]; len(rest) > 0; {
		end := RecordHeaderLen + recordLen(rest)
		hello, rest = append(hello, rest[RecordHeaderLen:end]...), rest[end:]
	}
	return hello, scan.wire, nil
}

type helloScan struct {
	size int // of the handshake message; 0 until its header has shown that this is TLS
	wire int
}

// scanHello walks the records of a hello, and refuses it at the first byte that no client would send.
func scanHello(wire []byte) (scan helloScan, err error) {
	var head [sessionIDAt - RecordHeaderLen]byte // the message up to its session id
	for have := 0; scan.size == 0 || have < scan.size; {
		rest := wire[scan.wire:]
		if len(rest) > 0 && rest[0] != recordHandshake || !startsLikeTLS(rest) || scan.wire+RecordHeaderLen >= MaxHelloWire {
			return scan, ErrNotHello
		}
		if len(rest) < RecordHeaderLen {
			return scan, ErrShort
		}
		n := recordLen(rest)
		body := rest[RecordHeaderLen:min(len(rest), RecordHeaderLen+n)]
		copy(head[min(have, len(head)):], body)
		var ok bool
		scan.size, ok = checkHelloHead(head[:min(have+len(body), len(head))])
		have += n
		scan.wire += RecordHeaderLen + n
		switch {
		case !ok, n == 0, RecordHeaderLen+have > MaxHelloLen, scan.wire > MaxHelloWire, scan.size > 0 && have > scan.size:
			return scan, ErrNotHello
		case len(body) < n:
			return scan, ErrShort
		}
	}
	return scan, nil
}

// checkHelloHead judges the start of a handshake message, and returns the message's size once that is known.
func checkHelloHead(head []byte) (size int, ok bool) {
	if len(head) > 0 && head[0] != typeClientHello || len(head) > 1 && head[1] != 0 {
		return 0, false
	}
	if len(head) < handshakeHeaderLen {
		return 0, true
	}
	size = handshakeHeaderLen + int(binary.BigEndian.Uint16(head[2:]))
	const idLengthAt = RandomEnd - RecordHeaderLen
	fits := RecordHeaderLen+size >= sessionIDEnd && RecordHeaderLen+size <= MaxHelloLen
	return size, fits && (len(head) <= idLengthAt || head[idLengthAt] == sessionIDLen)
}

// Random returns the field that carries the signature and the clock.
func (h ClientHello) Random() []byte { return h[RandomAt:RandomEnd] }

// Verify reports whether the hello was signed with this secret, and returns the client's clock.
//
// The clock is not under the signature: anyone who has seen a hello can send it again with
// another time. A replay cache must therefore key on Nonce, which leaves the clock out.
func (h ClientHello) Verify(secret Secret) (stamp uint32, ok bool) {
	sum := signature(secret, nil, h)
	if subtle.ConstantTimeCompare(sum[:stampAt], h.Nonce()) != 1 {
		return 0, false
	}
	return binary.LittleEndian.Uint32(sum[stampAt:]) ^ binary.LittleEndian.Uint32(h.Random()[stampAt:]), true
}

// Nonce returns the bytes that identify a hello: a replay cannot change them and still verify.
func (h ClientHello) Nonce() []byte { return h.Random()[:stampAt] }

// Sign writes the hello's random, as a client with this secret and clock would.
func (h ClientHello) Sign(secret Secret, now time.Time) {
	sum := signature(secret, nil, h)
	binary.LittleEndian.PutUint32(sum[stampAt:], binary.LittleEndian.Uint32(sum[stampAt:])^uint32(now.Unix()))
	copy(h.Random(), sum[:])
}

// signature is the HMAC-SHA256 of prefix and message, with the message's random taken as zeros.
// It is spelt out because crypto/hmac allocates, and this runs on a loop for each hinted user.
func signature(secret Secret, prefix, message []byte) (sum [sha256.Size]byte) {
	var inner, outer [sha256.BlockSize]byte
	copy(inner[:], secret[:])
	for i, c := range inner {
		inner[i], outer[i] = c^0x36, c^0x5c
	}
	h := sha256.New()
	h.Write(inner[:])
	h.Write(prefix)
	h.Write(message[:RandomAt])
	h.Write(sum[:])
	h.Write(message[RandomEnd:])
	h.Sum(sum[:0])
	h.Reset()
	h.Write(outer[:])
	h.Write(sum[:])
	h.Sum(sum[:0])
	return sum
}
