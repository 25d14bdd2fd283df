// Package cbc is in-place AES-256-CBC for middle proxy links.
//
// The standard library runs CBC one block at a time on amd64. Here decryption
// keeps up to 16 blocks in flight. Encryption cannot, as each block needs the
// one before, so EncryptAll advances several links' chains side by side.
package cbc

import (
	"crypto/aes"
	"crypto/cipher"
)

//go:generate go run -C _asm . -out ../cbc_amd64.s -stubs ../stubs_amd64.go -pkg cbc

const (
	// BlockLen divides the length of everything encrypted or decrypted.
	BlockLen = aes.BlockSize
	// Lanes is how many chains EncryptAll takes at once.
	Lanes = 8
)

type kernel uint8

const (
	portable kernel = iota
	aesni
	vaes
)

// A chain is one direction of a link.
type chain struct {
	kernel kernel
	mode   cipher.BlockMode // for the portable kernel
	keys   [240]byte        // for the others
	key    [32]byte
	iv     [BlockLen]byte // the last block of ciphertext
}

// KeyIV returns the values from which a new Encrypter or Decrypter continues the stream.
func (c *chain) KeyIV() (key [32]byte, iv [BlockLen]byte) { return c.key, c.iv }

// An Encrypter is the sending side of a CBC stream.
type Encrypter struct{ chain }

// A Decrypter is the receiving side of a CBC stream.
type Decrypter struct{ chain }

// NewEncrypter returns a stream at its start.
func NewEncrypter(key [32]byte, iv [BlockLen]byte) *Encrypter {
	return &Encrypter{newChain(best, key, iv, false)}
}

// NewDecrypter returns a stream at its start.
func NewDecrypter(key [32]byte, iv [BlockLen]byte) *Decrypter {
	return &Decrypter{newChain(best, key, iv, true)}
}

func newChain(k kernel, key [32]byte, iv [BlockLen]byte, decrypt bool) chain {
	c := chain{kernel: k, key: key, iv: iv}
	if k != portable {
		c.schedule(&key, decrypt)
		return c
	}
	block, _ := aes.NewCipher(key[:]) // fails only on a wrong key length
	if decrypt {
		c.mode = cipher.NewCBCDecrypter(block, iv[:])
	} else {
		c.mode = cipher.NewCBCEncrypter(block, iv[:])
	}
	return c
}

// Decrypt decrypts the whole blocks at the start of b in place, and returns their length.
func (d *Decrypter) Decrypt(b []byte) int {
	b = b[:len(b)&^(BlockLen-1)]
	switch {
	case len(b) == 0:
	case d.kernel == portable:
		copy(d.iv[:], b[len(b)-BlockLen:])
		d.mode.CryptBlocks(b, b)
	default:
		d.decrypt(b)
	}
	return len(b)
}

// Encrypt encrypts b in place.
func (e *Encrypter) Encrypt(b []byte) { EncryptAll([]Job{{e, b}}) }

// A Job is the next bytes of one stream.
type Job struct {
	Stream *Encrypter
	Data   []byte
}

// EncryptAll encrypts in place the same number of bytes from each of 1 to Lanes
// jobs, as many as the shortest has, and removes them from each job's Data.
// The jobs' streams must differ.
func EncryptAll(jobs []Job) {
	n := len(jobs[0].Data)
	for _, j := range jobs[1:] {
		n = min(n, len(j.Data))
	}
	switch {
	case n%BlockLen != 0:
		panic("cbc: input is not whole blocks")
	case n == 0:
	case jobs[0].Stream.kernel == portable:
		for _, j := range jobs {
			j.Stream.mode.CryptBlocks(j.Data[:n], j.Data[:n])
			copy(j.Stream.iv[:], j.Data[n-BlockLen:n])
		}
	default:
		encrypt(jobs, n)
	}
	for i := range jobs {
		jobs[i].Data = jobs[i].Data[n:]
	}
}
