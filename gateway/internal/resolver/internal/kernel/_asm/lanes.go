package main

import (
	"slices"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

// laneHash is SHA-256 with one secret in each 32-bit lane of a vector.
// Rounds move no values: they change which register goes by which name.
type laneHash struct {
	w     width
	state []Op // a to h
	carry Op   // see width.majority
	temp  []Op // at least two
}

func newLaneHash(w width, registers []Op) *laneHash {
	return &laneHash{w, slices.Clone(registers[:8]), registers[8], slices.Clone(registers[9:])}
}

// load sets the state from word-sliced memory.
func (l *laneHash) load(from Mem) {
	for i, r := range l.state {
		l.w.move(row(from, i), r)
	}
}

func (l *laneHash) store(to Mem) {
	for i, r := range l.state {
		l.w.move(r, row(to, i))
	}
}

// begin comes before a block's first round.
func (l *laneHash) begin() { l.w.xor(l.state[1], l.state[2], l.carry) }

// addShared adds a word that is the same in every lane.
func (l *laneHash) addShared(word Mem, to Op) {
	VPBROADCASTD(word, l.temp[0])
	VPADDD(l.temp[0], to, to)
}

// round runs one round. keyed is the round constant plus any shared message word; word is nil or one that varies.
func (l *laneHash) round(keyed Mem, word Op) {
	h := l.state[7]
	l.addShared(keyed, h)
	if word != nil {
		VPADDD(word, h, h)
	}
	l.mix()
}

// mix is the rest of a round, once the message word has been added to h.
func (l *laneHash) mix() {
	a, b, c := l.state[0], l.state[1], l.state[2]
	d, e, f, g, h := l.state[3], l.state[4], l.state[5], l.state[6], l.state[7]
	l.w.choose(e, f, g, l.temp[0])
	VPADDD(l.temp[0], h, h)
	l.w.sigma(bigSigma1, e, l.temp)
	VPADDD(l.temp[0], h, h)
	VPADDD(h, d, d)

	l.w.majority(a, b, c, l.carry, l.temp[0])
	VPADDD(l.carry, h, h)
	l.carry, l.temp[0] = l.temp[0], l.carry
	l.w.sigma(bigSigma0, a, l.temp)
	VPADDD(l.temp[0], h, h)
	l.state = append([]Op{h}, l.state[:7]...)
}

// feedForward adds the state that the block began with, and stores the sum in its place.
func (l *laneHash) feedForward(at Mem) {
	for i, r := range l.state {
		VPADDD(row(at, i), r, r)
		l.w.move(r, row(at, i))
	}
}

// compress runs a block whose varying words are the rows of input. It keeps the schedule in scratch.
func (l *laneHash) compress(shape blockShape, block, input, scratch Mem) {
	word := func(t int) Mem {
		if t < 16 {
			return row(input, t-shape.first)
		}
		return scratch.Offset((t - 16) * int(l.w))
	}
	l.begin()
	for t := shape.first; t < 64; t++ {
		keyed := block.Offset(keyedAt + 4*t)
		switch {
		case !shape.varies(t):
			l.round(keyed, nil)
		case t < 16:
			l.round(keyed, word(t))
		default:
			sum := l.expand(shape, t, block, word)
			l.w.move(sum, word(t))
			l.round(keyed, sum)
		}
	}
}

// expand computes word t of the schedule. Terms from shared words come ready summed from block.
func (l *laneHash) expand(shape blockShape, t int, block Mem, word func(int) Mem) Op {
	x, sum := l.temp[3], l.temp[4]
	if t < 32 {
		VPBROADCASTD(block.Offset(wordsAt+4*t), sum)
		if shape.varies(t - 16) {
			VPADDD(word(t-16), sum, sum)
		}
	} else {
		l.w.move(word(t-16), sum)
	}
	if shape.varies(t - 7) {
		VPADDD(word(t-7), sum, sum)
	}
	addMixed := func(f sigma, from int) {
		if shape.varies(from) {
			l.w.move(word(from), x)
			l.w.sigma(f, x, l.temp)
			VPADDD(l.temp[0], sum, sum)
		}
	}
	addMixed(smallSigma0, t-15)
	addMixed(smallSigma1, t-2)
	return sum
}

func laneKeys(w width, stage string, shape blockShape) {
	function(w.name(stage), keysParams, "is the", stage, "stage in vector lanes.")
	block, secrets, keys, scratch := pointer("block"), pointer("secrets"), pointer("keys"), pointer("scratch")
	l := newLaneHash(w, w.registers())
	repeat("pass", w.passes(), int(w), []Mem{secrets, keys}, func() {
		for i, r := range l.state {
			VPBROADCASTD(block.Offset(startAt+4*i), r)
		}
		l.compress(shape, block, secrets, scratch)
		for i, r := range l.state {
			l.addShared(block.Offset(initialAt+4*i), r)
			w.move(r, row(keys, i))
		}
	})
	w.ret()
}

func laneInner(w width) {
	function(w.name("inner"), innerParams, "is the inner stage in vector lanes.")
	schedules, mids, digests := pointer("schedules"), pointer("mids"), pointer("digests")
	l := newLaneHash(w, w.registers())
	repeat("pass", w.passes(), int(w), []Mem{mids, digests}, func() {
		l.load(mids)
		l.store(digests)
		eachBlock(schedules, func(schedule Mem) {
			l.begin()
			for t := range 64 {
				l.round(schedule.Offset(4*t), nil)
			}
			l.feedForward(digests)
		})
	})
	w.ret()
}

// eachBlock emits a loop over the hello's schedules.
func eachBlock(schedules Mem, body func(schedule Mem)) {
	schedule, left := cursor(schedules), Load(Param("blocks"), GP64())
	countDown("block", left, scheduleLen, []Mem{schedule}, func() { body(schedule) })
}

func laneOuter(w width) {
	function(w.name("outer"), outerParams, "is the outer stage in vector lanes.")
	block, mids, digests := pointer("block"), pointer("mids"), pointer("digests")
	out, scratch := pointer("out"), pointer("scratch")
	l := newLaneHash(w, w.registers())
	repeat("pass", w.passes(), int(w), []Mem{mids, digests, out}, func() {
		l.load(mids)
		l.compress(outerShape, block, digests, scratch)
		VPADDD(mids, l.state[0], l.state[0])
		w.move(l.state[0], out)
	})
	w.ret()
}
