package firewall

import (
	"bytes"
	"slices"

	"golang.org/x/sys/unix"
)

const wordLen, registerSpace = 4, 64

// registers are those of one rule. The kernel numbers the same space by 16 bytes and by words.
type registers struct {
	data  [registerSpace]byte
	known [registerSpace]bool
}

// offset is past the end for the verdict register.
func offset(register uint32) int {
	switch {
	case register >= unix.NFT_REG32_00:
		return min(int(register-unix.NFT_REG32_00)*wordLen, registerSpace)
	case register >= unix.NFT_REG_1:
		return min(int(register-unix.NFT_REG_1)*unix.NFT_REG_SIZE, registerSpace)
	}
	return registerSpace
}

// put pads v to whole words, as the kernel does. A nil v is unknown, and so is its length.
func (r *registers) put(register uint32, v []byte) {
	at := offset(register)
	if len(v) == 0 {
		clear(r.known[at:])
		return
	}
	padded := slices.Concat(v, make([]byte, -len(v)&(wordLen-1)))
	for i := range copy(r.data[at:], padded) {
		r.known[at+i] = true
	}
}

// get returns a copy, or nil if any byte is unknown.
func (r *registers) get(register uint32, n int) []byte {
	at := offset(register)
	if n == 0 || at+n > registerSpace || slices.Contains(r.known[at:at+n], false) {
		return nil
	}
	return bytes.Clone(r.data[at : at+n])
}

func (r *registers) test(register uint32, n int, holds func([]byte) bool) truth {
	v := r.get(register, n)
	if v == nil {
		return maybe
	}
	return truthOf(holds(v))
}
