package mt

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// The obfuscated2 header: https://core.telegram.org/mtproto/mtproto-transports
const (
	keyAt      = 8
	tagAt      = keyAt + 32 + 16
	dcAt       = tagAt + 4
	headerSize = 64
)

var forbiddenStarts = []string{"\xef", "HEAD", "POST", "GET ", "OPTI", "\xdd\xdd\xdd\xdd", "\xee\xee\xee\xee", "\x16\x03\x01"}

func random(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}

// newHeader returns a header as it goes on the wire.
func newHeader(secret []byte, framing Framing, dc int) []byte {
	header := random(headerSize)
	for slices.ContainsFunc(forbiddenStarts, func(s string) bool { return bytes.HasPrefix(header, []byte(s)) }) {
		header = random(headerSize)
	}
	copy(header[tagAt:], bytes.Repeat([]byte{byte(framing)}, 4))
	binary.LittleEndian.PutUint16(header[dcAt:], uint16(dc))
	_, _, encrypted := streams(header, secret)
	copy(header[tagAt:], encrypted[tagAt:])
	return header
}

// streams returns the ciphers from and to the dialler, ready for the first data
// byte, and the header as the first of them transforms it.
func streams(header, secret []byte) (up, down cipher.Stream, transformed []byte) {
	reversed := slices.Clone(header[keyAt:tagAt])
	slices.Reverse(reversed)
	up, down = newStream(header[keyAt:tagAt], secret), newStream(reversed, secret)
	transformed = make([]byte, headerSize)
	up.XORKeyStream(transformed, header)
	return up, down, transformed
}

func newStream(keyAndIV, secret []byte) cipher.Stream {
	key, iv := keyAndIV[:32], keyAndIV[32:]
	if len(secret) > 0 {
		sum := sha256.Sum256(slices.Concat(key, secret))
		key = sum[:]
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		panic(err) // the key has 32 bytes
	}
	return cipher.NewCTR(block, iv)
}
