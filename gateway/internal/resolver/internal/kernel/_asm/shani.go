package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

// SHA-NI hashes one message at a time, and each instruction waits for the one before, so these
// stages run several secrets side by side. Each first turns its rows into a slot for each secret.
const (
	sideBySide  = 4
	slotLen     = 128
	stateInSlot = 0  // two vectors, as packedState has them
	wordsInSlot = 32 // up to two vectors of message words
	ringInSlot  = 64 // four vectors of the schedule
)

// packedState is the order of a state's words in SHA-NI's two registers.
var packedState = []int{5, 4, 1, 0, 7, 6, 3, 2}

// toSlots copies the named rows, in that order, to the slots of the first n secrets.
func toSlots(rows Mem, order []int, slots Mem, n int) {
	eachSquare(rows, order, slots, n, transposeMemory)
}

// fromSlots undoes toSlots.
func fromSlots(rows Mem, order []int, slots Mem, n int) {
	eachSquare(rows, order, slots, n, func(inRows, inSlots [4]Mem) { transposeMemory(inSlots, inRows) })
}

// eachSquare calls f with the two homes of each four words of each four secrets.
func eachSquare(rows Mem, order []int, slots Mem, n int, f func(inRows, inSlots [4]Mem)) {
	for lane := 0; lane < n; lane += 4 {
		for word := 0; word < len(order); word += 4 {
			var inRows, inSlots [4]Mem
			for i := range 4 {
				inRows[i] = row(rows, order[word+i]).Offset(4 * lane)
				inSlots[i] = slots.Offset((lane+i)*slotLen + 4*word)
			}
			f(inRows, inSlots)
		}
	}
}

func transposeMemory(from, to [4]Mem) {
	x := xmm.registers()
	for i, m := range from {
		VMOVDQU(m, x[i])
	}
	transpose(x[:4], x[4:], func(i int, r Op) { VMOVDQU(r, to[i]) })
}

// niStream is the hash of one secret. Of the last 16 words of its schedule, only the newest four
// are in a register, so that there are enough registers for all streams.
type niStream struct {
	slot   Mem
	state  [2]Op
	newest Op
}

// niStreams shares out the registers X1 to X12 among streams that use consecutive slots.
func niStreams(slots Mem) []niStream {
	x := xmm.registers()[1:]
	streams := make([]niStream, sideBySide)
	for i := range streams {
		streams[i] = niStream{slots.Offset(i * slotLen), [2]Op(x[3*i:]), x[3*i+2]}
	}
	return streams
}

func (s niStream) load(state Mem) {
	VMOVDQU(state, s.state[0])
	VMOVDQU(state.Offset(16), s.state[1])
}

// twoRounds runs rounds t and t+1, whose keyed words are in X0.
func (s niStream) twoRounds(t int) {
	SHA256RNDS2(xmm.registers()[0], s.state[t/2%2], s.state[1-t/2%2])
}

// feedForward adds the state that the block began with, and stores the sum in the slot.
func (s niStream) feedForward(initial Mem) {
	for i, r := range s.state {
		VPADDD(initial.Offset(16*i), r, r)
		VMOVDQU(r, s.slot.Offset(stateInSlot+16*i))
	}
}

// sharedRounds runs two rounds of a schedule that is the same for all streams, and a whole block's
// beginning and end with its first and last.
func sharedRounds(streams []niStream, schedule Mem, t int) {
	VMOVQ(schedule.Offset(4*t), xmm.registers()[0])
	for _, s := range streams {
		if t == 0 {
			s.load(s.slot)
		}
		s.twoRounds(t)
		if t == 62 {
			s.feedForward(s.slot)
		}
	}
}

// words returns the place of schedule words t to t+3.
func (s niStream) words(shape blockShape, block Mem, t int) Mem {
	switch {
	case t >= 16:
		return s.slot.Offset(ringInSlot + 4*(t%16))
	case shape.varies(t):
		return s.slot.Offset(wordsInSlot + 4*(t-shape.first))
	}
	return block.Offset(wordsAt + 4*t)
}

