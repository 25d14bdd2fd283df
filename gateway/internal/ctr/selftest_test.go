package ctr

import "testing"

func TestThisCPUsKernelPassesItsSelfTest(t *testing.T) {
	if best != supported || SelfTestError() != nil {
		t.Errorf("kernel %d is in use, not %d: %v", best, supported, SelfTestError())
	}
}

func TestABrokenKernelIsNotUsed(t *testing.T) {
	const kernels = 3 // as on amd64; the portable one stands in for all
	for _, wrongByte := range []uint64{0, 300, 1999} {
		for firstBroken := kernel(1); firstBroken <= kernels; firstBroken++ {
			got, err := choose(kernels, func(s *Stream, k kernel, dst, src []byte) {
				start := s.offset
				s.xorPortable(dst, src)
				if k >= firstBroken && start <= wrongByte && wrongByte < s.offset {
					dst[wrongByte-start] ^= 1
				}
			})
			if got != firstBroken-1 || err == nil {
				t.Errorf("with byte %d wrong from kernel %d up, kernel %d is chosen: %v", wrongByte, firstBroken, got, err)
			}
		}
	}
}
