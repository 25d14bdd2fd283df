package cbc

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
)

// best is the kernel in use.
var best, selfTestErr = choose(supported, EncryptAll, (*Decrypter).Decrypt)

// SelfTestError reports the kernels that gave a wrong answer at start. They are not used.
func SelfTestError() error { return selfTestErr }

// choose returns the last kernel up to k that agrees with the standard library. A wrong block
// would look like a NAT or a damaged link.
func choose(k kernel, encrypt func([]Job), decrypt func(*Decrypter, []byte) int) (_ kernel, err error) {
	for ; k > portable && !passesSelfTest(k, encrypt, decrypt); k-- {
		err = errors.Join(err, fmt.Errorf("AES-CBC kernel %d gave a wrong answer in its self-test", k))
	}
	return k, err
}

// passesSelfTest covers each number of lanes, whole batches and single blocks. Every stream takes
// two calls, since the IV that the first leaves behind is an answer too.
func passesSelfTest(k kernel, encrypt func([]Job), decrypt func(*Decrypter, []byte) int) bool {
	const size, split = 50 * BlockLen, 31 * BlockLen
	random := rand.NewChaCha8([32]byte{})
	for lanes := 1; lanes <= Lanes; lanes *= 2 {
		var heads, tails []Job
		var got, want [][]byte
		for range lanes {
			var key [32]byte
			var iv [BlockLen]byte
			plain := make([]byte, size)
			for _, b := range [][]byte{key[:], iv[:], plain} {
				_, _ = random.Read(b) // never fails
			}
			sealed := make([]byte, size)
			newChain(portable, key, iv, false).mode.CryptBlocks(sealed, plain)

			opened, d := bytes.Clone(sealed), &Decrypter{newChain(k, key, iv, true)}
			decrypt(d, opened[:split])
			decrypt(d, opened[split:])
			if !bytes.Equal(opened, plain) {
				return false
			}
			e := &Encrypter{newChain(k, key, iv, false)}
			heads, tails = append(heads, Job{e, plain[:split]}), append(tails, Job{e, plain[split:]})
			got, want = append(got, plain), append(want, sealed)
		}
		encrypt(heads)
		encrypt(tails)
		if !slices.EqualFunc(got, want, bytes.Equal) {
			return false
		}
	}
	return true
}
