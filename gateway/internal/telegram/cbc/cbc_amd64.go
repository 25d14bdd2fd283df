//go:build !purego

package cbc

import "golang.org/x/sys/cpu"

// supported is the last kernel that this CPU has the instructions for.
var supported = func() kernel {
	switch {
	case !cpu.X86.HasAES || !cpu.X86.HasAVX:
		return portable
	case cpu.X86.HasAVX2 && hasVAES():
		return vaes
	}
	return aesni
}()

// hasVAES asks the CPU itself: package cpu reports VAES only beside AVX-512.
func hasVAES() bool { return extendedFeatures()&(1<<9) != 0 }

func (c *chain) schedule(key *[32]byte, decrypt bool) {
	expand(&c.keys, key)
	if decrypt {
		forward := c.keys
		invert(&c.keys, &forward)
	}
}

func (d *Decrypter) decrypt(b []byte) {
	if d.kernel == vaes {
		decryptVAES(&d.keys, &d.iv, &b[0], len(b))
	} else {
		decryptAESNI(&d.keys, &d.iv, &b[0], len(b))
	}
}

// encrypt rounds the number of lanes up to a kernel's. A spare lane repeats the
// last job, and so stores the same bytes in the same place.
func encrypt(jobs []Job, n int) {
	var (
		keys [Lanes][240]byte
		ivs  [Lanes][BlockLen]byte
		data [Lanes]*byte
	)
	lanes := 1
	for lanes < len(jobs) {
		lanes *= 2
	}
	for i := range lanes {
		j := &jobs[min(i, len(jobs)-1)]
		keys[i], ivs[i], data[i] = j.Stream.keys, j.Stream.iv, &j.Data[0]
	}
	switch {
	case lanes == 1:
		encrypt1(&keys, &ivs, &data, n)
	case lanes == 2:
		encrypt2(&keys, &ivs, &data, n)
	case lanes == 4:
		encrypt4(&keys, &ivs, &data, n)
	case jobs[0].Stream.kernel == vaes:
		encrypt8VAES(&keys, &ivs, &data, n)
	default:
		encrypt8(&keys, &ivs, &data, n)
	}
	for i, j := range jobs {
		j.Stream.iv = ivs[i]
	}
}
