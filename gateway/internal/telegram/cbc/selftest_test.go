package cbc

import "testing"

func TestThisCPUsKernelPassesItsSelfTest(t *testing.T) {
	if best != supported || SelfTestError() != nil {
		t.Errorf("kernel %d is in use, not %d: %v", best, supported, SelfTestError())
	}
}

func TestABrokenKernelIsNotUsed(t *testing.T) {
	if supported == portable {
		t.Skip("there is no assembly for this CPU")
	}
	want := func(fault string, encrypt func([]Job), decrypt func(*Decrypter, []byte) int) {
		if got, err := choose(supported, encrypt, decrypt); got+1 != supported || err == nil {
			t.Errorf("with %s, kernel %d is chosen: %v", fault, got, err)
		}
	}
	for lanes := 1; lanes <= Lanes; lanes *= 2 {
		want("a wrong bit in the last lane", func(jobs []Job) {
			last := jobs[len(jobs)-1]
			EncryptAll(jobs)
			if len(jobs) == lanes && last.Stream.kernel == supported {
				last.Data[len(last.Data)-1] ^= 1
			}
		}, (*Decrypter).Decrypt)
	}
	want("an IV that is not carried over", EncryptAll, func(d *Decrypter, b []byte) int {
		if d.kernel == supported {
			copied := *d
			d = &copied
		}
		return d.Decrypt(b)
	})
}
