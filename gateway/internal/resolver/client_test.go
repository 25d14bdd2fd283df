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

func hello(secret mtproto.Secret, size int) []byte { return signed(filler(size), secret) }

// namedHello returns a well-formed hello of about 1,800 bytes for a server name.
func namedHello(secret mtproto.Secret, name string, from netip.Addr) Handshake {
	sized := func(head, body string) string {
		return string(binary.BigEndian.AppendUint16([]byte(head), uint16(len(body)))) + body
	}
	extensions := sized("\x00\x00", sized("", sized("\x00", name))) + sized("\x00\x15", string(filler(1700)))
	body := sized("\x03\x03"+string(filler(32))+"\x00\x00\x02\x13\x01\x01\x00", extensions)
	return Handshake{Hello, signed([]byte(sized("\x16\x03\x01", sized("\x01\x00", body))), secret), from}
}

func signed(b []byte, secret mtproto.Secret) []byte {
	clear(b[11:43])
	mac := hmac.New(sha256.New, secret[:])
	mac.Write(b)
	copy(b[11:], mac.Sum(nil))
	b[42] ^= 0x67 // the clock
	return b
}
