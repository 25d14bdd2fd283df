// Package ctr is AES-256-CTR for connections that are mostly idle.
//
// A cipher.Stream holds a whole key schedule on the heap. A Stream here is only
// key, IV and offset, and the schedule is rebuilt whenever bytes come.
package ctr

import (
	"encoding/binary"
	"math/bits"
)

//go:generate go run -C _asm . -out ../ctr_amd64.s -stubs ../stubs_amd64.go -pkg ctr

const blockLen = 16

// kernel is an implementation. A CPU can run every kernel up to supported.
type kernel uint8

const portable kernel = 0

// Stream is a position in a keystream. It holds no pointers, and a copy is an
// independent stream at the same position.
type Stream struct {
	key    [32]byte
	iv     [blockLen]byte
	offset uint64
}

// New returns the stream at offset 0. As in cipher.NewCTR, iv is a 128-bit big-endian counter.
func New(key [32]byte, iv [16]byte) Stream { return Stream{key: key, iv: iv} }

// XOR writes src, combined with the next len(src) bytes of keystream, to dst.
// dst may be src itself, but must not overlap it otherwise.
func (s *Stream) XOR(dst, src []byte) {
	if len(src) == 0 {
		return
	}
	s.xor(best, dst[:len(src):len(dst)], src)
}

// Skip passes over n bytes of keystream at no cost.
func (s *Stream) Skip(n int) { s.offset += uint64(n) }

// KeyIV returns what the stream was made from.
func (s *Stream) KeyIV() (key [32]byte, iv [16]byte) { return s.key, s.iv }

// counter returns the counter of the block that the offset lies in.
func (s *Stream) counter() (hi, lo uint64) {
	lo, carry := bits.Add64(binary.BigEndian.Uint64(s.iv[8:]), s.offset/blockLen, 0)
	return binary.BigEndian.Uint64(s.iv[:8]) + carry, lo
}
