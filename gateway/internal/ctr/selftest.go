package ctr

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
)

// best is the kernel in use.
var best, selfTestErr = choose(supported, (*Stream).xor)

// SelfTestError reports the kernels that gave a wrong answer at start. They are not used.
func SelfTestError() error { return selfTestErr }

// choose returns the last kernel up to k that agrees with the standard library. A wrong keystream
// would garble every connection, with no other symptom.
func choose(k kernel, xor func(s *Stream, k kernel, dst, src []byte)) (_ kernel, err error) {
	for ; k > portable && !passesSelfTest(k, xor); k-- {
		err = errors.Join(err, fmt.Errorf("AES-CTR kernel %d gave a wrong answer in its self-test", k))
	}
	return k, err
}

// passesSelfTest covers whole batches, ragged ends, and a counter that carries out of 32 and of 64 bits.
func passesSelfTest(k kernel, xor func(s *Stream, k kernel, dst, src []byte)) bool {
	random := rand.NewChaCha8([32]byte{})
	for _, ones := range []int{0, 4, 8} {
		var s Stream
		got, want := make([]byte, 2000), make([]byte, 2000)
		for _, b := range [][]byte{s.key[:], s.iv[:], got} {
			_, _ = random.Read(b) // never fails
		}
		copy(s.iv[blockLen-ones:], bytes.Repeat([]byte{0xff}, ones))
		s.iv[blockLen-1] = 0xd3 // so the carry comes inside a batch
		reference := s
		reference.xorPortable(want, got)
		xor(&s, k, got[:5], got[:5])
		xor(&s, k, got[5:], got[5:])
		if !bytes.Equal(got, want) {
			return false
		}
	}
	return true
}
