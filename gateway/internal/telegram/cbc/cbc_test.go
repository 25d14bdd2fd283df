package cbc

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

var kernelNames = [...]string{portable: "portable", aesni: "aesni", vaes: "vaes"}

// sample returns a key, an IV, random blocks, and what the standard library encrypts them to.
func sample(src *rand.ChaCha8, blocks int) (key [32]byte, iv [16]byte, plain, sealed []byte) {
	plain, sealed = make([]byte, blocks*BlockLen), make([]byte, blocks*BlockLen)
	for _, b := range [][]byte{key[:], iv[:], plain} {
		_, _ = src.Read(b)
	}
	block, _ := aes.NewCipher(key[:])
	cipher.NewCBCEncrypter(block, iv[:]).CryptBlocks(sealed, plain)
	return key, iv, plain, sealed
}

func TestDecryptMatchesStandardLibrary(t *testing.T) {
	src := rand.NewChaCha8([32]byte{1})
	for k := portable; k <= supported; k++ {
		for blocks := range 70 {
			key, iv, plain, b := sample(src, blocks)
			d := Decrypter{newChain(k, key, iv, true)}
			n := d.Decrypt(b[:rand.New(src).IntN(len(b)+1)])
			n += d.Decrypt(b[n:])
			if n != len(b) || !bytes.Equal(b, plain) {
				t.Fatalf("%s decrypts %d blocks wrongly", kernelNames[k], blocks)
			}
		}
	}
}

func TestEncryptAllMatchesStandardLibrary(t *testing.T) {
	src := rand.NewChaCha8([32]byte{2})
	for k := portable; k <= supported; k++ {
		for lanes := 1; lanes <= Lanes; lanes++ {
			var jobs []Job
			var got, want [][]byte
			for range lanes {
				key, iv, b, sealed := sample(src, rand.New(src).IntN(40))
				jobs = append(jobs, Job{&Encrypter{newChain(k, key, iv, false)}, b})
				got, want = append(got, b), append(want, sealed)
			}
			for len(jobs) > 0 {
				EncryptAll(jobs)
				jobs = slices.DeleteFunc(jobs, func(j Job) bool { return len(j.Data) == 0 })
			}
			if !slices.EqualFunc(got, want, bytes.Equal) {
				t.Fatalf("%s encrypts %d lanes wrongly", kernelNames[k], lanes)
			}
		}
	}
}

func TestAStreamContinuesFromItsKeyAndIVUnderAnyKernel(t *testing.T) {
	const cut = 19 * BlockLen
	for k := portable; k <= supported; k++ {
		key, iv, plain, sealed := sample(rand.NewChaCha8([32]byte{3}), 40)
		b := bytes.Clone(plain)
		e, d := Encrypter{newChain(k, key, iv, false)}, Decrypter{newChain(k, key, iv, true)}
		e.Encrypt(b[:cut])
		NewEncrypter(e.KeyIV()).Encrypt(b[cut:])
		if !bytes.Equal(b, sealed) {
			t.Fatalf("encryption does not continue after %s", kernelNames[k])
		}
		d.Decrypt(b[:cut])
		NewDecrypter(d.KeyIV()).Decrypt(b[cut:])
		if !bytes.Equal(b, plain) {
			t.Fatalf("decryption does not continue after %s", kernelNames[k])
		}
	}
}

func BenchmarkDecrypt(b *testing.B) {
	for k := portable; k <= supported; k++ {
		b.Run(kernelNames[k], func(b *testing.B) {
			d, buf := Decrypter{newChain(k, [32]byte{}, [16]byte{}, true)}, make([]byte, 64<<10)
			b.SetBytes(int64(len(buf)))
			for b.Loop() {
				d.Decrypt(buf)
			}
		})
	}
}

func BenchmarkEncrypt(b *testing.B) {
	for lanes := 1; lanes <= Lanes; lanes *= 2 {
		b.Run(fmt.Sprint(lanes, "-lanes"), func(b *testing.B) {
			all, jobs := make([]Job, lanes), make([]Job, lanes)
			for i := range all {
				all[i] = Job{NewEncrypter([32]byte{}, [16]byte{}), make([]byte, 16<<10)}
			}
			b.SetBytes(int64(lanes) << 14)
			for b.Loop() {
				copy(jobs, all)
				EncryptAll(jobs)
			}
		})
	}
}
