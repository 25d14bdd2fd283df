package resolver

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"slices"

	"mmgate/gateway/internal/mtproto"
)

// This file is a client made of the standard library alone. Its filler is seeded,
// so that no test depends on whether a wrong secret happens to fit a 32-bit tag.

func filler(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(b)
	return b
}

func handshake(kind Kind, secret mtproto.Secret, from netip.Addr) Handshake {
	if kind == Hello {
		return Handshake{Hello, hello(secret, 517), from}
	}
	return Handshake{Opening, opening(secret, 2), from}
}

func opening(secret mtproto.Secret, dc int16) []byte {
	b := filler(mtproto.HeaderLen)
	plain := binary.LittleEndian.AppendUint16(append(make([]byte, 56), 0xdd, 0xdd, 0xdd, 0xdd), uint16(dc))
	key := sha256.Sum256(slices.Concat(b[8:40], secret[:]))
	block, _ := aes.NewCipher(key[:])
	cipher.NewCTR(block, b[40:56]).XORKeyStream(plain, plain)
	copy(b[56:], plain[56:])
	return b
}

func hello(secret mtproto.Secret, size int) []byte {
	b := filler(size)
	clear(b[11:43])
	mac := hmac.New(sha256.New, secret[:])
	mac.Write(b)
	copy(b[11:], mac.Sum(nil))
	b[42] ^= 0x67 // the clock
	return b
}
