//go:build !purego

package kernel

import (
	"slices"

	"golang.org/x/sys/cpu"
)

var native = func() []*kernel {
	var ebx, ecx uint32
	avx2 := cpu.X86.HasAVX2 && cpu.X86.HasAES
	if avx2 { // which implies that the leaf exists
		ebx, ecx = cpuidLeaf7()
	}
	sha, vaes := ebx&(1<<29) != 0, ecx&(1<<9) != 0
	avx512 := avx2 && cpu.X86.HasAVX512F && cpu.X86.HasAVX512BW
	besideSHA := aes128
	if vaes {
		besideSHA = aes256
	}
	wide := func(aes func(*uint32, *byte, *uint32), name, needs string, present bool) []*kernel {
		inner := innerStages{inner512, inner512x2, inner512x3}
		return stages{keys: keys512, mids: mids512, aes: aes, outer: outer512}.kernels(name, needs, present, inner[:1], inner[:2], inner)
	}
	narrow := func(aes func(*uint32, *byte, *uint32), name, needs string, present bool) []*kernel {
		return stages{keys: keys256, mids: mids256, aes: aes, outer: outer256}.
			kernels(name, needs, present, innerStages{inner256}, innerStages{inner256x2})
	}
	return slices.Concat(
		wide(aes512, "avx512-vaes", "AVX-512 and VAES", avx512 && vaes),
		wide(aes128, "avx512", "AVX-512 and AES-NI", avx512),
		stages{keys: keysSHA, mids: midsSHA, aes: besideSHA, outer: outerSHA}.kernels("sha-ni", "SHA-NI, AVX2 and AES-NI", sha, innerStages{innerSHA}),
		narrow(aes256, "avx2-vaes", "AVX2 and VAES", vaes),
		narrow(aes128, "avx2", "AVX2 and AES-NI", avx2),
	)
}()
