package kernel

import (
	"crypto/aes"
	"encoding/binary"
	"math/bits"
	"time"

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
	digests [maxGroups]state
	mids    [maxGroups]midstates // of a compact chunk
	out     [BatchLen]uint32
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

// Cost estimates the CPU time that Next takes for n secrets.
func (p *Probe) Cost(n int, layout Layout) time.Duration {
	batch := p.kernel.openingTime
	if p.isHello {
		blocks := hmacBlocks(len(p.hello))
		if layout == Compact {
			blocks += midstateBlocks
		}
		batch = p.kernel.blockTime * time.Duration(blocks)
	}
	return batch * time.Duration(n) / BatchLen
}

// midstateBlocks is what the two key blocks cost, in blocks of a hello, which need no schedule.
const midstateBlocks = 6

// hmacBlocks returns how many blocks follow the key blocks in the HMAC of n bytes.
func hmacBlocks(n int) int { return paddedBlocks(n) + 1 }

// Span returns how many secrets Next gets through in 5 to 20 µs, by kernel. It is at least 1.
func (p *Probe) Span() int {
	const blocks = 512 // what a vector kernel hashes in that time
	cost := 1
	switch {
	case p.isHello && p.kernel == portable:
		cost = 2 * hmacBlocks(len(p.hello))
	case p.isHello:
		cost = hmacBlocks(len(p.hello))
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
		n := min(to-first, BatchLen)
		nominees := uint64(1)<<n - 1
		if n > fewLanes {
			nominees &= p.nominate(c, group, n)
		}
		for nominees &^= 1<<(from-first) - 1; nominees != 0; nominees &= nominees - 1 {
			at := first + bits.TrailingZeros64(nominees)
			if dc, ok := p.Try(c.Secret(at)); ok {
				return at, dc
			}
		}
		from = first + n
	}
	return -1, 0
}

// nominate returns a bit for each of n secrets, from a group on, whose output word looks right.
func (p *Probe) nominate(c *Chunk, group, n int) (nominees uint64) {
	p.run(c, group, n)
	if p.isHello {
		want := binary.BigEndian.Uint32(p.hello.Random())
		for i, word := range p.out[:n] {
			if word == want {
				nominees |= 1 << i
			}
		}
		return nominees
	}
	sealed := binary.LittleEndian.Uint32(p.opening[tagAt:])
	for i, word := range p.out[:n] {
		if isTag(word ^ sealed) {
			nominees |= 1 << i
		}
	}
	return nominees
}

// run fills at least the first n words of p.out, for the secrets from a group on. n is at most BatchLen.
func (p *Probe) run(c *Chunk, group, n int) {
	if !p.prepared {
		p.prepare()
	}
	end := group + groupsFor(n)
	switch {
	case !p.isHello:
		p.kernel.opening(p, c.secrets[group:end], n)
	case c.mids != nil:
		p.kernel.hello(p, c.mids[group:end], n)
	default:
		p.kernel.midstates(p, c.secrets[group:end], n)
		p.kernel.hello(p, p.mids[:end-group], n)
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
