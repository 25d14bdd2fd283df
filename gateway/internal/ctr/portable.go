package ctr

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
)

func (s *Stream) xor(dst, src []byte) {
	key := s.key
	block, _ := aes.NewCipher(key[:]) // fails only on a wrong key length
	var iv [blockLen]byte
	hi, lo := s.counter()
	binary.BigEndian.PutUint64(iv[:8], hi)
	binary.BigEndian.PutUint64(iv[8:], lo)
	stream := cipher.NewCTR(block, iv[:])
	stream.XORKeyStream(iv[:s.offset%blockLen], iv[:s.offset%blockLen])
	buf := append([]byte(nil), src...)
	stream.XORKeyStream(buf, buf)
	copy(dst, buf)
}
