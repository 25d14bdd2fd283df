package webproxy

import (
	"math/bits"
	"sync"
)

const (
	// A stream may hold a small buffer in each direction even when memory is short, so that none stops for good.
	smallBuffer = 16 << 10
	chunkSize   = 64 << 10 // holds one DATA frame of ours

	maxUpBatch   = 2 << 20
	maxDownBatch = 1 << 20

	userShare = 8 // one user may hold this fraction of Settings.Memory

	minBufferLog, maxBufferLog = 6, 21
)

// buffer is memory that counts against a user's share. Its capacity is a power of two.
type buffer struct{ b []byte }

var bufferPools [maxBufferLog + 1]sync.Pool

func (b *buffer) room() []byte { return b.b[len(b.b):cap(b.b)] }

func (b *buffer) grow(n int) { b.b = b.b[:len(b.b)+n] }

func sizeLog(size int) int { return max(bits.Len(uint(max(size, 1)-1)), minBufferLog) }

// tryAlloc returns an empty buffer for size bytes, or nil if memory is short.
func (u *user) tryAlloc(size int) *buffer {
	log, limit := sizeLog(size), u.server.state.Load().Memory
	for {
		held := u.held.Load()
		if held+1<<log > limit/userShare || u.server.held.Load()+1<<log > limit {
			return nil
		}
		reserved := u.held.CompareAndSwap(held, held+1<<log)
		if reserved {
			u.server.held.Add(1 << log)
			return pooled(log)
		}
	}
}

// alloc is tryAlloc for bytes that have a bound of their own.
func (u *user) alloc(size int) *buffer {
	log := sizeLog(size)
	u.charge(1 << log)
	return pooled(log)
}

func pooled(log int) *buffer {
	if b, ok := bufferPools[log].Get().(*buffer); ok {
		return b
	}
	return &buffer{make([]byte, 0, 1<<log)}
}

func (u *user) free(b *buffer) {
	u.charge(-cap(b.b))
	b.b = b.b[:0]
	bufferPools[sizeLog(cap(b.b))].Put(b)
}

func (u *user) charge(n int) {
	u.held.Add(int64(n))
	u.server.held.Add(int64(n))
}

func (u *user) shortOfMemory() bool {
	limit := u.server.state.Load().Memory
	return u.held.Load() > limit/userShare || u.server.held.Load() > limit
}
