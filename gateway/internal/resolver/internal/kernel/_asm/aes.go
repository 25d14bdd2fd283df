package main

import (
	"encoding/binary"
	"slices"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

const aesRounds = 14

// swapBytes is the shuffle that turns a digest's big-endian words into key bytes.
func swapBytes() (shuffle [16]byte) {
	for i := range shuffle {
		shuffle[i] = byte(i ^ 3)
	}
	return shuffle
}

// undoShiftRows is the shuffle after which AES's last round is SubWord on four separate words,
// each first rotated by the given number of bytes.
func undoShiftRows(rotate int) (shuffle [16]byte) {
	for column := range 4 {
		for r := range 4 {
			shuffle[4*((column+r)%4)+r] = byte(4*column + (r+rotate)%4)
		}
	}
	return shuffle
}

// aesShuffles are the constants of the AES stage, each repeated to fill the widest vector.
type aesShuffles struct{ swap, subWord, subRotWord, rcon Mem }

func newAESShuffles() aesShuffles {
	repeated := func(name string, shuffle [16]byte) Mem {
		m := GLOBL(name, RODATA|NOPTR)
		for at := 0; at < int(zmm); at += 8 {
			DATA(at, U64(binary.LittleEndian.Uint64(shuffle[at%16:])))
		}
		return m
	}
	s := aesShuffles{
		swap:       repeated("swap", swapBytes()),
		subWord:    repeated("subWord", undoShiftRows(0)),
		subRotWord: repeated("subRotWord", undoShiftRows(1)),
		rcon:       GLOBL("rcon", RODATA|NOPTR),
	}
	for i := range aesRounds / 2 {
		DATA(4*i, U32(1<<i))
	}
	return s
}

// aesStage expands the keys word-sliced, so that one instruction does SubWord for a vector of them,
// and transposes each round key into place for four vectors of blocks.
func aesStage(w width, shuffles aesShuffles) {
	function(w.name("aes"), aesParams, "is the AES stage. counter holds the counter block four times.")
	keys, counter, out := pointer("keys"), pointer("counter"), pointer("out")
	registers := w.registers()
	blocks, temp := registers[8:12], registers[12:]
	repeat("pass", w.passes(), int(w), []Mem{keys, out}, func() {
		for i, r := range registers[:8] {
			w.move(row(keys, i), r)
			VPSHUFB(shuffles.swap, r, r)
		}
		older, newer := registers[:4], registers[4:8]
		transpose(older, temp, func(i int, key Op) { w.xor(counter, key, blocks[i]) })
		for round := 1; round < aesRounds; round++ {
			older, newer = newer, nextRoundKey(w, shuffles, round+1, older, newer[3], temp[3])
			transpose(older, temp, func(i int, key Op) { VAESENC(key, blocks[i], blocks[i]) })
		}
		transpose(newer, temp, func(i int, key Op) { VAESENCLAST(key, blocks[i], blocks[i]) })

		// The tag is the third word of its block.
		VPUNPCKHDQ(blocks[1], blocks[0], temp[0])
		VPUNPCKHDQ(blocks[3], blocks[2], temp[1])
		VPUNPCKLQDQ(temp[1], temp[0], temp[0])
		w.move(temp[0], out)
	})
	w.ret()
}

// nextRoundKey turns k, the key of two rounds before, into that of round, and returns its registers in order.
// It computes the last word first, since the next round key waits only for that.
func nextRoundKey(w width, shuffles aesShuffles, round int, k []Op, previousWord, temp Op) []Op {
	shuffle := shuffles.subWord
	if round%2 == 0 {
		shuffle = shuffles.subRotWord
		VPBROADCASTD(shuffles.rcon.Offset(4*(round/2-1)), temp)
		w.xor(temp, k[0], k[0])
	}
	for _, word := range k[1:] {
		w.xor(word, k[0], k[0])
	}
	VPSHUFB(shuffle, previousWord, temp)
	VAESENCLAST(k[0], temp, k[0])
	w.xor(k[0], k[3], k[3])
	w.xor(k[3], k[2], k[2])
	w.xor(k[2], k[1], k[1])
	return slices.Concat(k[1:], k[:1])
}
