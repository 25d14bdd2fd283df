package main

import (
	"fmt"
	"slices"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Each round of SHA-256 waits for the one before, so one vector of secrets leaves most of a wide
// core idle. The inner stages here interleave the rounds of several vectors.

// Bytes from one group to the next.
const (
	stateLen     = 8 * rowLen
	midstatesLen = 2 * stateLen
)

// innerGroups is the inner stage for n consecutive groups. AVX-512's 32 registers hold three states.
func innerGroups(n int) {
	function(fmt.Sprint("inner512x", n), innerParams, fmt.Sprintf("is the inner stage for %d groups at once.", n))
	schedules, mids, digests := pointer("schedules"), pointer("mids"), pointer("digests")
	registers := make([]Op, 32)
	for i := range registers {
		registers[i] = reg.Vector.Lookup(reg.Index(i), reg.S512)
	}
	keyed, shared := registers[24], registers[25:]
	hashes := make([]*laneHash, n)
	for group := range hashes {
		l := newLaneHash(zmm, slices.Concat(registers[8*group:8*group+8], shared))
		l.load(mids.Offset(group * midstatesLen))
		l.store(digests.Offset(group * stateLen))
		hashes[group] = l
	}
	eachBlock(schedules, func(schedule Mem) {
		// After eight rounds every register has its old name, and a loop that short stays in the µop cache.
		words := cursor(schedule)
		repeat("rounds", 8, 8*4, []Mem{words}, func() {
			for t := range 8 {
				VPBROADCASTD(words.Offset(4*t), keyed)
				for _, l := range hashes {
					VPADDD(keyed, l.state[7], l.state[7])
					l.mix()
				}
			}
		})
		for group, l := range hashes {
			l.feedForward(digests.Offset(group * stateLen))
		}
	})
	zmm.ret()
}

// halfHash is the hash of half a group in seven of AVX2's 16 registers. Words c and d are in memory.
type halfHash struct {
	a, b, carry, e, f, g, h Op
	c, d                    Mem
}

func (s *halfHash) load(state Mem, temp Op) {
	for i, to := range []Op{s.a, s.b, s.carry, temp, s.e, s.f, s.g, s.h} {
		VMOVDQU(row(state, i), to)
	}
	VMOVDQU(s.carry, s.c)
	VMOVDQU(temp, s.d)
	VPXOR(s.b, s.carry, s.carry)
}

// round is laneHash.round. It swaps two of its registers with temp.
func (s *halfHash) round(keyed Mem, temp []Op) {
	VPBROADCASTD(keyed, temp[0])
	VPADDD(temp[0], s.h, s.h)
	ymm.choose(s.e, s.f, s.g, temp[0])
	VPADDD(temp[0], s.h, s.h)
	ymm.sigma(bigSigma1, s.e, temp)
	VPADDD(temp[0], s.h, s.h)

	ymm.majority(s.a, s.b, nil, s.carry, temp[0])
	VPADDD(s.d, s.h, temp[1])
	VMOVDQU(s.b, s.d)
	VPADDD(s.carry, s.h, s.h)
	nextE := temp[1]
	s.carry, temp[0], temp[1] = temp[0], s.carry, s.b
	ymm.sigma(bigSigma0, s.a, temp)
	VPADDD(temp[0], s.h, s.h)
	s.a, s.b, s.c, s.d, s.e, s.f, s.g, s.h = s.h, s.a, s.d, s.c, nextE, s.e, s.f, s.g
}

func (s *halfHash) feedForward(state Mem, temp Op) {
	for i, word := range []Op{s.a, s.b, s.c, s.d, s.e, s.f, s.g, s.h} {
		VMOVDQU(row(state, i), temp)
		VPADDD(word, temp, temp)
		VMOVDQU(temp, row(state, i))
	}
}

// innerHalves is the inner stage for both halves of one group, with AVX2.
func innerHalves() {
	function("inner256x2", innerParams, "is the inner stage for both halves of a group at once.")
	schedules, mids, digests, scratch := pointer("schedules"), pointer("mids"), pointer("digests"), pointer("scratch")
	y := ymm.registers()
	for at := 0; at < stateLen; at += int(ymm) {
		VMOVDQU(mids.Offset(at), y[0])
		VMOVDQU(y[0], digests.Offset(at))
	}
	eachBlock(schedules, func(schedule Mem) {
		var halves [2]halfHash
		temp := slices.Clone(y[14:])
		for i := range halves {
			r, spill := y[7*i:], scratch.Offset(i*int(ymm))
			halves[i] = halfHash{r[0], r[1], r[2], r[3], r[4], r[5], r[6], row(spill, 0), row(spill, 1)}
			halves[i].load(digests.Offset(i*int(ymm)), temp[0])
		}
		for t := range 64 {
			for i := range halves {
				halves[i].round(schedule.Offset(4*t), temp)
			}
		}
		for i := range halves {
			halves[i].feedForward(digests.Offset(i*int(ymm)), temp[0])
		}
	})
	ymm.ret()
}
