package kernel

import (
	"crypto/aes"
	"encoding/binary"
	"math/bits"

	"mmgate/gateway/internal/mtproto"
)

// Offsets in an obfuscated2 opening: https://core.telegram.org/mtproto/mtproto-transports#transport-obfuscation
const (
	materialAt = 8
	ivAt       = materialAt + 32
	tagAt      = ivAt + aes.BlockSize

	tagBlock = tagAt / aes.BlockSize // the only keystream block that a try needs
)

// workspace is what kernels write. It holds no pointer, or the allocator would put a header
// before it and every vector would be out of line with the cache.
type workspace struct {
	digest  state
	out     lanes
	scratch [48]lanes // a schedule past its first 16 words
}

// Probe tries secrets against one handshake at a time. It keeps its buffers from one handshake
// to the next, and is not safe for concurrent use.
type Probe struct {
	*workspace // nil until the first scan

	kernel   *kernel
	isHello  bool
	possible bool // the handshake is long enough to be anyone's
	prepared bool // what the kernel needs is filled in

	opening  mtproto.Header
	counters [4][aes.BlockSize]byte // the tag block's counter, to fill the widest vector
	key      sharedBlock

	hello     mtproto.ClientHello
	message   []byte // what the hello's signature covers
	schedules []schedule

	resumer resumer
}

// Opening makes p try secrets against an obfuscated2 opening, which it copies.
func (p *Probe) Opening(set Set, opening []byte) {
	p.kernel, p.isHello, p.prepared = set.opening, false, false
	p.possible = copy(p.opening[:], opening) == mtproto.HeaderLen
}

// Hello makes p try secrets against a FakeTLS hello in one record, which must not change meanwhile.
func (p *Probe) Hello(set Set, hello []byte) {
	p.kernel, p.isHello, p.prepared = set.hello, true, false
	p.hello, p.possible = hello, len(hello) >= mtproto.RandomEnd
}

// Span returns how many secrets Next gets through in 5 to 20 µs, by kernel. It is at least 1.
func (p *Probe) Span() int {
	const blocks = 512 // what a vector kernel hashes in that time
	cost := 1
	switch {
	case p.isHello && p.kernel == portable:
		cost = 2 * (paddedBlocks(len(p.hello)) + 1)
	case p.isHello:
		cost = paddedBlocks(len(p.hello)) + 1
	case p.kernel == portable:
		cost = 8
	}
	return max(1, blocks/cost)
}

// Try reports whether secret fits, and for an opening the DC that it then names.
func (p *Probe) Try(secret mtproto.Secret) (dc int16, ok bool) {
	if !p.possible {
		return 0, false
	}
	if p.isHello {
		_, ok := p.hello.Verify(secret)
		return 0, ok
	}
	session, ok := mtproto.Open(&p.opening, secret)
	return session.DC, ok
}

// fewLanes is the most secrets that cost less one at a time than as a whole group.
const fewLanes = 3

// Next returns the first position in c[from:to] whose secret fits, and its DC as Try does; or -1.
// A kernel only nominates secrets, and Try has the last word.
func (p *Probe) Next(c *Chunk, from, to int) (at int, dc int16) {
	for p.possible && from < to {
		group := from / GroupLen
		first := group * GroupLen
		n := min(to-first, GroupLen)
		nominees := uint(1)<<n - 1
		if n > fewLanes {
			nominees &= p.nominate(c, group, n)
		}
		for nominees &^= 1<<(from-first) - 1; nominees != 0; nominees &= nominees - 1 {
			at := first + bits.TrailingZeros(nominees)
			if dc, ok := p.Try(c.Secret(at)); ok {
				return at, dc
			}
		}
		from = first + GroupLen
	}
	return -1, 0
}

// nominate returns a bit for each lane of a group whose output word looks right.
func (p *Probe) nominate(c *Chunk, group, n int) (nominees uint) {
	p.run(c, group, n)
	if p.isHello {
		want := binary.BigEndian.Uint32(p.hello.Random())
		for lane, word := range &p.out {
			if word == want {
				nominees |= 1 << lane
			}
		}
		return nominees
	}
	sealed := binary.LittleEndian.Uint32(p.opening[tagAt:])
	for lane, word := range &p.out {
		if isTag(word ^ sealed) {
			nominees |= 1 << lane
		}
	}
	return nominees
}

// run fills at least the first n lanes of p.out for one group.
func (p *Probe) run(c *Chunk, group, n int) {
	if !p.prepared {
		p.prepare()
	}
	if p.isHello {
		p.kernel.hello(p, &c.mids[group], n)
	} else {
		p.kernel.opening(p, &c.secrets[group], n)
	}
}

// prepare does the work that all secrets share. A hinted client never needs it.
func (p *Probe) prepare() {
	p.prepared = true
	if p.workspace == nil {
		p.workspace = new(workspace)
	}
	if !p.isHello {
		p.key.setKeyMaterial(p.opening[materialAt:ivAt])
		low, carry := bits.Add64(binary.BigEndian.Uint64(p.opening[ivAt+8:]), tagBlock, 0)
		for i := range p.counters {
			binary.BigEndian.PutUint64(p.counters[i][:], binary.BigEndian.Uint64(p.opening[ivAt:])+carry)
			binary.BigEndian.PutUint64(p.counters[i][8:], low)
		}
		return
	}
	p.message = append(p.message[:0], p.hello...)
	clear(p.message[mtproto.RandomAt:mtproto.RandomEnd])
	if p.kernel != portable {
		p.schedules = appendSchedules(p.schedules[:0], p.message)
	}
}

// isTag reports whether word names a framing. The first test turns away almost everything.
func isTag(word uint32) bool {
	framing := mtproto.Framing(word)
	return word == bits.RotateLeft32(word, 8) &&
		(framing == mtproto.Abridged || framing == mtproto.Intermediate || framing == mtproto.Padded)
}
