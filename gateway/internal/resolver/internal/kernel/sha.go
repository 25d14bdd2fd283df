package kernel

import (
	"crypto/sha256"
	"encoding/binary"
	"math/bits"
)

// This file computes the part of SHA-256 (FIPS 180-4) that is the same for every secret.

var initialState = [8]uint32{
	0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19,
}

var roundConstants = [64]uint32{
	0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
	0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
	0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
	0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
	0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
	0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
	0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
	0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
}

// schedule is one block's 64 message words with the round constants added.
type schedule [64]uint32

func sigma0(x uint32) uint32 { return bits.RotateLeft32(x, -7) ^ bits.RotateLeft32(x, -18) ^ x>>3 }
func sigma1(x uint32) uint32 { return bits.RotateLeft32(x, -17) ^ bits.RotateLeft32(x, -19) ^ x>>10 }

func (w *schedule) expand(block []byte) {
	for t := range 16 {
		w[t] = binary.BigEndian.Uint32(block[4*t:])
	}
	for t := 16; t < len(w); t++ {
		w[t] = sigma1(w[t-2]) + w[t-7] + sigma0(w[t-15]) + w[t-16]
	}
	for t := range w {
		w[t] += roundConstants[t]
	}
}

// appendSchedules pads message as the part of an HMAC that follows the key block, and expands every block.
func appendSchedules(dst []schedule, message []byte) []schedule {
	whole := len(message) &^ (sha256.BlockSize - 1)
	var buf [2 * sha256.BlockSize]byte
	n := copy(buf[:], message[whole:])
	buf[n] = 0x80
	tail := buf[:paddedBlocks(n)*sha256.BlockSize]
	binary.BigEndian.PutUint64(tail[len(tail)-8:], uint64(sha256.BlockSize+len(message))*8)

	for _, part := range [][]byte{message[:whole], tail} {
		for ; len(part) > 0; part = part[sha256.BlockSize:] {
			dst = append(dst, schedule{})
			dst[len(dst)-1].expand(part)
		}
	}
	return dst
}

// paddedBlocks returns how many blocks n bytes take with SHA-256's end marker and length.
func paddedBlocks(n int) int { return (n+8)/sha256.BlockSize + 1 }

// sharedBlock describes one block of which only some words differ between secrets.
// The assembly reads it by offset, so the generator in _asm has the same layout.
type sharedBlock struct {
	// words[t] is message word t where that is shared (else 0) and, from t = 16 on,
	// the sum of those terms of schedule word t that come from shared words.
	words [32]uint32
	// keyed[t] is words[t] plus the round constant for t < 16, and the round constant alone after.
	keyed [64]uint32
	// start is the state after the rounds that see only shared words, and initial the one before them.
	start, initial [8]uint32
}

// fill completes b from its first 16 words. Words that differ by secret are 0 there, and so add nothing.
func (b *sharedBlock) fill() {
	var w [len(b.words)]uint32
	copy(w[:], b.words[:16])
	b.keyed = roundConstants
	for t := range 16 {
		b.keyed[t] += w[t]
		b.words[t+16] = sigma1(w[t+14]) + w[t+9] + sigma0(w[t+1]) + w[t]
	}
}

// setKeyMaterial describes SHA256(material + secret), the AES key of an obfuscated2 opening.
func (b *sharedBlock) setKeyMaterial(material []byte) {
	b.words = [32]uint32{12: 1 << 31, 15: (32 + 16) * 8}
	for t := range 8 {
		b.words[t] = binary.BigEndian.Uint32(material[4*t:])
	}
	b.fill()
	b.initial, b.start = initialState, initialState
	for _, keyed := range b.keyed[:8] {
		b.start = round(b.start, keyed)
	}
}

// outerBlock describes the last block of every HMAC: the inner digest and its padding.
var outerBlock = func() *sharedBlock {
	b := &sharedBlock{words: [32]uint32{8: 1 << 31, 15: (sha256.BlockSize + sha256.Size) * 8}}
	b.fill()
	return b
}()

// padBlocks describe HMAC's inner and outer key block.
var padBlocks = [2]*sharedBlock{padBlock(innerPad), padBlock(outerPad)}

func padBlock(pad byte) *sharedBlock {
	b := &sharedBlock{initial: initialState, start: initialState}
	for t := secretLen / 4; t < 16; t++ {
		b.words[t] = uint32(pad) * 0x01010101
	}
	b.fill()
	return b
}

func round(s [8]uint32, keyed uint32) [8]uint32 {
	a, b, c, d, e, f, g, h := s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7]
	t1 := h + (bits.RotateLeft32(e, -6) ^ bits.RotateLeft32(e, -11) ^ bits.RotateLeft32(e, -25)) + (e&f ^ ^e&g) + keyed
	t2 := (bits.RotateLeft32(a, -2) ^ bits.RotateLeft32(a, -13) ^ bits.RotateLeft32(a, -22)) + (a&b ^ a&c ^ b&c)
	return [8]uint32{t1 + t2, a, b, c, d + t1, e, f, g}
}
