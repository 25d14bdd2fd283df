// This program generates ../cbc_amd64.s. Run "go generate" in the parent directory.
package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

const (
	block       = 16
	rounds      = 14
	scheduleLen = (rounds + 1) * block
	inFlight    = 8 // registers: two AES units, each with a latency of four cycles
)

func main() {
	ConstraintExpr("!purego")
	extendedFeatures()
	expand()
	invert()
	decrypt("decryptAESNI", block, XMM)
	decrypt("decryptVAES", 2*block, YMM)
	for _, lanes := range []int{1, 2, 4, 8} {
		encrypt(lanes)
	}
	encryptPairs()
	Generate()
}

func pointer(name string) Mem { return Mem{Base: Load(Param(name), GP64())} }

// extendedFeatures returns ECX of CPUID leaf 7, which every CPU with AVX2 has.
func extendedFeatures() {
	TEXT("extendedFeatures", NOSPLIT, "func() uint32")
	MOVL(U32(7), EAX)
	XORL(ECX, ECX)
	CPUID()
	Store(ECX, ReturnIndex(0))
	RET()
}

// expand is the AES-256 key schedule of FIPS 197, section 5.2.
func expand() {
	TEXT("expand", NOSPLIT, "func(keys *[240]byte, key *[32]byte)")
	Pragma("noescape")
	keys, key := pointer("keys"), pointer("key")
	older, newer := XMM(), XMM()
	VMOVDQU(key, older)
	VMOVDQU(key.Offset(block), newer)
	VMOVDQU(older, keys)
	VMOVDQU(newer, keys.Offset(block))
	for r := 2; r <= rounds; r++ {
		rcon, word := U8(1<<(r/2-1)), U8(0xff)
		if r%2 == 1 {
			rcon, word = 0, 0xaa
		}
		sub, shifted := XMM(), XMM()
		VAESKEYGENASSIST(rcon, newer, sub)
		VPSHUFD(word, sub, sub)
		for _, by := range []U8{4, 8} {
			VPSLLDQ(by, older, shifted)
			VPXOR(shifted, older, older)
		}
		VPXOR(sub, older, older)
		VMOVDQU(older, keys.Offset(r*block))
		older, newer = newer, older
	}
	RET()
}

// invert makes the schedule of the equivalent inverse cipher.
func invert() {
	TEXT("invert", NOSPLIT, "func(dst, src *[240]byte)")
	Pragma("noescape")
	dst, src := pointer("dst"), pointer("src")
	for r := 0; r <= rounds; r++ {
		k := XMM()
		VMOVDQU(src.Offset((rounds-r)*block), k)
		if r != 0 && r != rounds {
			VAESIMC(k, k)
		}
		VMOVDQU(k, dst.Offset(r*block))
	}
	RET()
}

func decrypt(name string, width int, vector func() VecVirtual) {
	TEXT(name, NOSPLIT, "func(keys *[240]byte, iv *[16]byte, data *byte, n int)")
	Pragma("noescape")
	keys, ivAt, data := pointer("keys"), pointer("iv"), pointer("data")
	n := Load(Param("n"), GP64())
	iv := YMM()
	VMOVDQU(ivAt, iv.AsX())

	pass := func(label, next string, regs, width int, vector func() VecVirtual) {
		Label(label)
		CMPQ(n, U32(regs*width))
		JB(LabelRef(next))
		state := decryptRegisters(keys, data, regs, width, vector)
		Comment("Every ciphertext block is read before any is overwritten.")
		if width == block {
			VPXOR(iv.AsX(), state[0], state[0])
		} else {
			VINSERTI128(U8(1), data, iv, iv)
			VPXOR(iv, state[0], state[0])
		}
		for i := 1; i < regs; i++ {
			VPXOR(data.Offset(i*width-block), state[i], state[i])
		}
		VMOVDQU(data.Offset(regs*width-block), iv.AsX())
		for i, s := range state {
			VMOVDQU(s, data.Offset(i*width))
		}
		ADDQ(U32(regs*width), data.Base)
		SUBQ(U32(regs*width), n)
		JMP(LabelRef(label))
	}
	pass("wide", "single", inFlight, width, vector)
	pass("single", "done", 1, block, XMM)

	Label("done")
	VMOVDQU(iv.AsX(), ivAt)
	VZEROUPPER()
	RET()
}