// expand computes schedule words t to t+3 into the spare register, which then changes places with s.newest.
func (s *niStream) expand(shape blockShape, block Mem, t int, spare *Op) {
	ago := func(n int) Mem { return s.words(shape, block, t-n) }
	next, temp := *spare, xmm.registers()[15]
	if t == 16 {
		VMOVDQU(ago(4), s.newest)
	}
	VMOVDQU(ago(16), next)
	VMOVDQU(ago(12), temp)
	SHA256MSG1(temp, next)
	VPALIGNR(U8(4), ago(8), s.newest, temp)
	VPADDD(temp, next, next)
	SHA256MSG2(s.newest, next)
	if t < 60 {
		VMOVDQU(next, ago(0))
	}
	s.newest, *spare = next, s.newest
}

// niCompress runs a block whose varying words are in the streams' slots.
func niCompress(streams []niStream, shape blockShape, block Mem) {
	x0, spare := xmm.registers()[0], xmm.registers()[14]
	for t := shape.first; t < 64; t += 4 {
		keyed := block.Offset(keyedAt + 4*t)
		for i := range streams {
			s := &streams[i]
			if t >= 16 {
				s.expand(shape, block, t, &spare)
				VPADDD(keyed, s.newest, x0)
			} else if VMOVDQU(keyed, x0); shape.varies(t) {
				VPADDD(s.words(shape, block, t), x0, x0)
			}
			s.twoRounds(t)
			VPSHUFD(U8(0x0e), x0, x0)
			s.twoRounds(t + 2)
		}
	}
}

// eachQuad emits a loop over a group's slots, with as many streams as run side by side.
func eachQuad(scratch Mem, body func(streams []niStream)) {
	slots := cursor(scratch)
	repeat("quad", groupLen/sideBySide, sideBySide*slotLen, []Mem{slots}, func() { body(niStreams(slots)) })
}

// packShared stores a state that is the same for all secrets in SHA-NI's order.
func packShared(from, to Mem) {
	x := xmm.registers()
	VPSHUFD(U8(0xb1), from, x[0])            // b a d c
	VPSHUFD(U8(0xb1), from.Offset(16), x[1]) // f e h g
	VPUNPCKLQDQ(x[0], x[1], x[2])
	VPUNPCKHQDQ(x[0], x[1], x[3])
	VMOVDQU(x[2], to)
	VMOVDQU(x[3], to.Offset(16))
}

func niKeys(stage string, shape blockShape) {
	function(stage+"SHA", keysParams, "is the", stage, "stage with SHA-NI.")
	block, secrets, keys, scratch := pointer("block"), pointer("secrets"), pointer("keys"), pointer("scratch")
	start := scratch.Offset(groupLen * slotLen)
	initial := start.Offset(32)
	packShared(block.Offset(startAt), start)
	packShared(block.Offset(initialAt), initial)
	toSlots(secrets, []int{0, 1, 2, 3}, scratch.Offset(wordsInSlot), groupLen)
	eachQuad(scratch, func(streams []niStream) {
		for _, s := range streams {
			s.load(start)
		}
		niCompress(streams, shape, block)
		for _, s := range streams {
			s.feedForward(initial)
		}
	})
	fromSlots(keys, packedState, scratch, groupLen)
	RET()
}

func niOuter() {
	function("outerSHA", outerParams, "is the outer stage with SHA-NI.")
	block, mids, digests := pointer("block"), pointer("mids"), pointer("digests")
	out, scratch := pointer("out"), pointer("scratch")
	toSlots(mids, packedState, scratch, groupLen)
	toSlots(digests, []int{0, 1, 2, 3, 4, 5, 6, 7}, scratch.Offset(wordsInSlot), groupLen)
	eachQuad(scratch, func(streams []niStream) {
		for _, s := range streams {
			s.load(s.slot)
		}
		niCompress(streams, outerShape, block)
		for i, s := range streams {
			VPADDD(s.slot, s.state[0], s.state[0])
			VPEXTRD(U8(3), s.state[0], out.Offset(4*i))
		}
		ADDQ(U8(4*len(streams)), out.Base)
	})
	RET()
}

func niInner() {
	function("innerSHA", innerParams, "is the inner stage with SHA-NI.")
	schedules, mids, digests, scratch := pointer("schedules"), pointer("mids"), pointer("digests"), pointer("scratch")
	toSlots(mids, packedState, scratch, groupLen)
	eachBlock(schedules, func(schedule Mem) {
		eachQuad(scratch, func(streams []niStream) {
			for t := 0; t < 64; t += 2 {
				sharedRounds(streams, schedule, t)
			}
		})
	})
	fromSlots(digests, packedState, scratch, groupLen)
	RET()
}
