//go:build !purego

package kernel

import "golang.org/x/sys/cpu"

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
	return []*kernel{
		stages{keys512, aes512, inner512, outer512}.kernel("avx512-vaes", "AVX-512 and VAES", avx512 && vaes),
		stages{keys512, aes128, inner512, outer512}.kernel("avx512", "AVX-512 and AES-NI", avx512),
		stages{keysSHA, besideSHA, innerSHA, outerSHA}.kernel("sha-ni", "SHA-NI, AVX2 and AES-NI", sha),
		stages{keys256, aes256, inner256, outer256}.kernel("avx2-vaes", "AVX2 and VAES", vaes),
		stages{keys256, aes128, inner256, outer256}.kernel("avx2", "AVX2 and AES-NI", avx2),
	}
}()
