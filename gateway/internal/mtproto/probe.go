package mtproto

import (
	"crypto/subtle"
	"errors"
	"time"
)

// probeLen is the size of older clients' hellos, which every proxy accepts.
const probeLen = 517

// probeExtensions offers TLS 1.3, X25519, and ECDSA and RSA-PSS signatures.
const probeExtensions = "\x00\x2b\x00\x03\x02\x03\x04" + "\x00\x0a\x00\x04\x00\x02\x00\x1d" + "\x00\x0d\x00\x06\x00\x04\x04\x03\x08\x04"

// ErrReply means that a server's answer does not prove that it has the secret.
var ErrReply = errors.New("the answer is not signed with this secret")

// NewHello returns a fresh signed hello, with which to ask a proxy whether it
// is alive and has this secret. It names domain, unless that is empty.
func NewHello(secret Secret, domain string, now time.Time) ClientHello {
	const body = probeLen - RecordHeaderLen
	b := make([]byte, 0, probeLen)
	b = append16(append(b, recordHandshake, 3, 1), body)
	b = append16(append(b, typeClientHello, 0), body-handshakeHeaderLen)
	b = append(b, 3, 3)[:sessionIDEnd]
	b[RandomEnd] = sessionIDLen
	fillRandom(b[sessionIDAt:])
	b = append(append16(b, 6, int(AES128), int(AES256), int(ChaCha20)), 1, 0)
	b = append16(b, probeLen-len(b)-2)
	if n := min(len(domain), maxDomainLen); n > 0 {
		b = append(append16(b, extServerName, n+5, n+3), 0)
		b = append(append16(b, n), domain[:n]...)
	}
	b = append(b, probeExtensions...)
	b = append16(b, extKeyShare, X25519ShareLen+6, X25519ShareLen+4, int(X25519), X25519ShareLen)
	b = b[:len(b)+X25519ShareLen]
	fillRandom(b[len(b)-X25519ShareLen:])
	hello := ClientHello(append16(b, extPadding, probeLen-len(b)-4)[:probeLen])
	hello.Sign(secret, now)
	return hello
}

// VerifyReply checks a proxy's answer to h as clients do, and returns its size.
// The error is ErrShort or ErrReply; no answer is longer than 3×(5+65535) bytes.
func (h ClientHello) VerifyReply(reply []byte, secret Secret) (n int, err error) {
	for _, start := range []string{"\x16\x03\x03", changeCipherSpec, "\x17\x03\x03"} {
		rest := reply[n:]
		if seen := min(len(rest), len(start)); string(rest[:seen]) != start[:seen] {
			return 0, ErrReply
		}
		if len(rest) < RecordHeaderLen || len(rest) < RecordHeaderLen+recordLen(rest) {
			return 0, ErrShort
		}
		if n += RecordHeaderLen + recordLen(rest); n < RandomEnd {
			return 0, ErrReply
		}
	}
	sum := signature(secret, h.Random(), reply[:n])
	if subtle.ConstantTimeCompare(sum[:], reply[RandomAt:RandomEnd]) != 1 {
		return 0, ErrReply
	}
	return n, nil
}
