package webproxy

import (
	"sync/atomic"
	"time"
)

// batch is the frames of one answer to a poll. Each chunk holds whole frames. The stream keeps a
// batch until the page has acknowledged it, and so does each request that is writing it.
type batch struct {
	user   *user
	chunks []*buffer
	size   int
	refs   atomic.Int32

	// abandoned says that a write has failed. net/http may then still be reading the chunks, so they are not reused.
	abandoned atomic.Bool
}

func newBatch(u *user) *batch {
	b := &batch{user: u}
	b.refs.Store(1)
	return b
}

func (b *batch) hold() *batch {
	b.refs.Add(1)
	return b
}

// release does nothing on nil.
func (b *batch) release() {
	if b == nil {
		return
	}
	if refs := b.refs.Add(-1); refs == 0 {
		b.freeChunks()
	}
}

func (b *batch) freeChunks() {
	for _, chunk := range b.chunks {
		if b.abandoned.Load() {
			b.user.charge(-cap(chunk.b))
		} else {
			b.user.free(chunk)
		}
	}
	b.chunks = b.chunks[:0]
}

// slowestFetch is how long the page may need for b on a throttled network. It is zero for nil.
func (b *batch) slowestFetch() time.Duration {
	const bytesPerSecond = 2 << 10
	if b == nil {
		return 0
	}
	return time.Duration(b.size) * time.Second / bytesPerSecond
}

// readData adds up to most bytes from read as DATA. full says that the batch can take no more.
// Until add is called, each chunk is a single frame.
func (b *batch) readData(stream uint32, most int64, read func([]byte) int) (n int, full bool) {
	for int64(n) < most {
		chunk := b.openChunk()
		if chunk == nil {
			return n, true
		}
		room := chunk.room()
		room = room[:min(int64(len(room)), most-int64(n))]
		got := read(room)
		chunk.grow(got)
		n, b.size = n+got, b.size+got
		appendHeader(chunk.b[:0], frameData, stream, len(chunk.b)-headerLen)
		if len(chunk.b) == headerLen {
			b.chunks, b.size = b.chunks[:len(b.chunks)-1], b.size-headerLen
			b.user.free(chunk)
		}
		if got < len(room) {
			return n, false
		}
	}
	return n, true
}

// openChunk returns the last chunk if that has room, or else a new one, or nil.
func (b *batch) openChunk() *buffer {
	if last := len(b.chunks) - 1; last >= 0 && len(b.chunks[last].room()) > 0 {
		return b.chunks[last]
	}
	if b.size >= maxDownBatch {
		return nil
	}
	chunk := b.user.tryAlloc(chunkSize)
	switch {
	case chunk != nil:
	case b.size == 0:
		chunk = b.user.alloc(smallBuffer)
	default:
		return nil
	}
	chunk.grow(headerLen)
	b.chunks, b.size = append(b.chunks, chunk), b.size+headerLen
	return chunk
}

// add appends a control frame.
func (b *batch) add(f frame) {
	size := headerLen + len(f.payload)
	if len(b.chunks) == 0 || len(b.chunks[len(b.chunks)-1].room()) < size {
		b.chunks = append(b.chunks, b.user.alloc(size))
	}
	last := b.chunks[len(b.chunks)-1]
	last.b, b.size = f.append(last.b), b.size+size
}

// shrink moves a small batch out of its large chunk.
func (b *batch) shrink() {
	if len(b.chunks) == 1 && b.size <= cap(b.chunks[0].b)/4 {
		small := b.user.alloc(b.size)
		small.b = append(small.b, b.chunks[0].b...)
		b.freeChunks()
		b.chunks = append(b.chunks, small)
	}
}

// send passes each chunk of b to write, and releases b. Progress within a large batch is a sign of
// life, since the page's requests may wait behind it.
func (n *session) send(b *batch, to Visitor, write func([]byte) error) error {
	defer b.release()
	if b.size > smallBuffer {
		uncork := to.Cork()
		defer uncork()
	}
	for i, chunk := range b.chunks {
		if err := write(chunk.b); err != nil {
			b.abandoned.Store(true)
			return err
		}
		if i > 0 {
			n.hear()
		}
	}
	return nil
}
