//go:build !purego

package ctr

import "golang.org/x/sys/cpu"

const (
	aesni = portable + 1 + iota
	vaes
	vaes512
)

// minWideLen keeps small messages off the 512-bit units, which some CPUs take microseconds to power up.
const minWideLen = 1024

// supported is the last kernel that this CPU has the instructions for.
var supported = func() kernel {
	const hasVAES = 1 << 9 // package cpu reports it only beside AVX-512
	switch {
	case !cpu.X86.HasAES || !cpu.X86.HasSSE41:
		return portable
	case cpu.X86.HasAVX512BW && cpu.X86.HasAVX512VAES:
		return vaes512
	case cpu.X86.HasAVX2 && extendedFeatures()&hasVAES != 0:
		return vaes
	}
	return aesni
}()

func (k kernel) batchLen() int {
	if k >= vaes {
		return 16 * blockLen
	}
	return 8 * blockLen
}

func (k kernel) xor(keys *[240]byte, hi, lo uint64, dst, src *byte, n int) {
	switch {
	case k == vaes512 && n >= minWideLen:
		xorVAES512(keys, hi, lo, dst, src, n)
	case k >= vaes:
		xorVAES(keys, hi, lo, dst, src, n)
	default:
		xorAESNI(keys, hi, lo, dst, src, n)
	}
}