// decryptRegisters runs the block cipher over the first regs*width bytes of data.
func decryptRegisters(keys, data Mem, regs, width int, vector func() VecVirtual) []VecVirtual {
	state := make([]VecVirtual, regs)
	for r := 0; r <= rounds; r++ {
		k := vector()
		if width == block {
			VMOVDQU(keys.Offset(r*block), k)
		} else {
			VBROADCASTI128(keys.Offset(r*block), k)
		}
		for i := range state {
			switch r {
			case 0:
				state[i] = vector()
				VPXOR(data.Offset(i*width), k, state[i])
			case rounds:
				VAESDECLAST(k, state[i], state[i])
			default:
				VAESDEC(k, state[i], state[i])
			}
		}
	}
	return state
}

// encrypt advances several independent chains by n bytes each. One chain waits
// for every round's result, and the others fill those waits.
func encrypt(lanes int) {
	TEXT(fmt.Sprint("encrypt", lanes), NOSPLIT, "func(keys *[8][240]byte, ivs *[8][16]byte, data *[8]*byte, n int)")
	Pragma("noescape")
	keys, ivs, table := pointer("keys"), pointer("ivs"), pointer("data")
	n := Load(Param("n"), GP64())
	at := GP64()
	state, data := make([]VecVirtual, lanes), make([]Mem, lanes)
	for i := range lanes {
		state[i], data[i] = XMM(), Mem{Base: GP64(), Index: at, Scale: 1}
		VMOVDQU(ivs.Offset(i*block), state[i])
		MOVQ(table.Offset(i*8), data[i].Base)
	}
	XORQ(at, at)

	Label("loop")
	for r := 0; r <= rounds; r++ {
		for i, s := range state {
			key := keys.Offset(i*scheduleLen + r*block)
			switch r {
			case 0:
				t := XMM()
				VMOVDQU(data[i], t)
				VPXOR(key, t, t)
				VPXOR(t, s, s)
			case rounds:
				VAESENCLAST(key, s, s)
				VMOVDQU(s, data[i])
			default:
				VAESENC(key, s, s)
			}
		}
	}
	ADDQ(U8(block), at)
	CMPQ(at, n)
	JB(LabelRef("loop"))

	for i, s := range state {
		VMOVDQU(s, ivs.Offset(i*block))
	}
	RET()
}

// encryptPairs is encrypt for eight lanes, two to a register. That halves the
// instructions, so that latency is the only limit left.
func encryptPairs() {
	const lanes, pair = 8, 2 * block
	TEXT("encrypt8VAES", 0, "func(keys *[8][240]byte, ivs *[8][16]byte, data *[8]*byte, n int)")
	Pragma("noescape")
	keys, ivs, table := pointer("keys"), pointer("ivs"), pointer("data")
	paired := AllocLocal(lanes * scheduleLen)
	key := func(i, r int) Mem { return paired.Offset((r*lanes/2 + i) * pair) }
	state := make([]VecVirtual, lanes/2)
	for i := range state {
		state[i] = YMM()
		VMOVDQU(ivs.Offset(i*pair), state[i])
		for r := 0; r <= rounds; r++ {
			at := keys.Offset(2*i*scheduleLen + r*block)
			VMOVDQU(loadPair(at, at.Offset(scheduleLen)), key(i, r))
		}
	}
	n, at := Load(Param("n"), GP64()), GP64()
	data := make([]Mem, lanes)
	for i := range data {
		data[i] = Mem{Base: GP64(), Index: at, Scale: 1}
		MOVQ(table.Offset(i*8), data[i].Base)
	}
	XORQ(at, at)

	Label("loop")
	for r := 0; r <= rounds; r++ {
		for i, s := range state {
			switch r {
			case 0:
				t := loadPair(data[2*i], data[2*i+1])
				VPXOR(key(i, r), t, t)
				VPXOR(t, s, s)
			case rounds:
				VAESENCLAST(key(i, r), s, s)
				VMOVDQU(s.AsX(), data[2*i])
				VEXTRACTI128(U8(1), s, data[2*i+1])
			default:
				VAESENC(key(i, r), s, s)
			}
		}
	}
	ADDQ(U8(block), at)
	CMPQ(at, n)
	JB(LabelRef("loop"))

	for i, s := range state {
		VMOVDQU(s, ivs.Offset(i*pair))
	}
	VZEROUPPER()
	RET()
}

func loadPair(low, high Mem) VecVirtual {
	v := YMM()
	VBROADCASTI128(low, v)
	VINSERTI128(U8(1), high, v, v)
	return v
}
