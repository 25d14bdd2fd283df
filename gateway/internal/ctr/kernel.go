//go:build (amd64 || arm64) && !purego

package ctr

import "crypto/subtle"

const (
	maxBatchLen = 256
	maxCallLen  = 64 << 10 // assembly cannot be preempted
)

var zeros [maxBatchLen]byte

// A kernel works in whole batches, and counts in the low 64 bits alone. A batch takes
// hardly longer than one block, so the ragged ends go through a batch of keystream.
func (s *Stream) xor(k kernel, dst, src []byte) {
	if k == portable {
		s.xorPortable(dst, src)
		return
	}
	var keys [240]byte
	expand(&keys, &s.key)
	for batchLen := k.batchLen(); len(src) > 0; {
		hi, lo := s.counter()
		n, skip := min(len(src), maxCallLen), int(s.offset%blockLen)
		if beforeCarry := -lo; lo != 0 && beforeCarry <= uint64(skip+n)/blockLen {
			n = int(beforeCarry)*blockLen - skip
		}
		if skip == 0 && n >= batchLen {
			n &^= batchLen - 1
			k.xor(&keys, hi, lo, &dst[0], &src[0], n)
		} else {
			var stream [maxBatchLen]byte
			n = min(n, batchLen-skip)
			k.xor(&keys, hi, lo, &stream[0], &zeros[0], batchLen)
			subtle.XORBytes(dst, src[:n], stream[skip:])
		}
		s.offset += uint64(n)
		dst, src = dst[n:], src[n:]
	}
}
