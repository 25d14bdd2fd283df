package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// width is a vector's size in bytes. This file holds all that differs between AVX2 and AVX-512.
type width int

const (
	xmm width = 16
	ymm width = 32
	zmm width = 64
)

func (w width) name(stage string) string { return fmt.Sprint(stage, 8*w) }

// passes is how many vectors make a group.
func (w width) passes() int { return rowLen / int(w) }

// registers returns the 16 vector registers that every width has.
func (w width) registers() []Op {
	spec := map[width]reg.Spec{xmm: reg.S128, ymm: reg.S256, zmm: reg.S512}[w]
	all := make([]Op, 16)
	for i := range all {
		all[i] = reg.Vector.Lookup(reg.Index(i), spec)
	}
	return all
}

// ret clears the registers' upper halves. SHA-NI has only the SSE encoding, and while
// they are in use each such instruction costs hundreds of cycles on AMD's Zen 3.
func (w width) ret() {
	if w != xmm {
		VZEROUPPER()
	}
	RET()
}

func (w width) move(from, to Op) {
	if w == zmm {
		VMOVDQU32(from, to)
	} else {
		VMOVDQU(from, to)
	}
}

func (w width) xor(a, b, to Op) {
	if w == zmm {
		VPXORD(a, b, to)
	} else {
		VPXOR(a, b, to)
	}
}

// Truth tables for VPTERNLOGD c, b, a.
const (
	ternXor      = U8(0x96)
	ternChoose   = U8(0xca) // a ? b : c
	ternMajority = U8(0xe8)
)

// sigma is one of SHA-256's four mixing functions: three rotations to the right, or two and a shift.
type sigma struct {
	by        [3]int
	lastShift bool
}

var (
	bigSigma0   = sigma{by: [3]int{2, 13, 22}}
	bigSigma1   = sigma{by: [3]int{6, 11, 25}}
	smallSigma0 = sigma{[3]int{7, 18, 3}, true}
	smallSigma1 = sigma{[3]int{17, 19, 10}, true}
)

// sigma leaves f(x) in temp[0]. It overwrites temp[1], and with AVX-512 temp[2].
func (w width) sigma(f sigma, x Op, temp []Op) {
	if w == zmm {
		for i, n := range f.by {
			if i == 2 && f.lastShift {
				VPSRLD(U8(n), x, temp[i])
			} else {
				VPRORD(U8(n), x, temp[i])
			}
		}
		VPTERNLOGD(ternXor, temp[2], temp[1], temp[0])
		return
	}
	VPSRLD(U8(f.by[0]), x, temp[0])
	for i, n := range f.by {
		if i > 0 {
			VPSRLD(U8(n), x, temp[1])
			VPXOR(temp[1], temp[0], temp[0])
		}
		if i < 2 || !f.lastShift {
			VPSLLD(U8(32-n), x, temp[1])
			VPXOR(temp[1], temp[0], temp[0])
		}
	}
}

// choose leaves e ? f : g in to.
func (w width) choose(e, f, g, to Op) {
	if w == zmm {
		w.move(e, to)
		VPTERNLOGD(ternChoose, g, f, to)
		return
	}
	VPXOR(f, g, to)
	VPAND(e, to, to)
	VPXOR(g, to, to)
}

// majority leaves the majority of a, b and c in carry. Without AVX-512 it needs b^c there,
// and leaves a^b in nextCarry, which is b^c of the next round.
func (w width) majority(a, b, c, carry, nextCarry Op) {
	if w == zmm {
		w.move(a, carry)
		VPTERNLOGD(ternMajority, c, b, carry)
		return
	}
	VPXOR(a, b, nextCarry)
	VPAND(nextCarry, carry, carry)
	VPXOR(b, carry, carry)
}

// transpose takes four rows and calls use with each column, within every 128 bits. It overwrites three of temp.
func transpose(rows, temp []Op, use func(column int, r Op)) {
	for half, unpack := range []func(...Op){VPUNPCKLDQ, VPUNPCKHDQ} {
		unpack(rows[1], rows[0], temp[0])
		unpack(rows[3], rows[2], temp[1])
		VPUNPCKLQDQ(temp[1], temp[0], temp[2])
		use(2*half, temp[2])
		VPUNPCKHQDQ(temp[1], temp[0], temp[2])
		use(2*half+1, temp[2])
	}
}
