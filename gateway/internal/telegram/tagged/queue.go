package tagged

import (
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/telegram/rpc"
)

const (
	chunkLen      = 16 << 10 // whole cipher blocks, and at most a TLS record
	chunksPerSend = 64
)

// A chunk's content is bytes[start:end].
type chunk struct {
	next       *chunk
	start, end int
	bytes      *[chunkLen]byte
}

var chunks = sync.Pool{New: func() any { return &chunk{bytes: new([chunkLen]byte)} }}

// A queue is a chain of chunks. Bytes are produced in the place they are sent
// from, and pass from a client to a link without being copied. An empty queue
// holds no memory.
type queue struct {
	head, tail *chunk
	len        int32 // bytes
	chunks     int32
}

// room returns the free space at the end, at least n bytes. Follow it with grow.
func (q *queue) room(n int) []byte {
	if q.tail == nil || chunkLen-q.tail.end < n {
		c := chunks.Get().(*chunk)
		q.chain(c, c)
		q.chunks++
	}
	return q.tail.bytes[q.tail.end:]
}

func (q *queue) chain(first, last *chunk) {
	if q.tail == nil {
		q.head = first
	} else {
		q.tail.next = first
	}
	q.tail = last
}

func (q *queue) grow(n int) {
	q.tail.end += n
	q.len += int32(n)
}

func (q *queue) write(b []byte) {
	for len(b) > 0 {
		n := copy(q.room(1), b)
		q.grow(n)
		b = b[n:]
	}
}

// take moves all of from to the end of q. Less than a chunk is copied, so that
// small frames share chunks.
func (q *queue) take(from *queue) {
	if from.chunks == 1 && q.tail != nil {
		q.write(from.head.bytes[:from.head.end])
		from.free()
		return
	}
	q.chain(from.head, from.tail)
	q.len, q.chunks = q.len+from.len, q.chunks+from.chunks
	*from = queue{}
}

// A cursor moves forward through a queue that drops nothing meanwhile. The zero
// value stands at the start.
type cursor struct {
	at     *chunk
	offset int // of at in the queue
}

// seek returns the bytes at an offset, up to the end of their chunk.
func (c *cursor) seek(q *queue, offset int) []byte {
	if c.at == nil {
		c.at = q.head
	}
	for offset-c.offset >= c.at.end-c.at.start {
		c.at, c.offset = c.at.next, c.offset+c.at.end-c.at.start
	}
	return c.at.bytes[c.at.start+offset-c.offset : c.at.end]
}

// sum returns the checksum of all but the first skip bytes, which are in one chunk.
func (q *queue) sum(kind rpc.Checksum, skip int) (sum uint32) {
	for c := q.head; c != nil; c, skip = c.next, 0 {
		sum = kind.Update(sum, c.bytes[c.start+skip:c.end])
	}
	return sum
}

// drop removes the first n bytes.
func (q *queue) drop(n int) {
	q.len -= int32(n)
	for c := q.head; c != nil; c = q.head {
		if n < c.end-c.start {
			c.start += n
			return
		}
		n -= c.end - c.start
		q.head = c.next
		q.chunks--
		c.next, c.start, c.end = nil, 0, 0
		chunks.Put(c)
	}
	q.tail = nil
}

func (q *queue) free() { q.drop(int(q.len)) }

// drain empties the queue into a new slice.
func (q *queue) drain() []byte {
	b := make([]byte, 0, q.len)
	for c := q.head; c != nil; c = c.next {
		b = append(b, c.bytes[c.start:c.end]...)
	}
	q.free()
	return b
}

// send writes up to limit bytes to a socket in one call, and drops what it took.
// full means that the socket took less than it was offered, and epoll will report when it has room.
func (q *queue) send(fd, limit int) (n int, full bool, errno unix.Errno) {
	var parts [chunksPerSend]unix.Iovec
	count, offered := 0, 0
	for c := q.head; offered < limit && count < len(parts); c = c.next {
		size := min(c.end-c.start, limit-offered)
		parts[count].Base = &c.bytes[c.start]
		parts[count].SetLen(size)
		count, offered = count+1, offered+size
	}
	msg := unix.Msghdr{Iov: &parts[0]}
	msg.SetIovlen(count)
	sent, _, errno := unix.RawSyscall(unix.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(&msg)), unix.MSG_NOSIGNAL)
	switch errno {
	case 0:
		q.drop(int(sent))
		return int(sent), int(sent) < offered, 0
	case unix.EAGAIN:
		return 0, true, 0
	default:
		return 0, false, errno
	}
}
