//go:build !purego

package kernel

import "golang.org/x/sys/cpu"

var native = stages{keys: keysARM, mids: midsARM, aes: aesARM, outer: outerARM}.
	kernels("arm64", "SHA-2 and AES instructions", cpu.ARM64.HasSHA2 && cpu.ARM64.HasAES, innerStages{innerARM})

//go:noescape
func midsARM(block, secrets, keys, scratch *uint32)

//go:noescape
func keysARM(block, secrets, keys, scratch *uint32)

//go:noescape
func aesARM(keys *uint32, counter *byte, out *uint32)

//go:noescape
func innerARM(schedules *uint32, blocks int, mids, digests, scratch *uint32)

//go:noescape
func outerARM(block, mids, digests, out, scratch *uint32)
