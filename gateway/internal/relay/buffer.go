package relay

import (
	"math/bits"
	"sync"
)

const (
	smallestBuffer = 11 // 2 KiB
	largestBuffer  = 20 // 1 MiB
)

var buffers [largestBuffer + 1]sync.Pool

// Buffer holds bytes that cannot be passed on yet. Nil is an empty buffer.
type Buffer struct {
	bytes []byte
	start int
}

// Append adds p and returns the buffer to use from now on, which may be another.
func (b *Buffer) Append(p []byte) *Buffer {
	if len(p) == 0 {
		return b
	}
	if b == nil || len(p) > cap(b.bytes)-len(b.bytes) {
		grown := newBuffer(len(b.Bytes()) + len(p))
		grown.bytes = append(grown.bytes, b.Bytes()...)
		b.Free()
		b = grown
	}
	b.bytes = append(b.bytes, p...)
	return b
}

// Bytes is the content, valid until the next call on b.
func (b *Buffer) Bytes() []byte {
	if b == nil {
		return nil
	}
	return b.bytes[b.start:]
}

// Consume drops the first n bytes. If none remain, it frees the buffer and returns nil.
func (b *Buffer) Consume(n int) *Buffer {
	if n == len(b.Bytes()) {
		b.Free()
		return nil
	}
	b.start += n
	return b
}

// Free gives the memory back; b must not be used again.
func (b *Buffer) Free() {
	if b == nil {
		return
	}
	if class := classOf(cap(b.bytes)); class <= largestBuffer {
		b.bytes, b.start = b.bytes[:0], 0
		buffers[class].Put(b)
	}
}

func classOf(size int) int { return max(bits.Len(uint(size-1)), smallestBuffer) }

func newBuffer(size int) *Buffer {
	class := classOf(size)
	if class <= largestBuffer {
		if b, ok := buffers[class].Get().(*Buffer); ok {
			return b
		}
	}
	return &Buffer{bytes: make([]byte, 0, 1<<class)}
}
