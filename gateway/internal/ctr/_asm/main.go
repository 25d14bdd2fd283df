// This program generates ../ctr_amd64.s and ../ctr_arm64.s. Run "go generate" in the parent directory.
package main

import (
	"log"
	"os"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

const (
	block    = 16
	rounds   = 14
	inFlight = 8 // registers: two AES units, each with a latency of four cycles

	expandSignature = "func(keys *[240]byte, key *[32]byte)"
	xorSignature    = "func(keys *[240]byte, hi, lo uint64, dst, src *byte, n int)"
)

func main() {
	ConstraintExpr("!purego")
	reverse := constant("reverse", 0x08090a0b0c0d0e0f, 0x0001020304050607)
	extendedFeatures()
	expand()
	xorAESNI(reverse)
	xorVAES(reverse)
	xorVAES512(reverse)
	Generate()
	if err := os.WriteFile("../ctr_arm64.s", arm64(), 0o644); err != nil {
		log.Fatal(err)
	}
}

// constant fills both halves of a 256-bit register alike.
func constant(name string, low, high uint64) Mem {
	m := GLOBL(name, RODATA|NOPTR)
	for i, v := range []uint64{low, high, low, high} {
		DATA(8*i, U64(v))
	}
	return m
}

func pointer(name string) Mem { return Mem{Base: Load(Param(name), GP64())} }

func extendedFeatures() {
	TEXT("extendedFeatures", NOSPLIT, "func() uint32")
	Doc("extendedFeatures returns ECX of CPUID leaf 7, which every CPU with AVX2 has.")
	MOVL(U32(7), EAX)
	XORL(ECX, ECX)
	CPUID()
	Store(ECX, ReturnIndex(0))
	RET()
}

// expand is the AES-256 key schedule of FIPS 197, section 5.2. With one word in all four
// columns ShiftRows changes nothing, so AESENCLAST is SubWord, and far quicker than AESKEYGENASSIST.
func expand() {
	rotated := constant("lastWordRotated", 0x0c0f0e0d0c0f0e0d, 0x0c0f0e0d0c0f0e0d)
	ones := constant("ones", 1<<32|1, 1<<32|1)
	TEXT("expand", NOSPLIT, expandSignature)
	Pragma("noescape")
	keys, key := pointer("keys"), pointer("key")
	older, newer, rotate, rcon, zero := XMM(), XMM(), XMM(), XMM(), XMM()
	MOVOU(rotated, rotate)
	MOVOU(ones, rcon)
	PXOR(zero, zero)
	for i, half := range []VecVirtual{older, newer} {
		MOVOU(key.Offset(i*block), half)
		MOVOU(half, keys.Offset(i*block))
	}
	for r := 2; r <= rounds; r++ {
		sub, shifted := XMM(), XMM()
		if r%2 == 0 {
			MOVO(newer, sub)
			PSHUFB(rotate, sub)
			AESENCLAST(rcon, sub)
			PADDL(rcon, rcon)
		} else {
			PSHUFD(U8(0xff), newer, sub)
			AESENCLAST(zero, sub)
		}
		for _, by := range []U8{4, 8} {
			MOVO(older, shifted)
			PSLLDQ(by, shifted)
			PXOR(shifted, older)
		}
		PXOR(sub, older)
		MOVOU(older, keys.Offset(r*block))
		older, newer = newer, older
	}
	RET()
}

// xorLoop repeats batch over n bytes.
func xorLoop(batchLen int, batch func(keys, dst, src Mem)) {
	keys, dst, src, n := pointer("keys"), pointer("dst"), pointer("src"), Load(Param("n"), GP64())
	Label("batch")
	batch(keys, dst, src)
	ADDQ(U32(batchLen), dst.Base)
	ADDQ(U32(batchLen), src.Base)
	SUBQ(U32(batchLen), n)
	JA(LabelRef("batch"))
}

func registers(vector func() VecVirtual) (state [inFlight]VecVirtual) {
	for i := range state {
		state[i] = vector()
	}
	return state
}

// xorAESNI needs no AVX, which cheap processors and virtual machines often lack.
func xorAESNI(reverseAt Mem) {
	one := constant("one", 1, 0)
	TEXT("xorAESNI", NOSPLIT, xorSignature)
	Pragma("noescape")
	counter, step, reverse, key, state := XMM(), XMM(), XMM(), XMM(), registers(XMM)
	MOVQ(Load(Param("lo"), GP64()), counter)
	PINSRQ(U8(1), Load(Param("hi"), GP64()), counter)
	MOVOU(one, step)
	MOVOU(reverseAt, reverse)
	xorLoop(inFlight*block, func(keys, dst, src Mem) {
		for _, s := range state {
			MOVO(counter, s)
			PSHUFB(reverse, s)
			PADDQ(step, counter)
		}
		for r := 0; r <= rounds; r++ {
			MOVOU(keys.Offset(r*block), key)
			for _, s := range state {
				forRound(r, PXOR, AESENC, AESENCLAST)(key, s)
			}
		}
		for i, s := range state {
			MOVOU(src.Offset(i*block), key)
			PXOR(key, s)
			MOVOU(s, dst.Offset(i*block))
		}
	})
	RET()
}

func xorVAES(reverseAt Mem) {
	const width = 2 * block
	two := constant("two", 2, 0)
	TEXT("xorVAES", NOSPLIT, xorSignature)
	Pragma("noescape")
	counter, step, reverse, key, state := YMM(), YMM(), YMM(), YMM(), registers(YMM)
	hi, lo := Load(Param("hi"), GP64()), Load(Param("lo"), GP64())
	for _, half := range []VecVirtual{counter, key} {
		VMOVQ(lo, half.AsX())
		VPINSRQ(U8(1), hi, half.AsX(), half.AsX())
		INCQ(lo)
	}
	VINSERTI128(U8(1), key.AsX(), counter, counter)
	VMOVDQU(two, step)
	VMOVDQU(reverseAt, reverse)
	xorLoop(inFlight*width, func(keys, dst, src Mem) {
		for _, s := range state {
			VPSHUFB(reverse, counter, s)
			VPADDQ(step, counter, counter)
		}
		for r := 0; r <= rounds; r++ {
			VBROADCASTI128(keys.Offset(r*block), key)
			for _, s := range state {
				forRound(r, VPXOR, VAESENC, VAESENCLAST)(key, s, s)
			}
		}
		for i, s := range state {
			VPXOR(src.Offset(i*width), s, s)
			VMOVDQU(s, dst.Offset(i*width))
		}
	})
	VZEROUPPER()
	RET()
}

// xorVAES512 takes the same batches as xorVAES, in half as many registers. The round keys stay in
// registers, which leaves the loop so short that the CPU overlaps its turns.
func xorVAES512(reverseAt Mem) {
	const width = 4 * block
	lanes := GLOBL("lanes", RODATA|NOPTR)
	for i := range width / block {
		DATA(i*block, U64(i))
		DATA(i*block+8, U64(0))
	}
	four := constant("four", 4, 0)
	TEXT("xorVAES512", NOSPLIT, xorSignature)
	Pragma("noescape")
	first, counter, step, reverse := XMM(), ZMM(), ZMM(), ZMM()
	VMOVQ(Load(Param("lo"), GP64()), first)
	VPINSRQ(U8(1), Load(Param("hi"), GP64()), first, first)
	VSHUFI64X2(U8(0), first.AsZ(), first.AsZ(), counter)
	VPADDQ(lanes, counter, counter)
	VBROADCASTI32X4(four, step)
	VBROADCASTI32X4(reverseAt, reverse)
	var key [rounds + 1]VecVirtual
	schedule := pointer("keys")
	for r := range key {
		key[r] = ZMM()
		VBROADCASTI32X4(schedule.Offset(r*block), key[r])
	}
	all := registers(ZMM)
	state := all[:inFlight/2]
	xorLoop(len(state)*width, func(_, dst, src Mem) {
		for _, s := range state {
			VPSHUFB(reverse, counter, s)
			VPADDQ(step, counter, counter)
		}
		for r := range key {
			for _, s := range state {
				xor := func(key, from, to Op) { VPXORQ(key, from, to) }
				forRound(r, xor, VAESENC, VAESENCLAST)(key[r], s, s)
			}
		}
		for i, s := range state {
			VPXORQ(src.Offset(i*width), s, s)
			VMOVDQU64(s, dst.Offset(i*width))
		}
	})
	VZEROUPPER()
	RET()
}

func forRound[T any](r int, first, middle, last T) T {
	switch r {
	case 0:
		return first
	case rounds:
		return last
	}
	return middle
}
