// Command _asm writes the scan kernels' assembly. Run it through go generate in the parent folder.
//
// A kernel is made of five stages, each of which handles one group of 16 secrets and reads and
// writes them word-sliced, so that stages for different instruction sets can be combined:
//
//	keys   secrets -> the AES keys of an obfuscated2 opening
//	aes    keys -> the keystream word over the opening's tag
//	mids   secrets xor a pad -> the midstates after that key block of an HMAC
//	inner  inner midstates -> the inner digests of a hello's HMAC
//	outer  outer midstates and inner digests -> the first word of the HMAC
package main

import (
	"log"
	"os"
	"strings"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	groupLen    = 16
	rowLen      = 4 * groupLen // bytes in one word of every secret
	scheduleLen = 4 * 64       // bytes in one block's schedule
)

// Offsets in kernel.sharedBlock.
const (
	wordsAt   = 0
	keyedAt   = wordsAt + 4*32
	startAt   = keyedAt + 4*64
	initialAt = startAt + 4*8
)

// blockShape says which of a block's 16 words differ between secrets. The rounds before the first are done in Go.
type blockShape struct{ first, end int }

var (
	keyShape   = blockShape{8, 12} // 32 shared bytes, the secret, padding
	padShape   = blockShape{0, 4}  // the secret xor the pad, the pad
	outerShape = blockShape{0, 8}  // the inner digest, padding
)

// varies reports whether word t of the schedule differs between secrets.
func (s blockShape) varies(t int) bool { return t >= 16 || s.first <= t && t < s.end }

// The stages' parameters.
const (
	keysParams  = "block, secrets, keys, scratch *uint32"
	aesParams   = "keys *uint32, counter *byte, out *uint32"
	innerParams = "schedules *uint32, blocks int, mids, digests, scratch *uint32"
	outerParams = "block, mids, digests, out, scratch *uint32"
)

func main() {
	ConstraintExpr("amd64,!purego")
	shuffles := newAESShuffles()
	for _, w := range []width{ymm, zmm} {
		laneKeys(w, "keys", keyShape)
		laneKeys(w, "mids", padShape)
		laneInner(w)
		laneOuter(w)
	}
	for _, w := range []width{xmm, ymm, zmm} {
		aesStage(w, shuffles)
	}
	innerGroups(2)
	innerGroups(3)
	innerHalves()
	niKeys("keys", keyShape)
	niKeys("mids", padShape)
	niInner()
	niOuter()
	leaf7()
	Generate()
	if err := os.WriteFile("../stages_arm64.s", arm64(), 0o644); err != nil {
		log.Fatal(err)
	}
}

func function(name, params string, doc ...string) {
	TEXT(name, NOSPLIT, "func("+params+")")
	Pragma("noescape")
	Doc(name + " " + strings.Join(doc, " "))
}

func pointer(param string) Mem { return Mem{Base: Load(Param(param), GP64())} }

// row returns word n of word-sliced data.
func row(base Mem, n int) Mem { return base.Offset(n * rowLen) }

// repeat emits a loop that runs body n times, and after each moves the pointers on by step bytes.
func repeat(label string, n, step int, pointers []Mem, body func()) {
	if n == 1 {
		body()
		return
	}
	left := GP64()
	MOVQ(U32(n), left)
	countDown(label, left, step, pointers, body)
}

func countDown(label string, left reg.Register, step int, pointers []Mem, body func()) {
	Label(label)
	body()
	for _, p := range pointers {
		ADDQ(U32(step), p.Base)
	}
	DECQ(left)
	JNZ(LabelRef(label))
}

// cursor returns a copy of a pointer that a loop may move.
func cursor(from Mem) Mem {
	r := GP64()
	LEAQ(from, r)
	return Mem{Base: r}
}

func leaf7() {
	TEXT("cpuidLeaf7", NOSPLIT, "func() (ebx, ecx uint32)")
	Doc("cpuidLeaf7 returns the extended feature bits, of which x/sys/cpu leaves some out.")
	MOVL(U32(7), reg.EAX)
	XORL(reg.ECX, reg.ECX)
	CPUID()
	Store(reg.EBX, Return("ebx"))
	Store(reg.ECX, Return("ecx"))
	RET()
}
