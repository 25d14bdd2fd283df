package ctr

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
)

// xorPortable allocates. It works on copies, because whatever goes through an
// interface escapes, and would then be put on the heap for the other kernels too.
func (s *Stream) xorPortable(dst, src []byte) {
	key := s.key
	block, _ := aes.NewCipher(key[:]) // fails only on a wrong key length
	hi, lo := s.counter()
	stream := cipher.NewCTR(block, binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(make([]byte, 0, blockLen), hi), lo))
	piece := make([]byte, min(len(src)+blockLen, 2048))
	skipped := piece[:s.offset%blockLen]
	stream.XORKeyStream(skipped, skipped)
	s.offset += uint64(len(src))
	for len(src) > 0 {
		n := copy(piece, src)
		stream.XORKeyStream(piece[:n], piece[:n])
		copy(dst, piece[:n])
		dst, src = dst[n:], src[n:]
	}
}
