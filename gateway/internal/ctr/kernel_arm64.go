//go:build !purego

package ctr

import "golang.org/x/sys/cpu"

const armv8 = portable + 1

// supported is the last kernel that this CPU has the instructions for.
var supported = func() kernel {
	if cpu.ARM64.HasAES {
		return armv8
	}
	return portable
}()

func (kernel) batchLen() int { return 8 * blockLen }

func (kernel) xor(keys *[240]byte, hi, lo uint64, dst, src *byte, n int) {
	xorARM(keys, hi, lo, dst, src, n)
}

//go:noescape
func expand(keys *[240]byte, key *[32]byte)

//go:noescape
func xorARM(keys *[240]byte, hi, lo uint64, dst, src *byte, n int)
