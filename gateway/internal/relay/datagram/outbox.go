package datagram

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/relay"
)

// maxParts is the most that the kernel takes in one message (UIO_MAXIOV).
const maxParts = 1024

// outbox holds datagrams until one sendmmsg writes them. Neighbours of one flow and
// one size share a message, which the kernel or the device cuts up again (UDP_SEGMENT).
type outbox struct {
	messages  [batchLen]message
	envelopes [batchLen]envelope
	parts     [maxParts]unix.Iovec // for each datagram its header, if it has one, and its payload
	queued    int                  // messages
	usedParts int
}

// envelope describes the message of the same index.
type envelope struct {
	limit     *segmentLimit // also tells the flow and the direction
	datagrams int
	size      int // of each datagram with its header; the last may be shorter
	total     int
	partsEach int
	to        hop // zero on a connected socket

	// The kernel reads these two as one buffer of control messages.
	segment segmentControl
	source  control
}

// full reports whether send must come before the next add.
func (o *outbox) full() bool { return o.queued == batchLen || o.usedParts+2 > maxParts }

func (o *outbox) reset() { o.queued, o.usedParts = 0, 0 }

// add queues a datagram. to is nil for a connected socket.
func (o *outbox) add(header, payload []byte, to *hop, limit *segmentLimit) {
	first, size := o.usedParts, len(header)+len(payload)
	if len(header) > 0 {
		o.parts[o.usedParts] = vectorOf(header)
		o.usedParts++
	}
	o.parts[o.usedParts] = vectorOf(payload)
	o.usedParts++
	parts := o.usedParts - first

	if o.queued > 0 {
		m, e := &o.messages[o.queued-1], &o.envelopes[o.queued-1]
		if e.limit == limit && e.partsEach == parts && e.hasRoomFor(size) && (to == nil || *to == e.to) {
			e.extend(m, size)
			return
		}
	}
	m, e := &o.messages[o.queued], &o.envelopes[o.queued]
	o.queued++
	*e = envelope{limit: limit, datagrams: 1, size: size, total: size, partsEach: parts}
	*m = message{Msghdr: unix.Msghdr{Iov: &o.parts[first]}}
	m.SetIovlen(parts)
	if to != nil {
		e.to = *to
		m.Name, m.Namelen = (*byte)(unsafe.Pointer(&e.to.sender)), unix.SizeofSockaddrInet6
		e.source.setSource(to)
	}
	e.attachControl(m, false)
}

// hasRoomFor reports whether the kernel would cut the message in the right places with one more datagram.
func (e *envelope) hasRoomFor(size int) bool {
	endsShort := e.total != e.datagrams*e.size
	return !endsShort && 0 < size && size <= e.size && e.limit.allows(e.size) && e.total+size <= maxSegmented(e.size)
}

func (e *envelope) extend(m *message, size int) {
	e.datagrams++
	e.total += size
	m.SetIovlen(e.datagrams * e.partsEach)
	if e.datagrams == 2 {
		e.segment.set(e.size)
		e.attachControl(m, true)
	}
}

func (e *envelope) attachControl(m *message, segmented bool) {
	start, length := unsafe.Pointer(&e.source), e.source.space()
	if segmented {
		start, length = unsafe.Pointer(&e.segment), int(unsafe.Sizeof(e.segment))+length
	}
	m.Control = (*byte)(start)
	m.SetControllen(length)
}

// outcome is what became of the datagrams of one send.
type outcome struct {
	lost        int
	unreachable bool
}

// send writes what is queued. UDP may lose datagrams, so nothing waits for room.
func (o *outbox) send(fd int) (result outcome) {
	messages, envelopes := o.messages[:o.queued], o.envelopes[:o.queued]
	o.reset()
	for len(messages) > 0 {
		n, errno := result.write(fd, messages)
		if errno != 0 {
			n = 1
			result.recoverFrom(errno, fd, messages[0], &envelopes[0])
		}
		messages, envelopes = messages[n:], envelopes[n:]
	}
	return result
}

// write sends at least the first message, or fails. An ICMP error about an earlier
// datagram fails the next write, which then sends nothing; so there is a second try.
func (r *outcome) write(fd int, messages []message) (n int, errno unix.Errno) {
	for range 2 {
		n, errno = sendSome(fd, messages)
		r.unreachable = r.unreachable || isUnreachable(errno)
		if errno == 0 || errno == unix.EAGAIN {
			break
		}
	}
	return n, errno
}

// recoverFrom sends the datagrams of a failed message one by one, where that can help.
func (r *outcome) recoverFrom(errno unix.Errno, fd int, m message, e *envelope) {
	if e.datagrams == 1 || errno == unix.EAGAIN {
		r.lost += e.datagrams
		return
	}
	if refusesSegments(errno) {
		e.limit.refuse(e.size)
	}
	parts := unsafe.Slice(m.Iov, m.Iovlen)
	e.attachControl(&m, false)
	m.SetIovlen(e.partsEach)
	single := [1]message{m}
	for i := range e.datagrams {
		single[0].Iov = &parts[i*e.partsEach]
		if _, errno := r.write(fd, single[:]); errno != 0 {
			r.lost++
		}
	}
}

// sendSome is sendmmsg, but for a lone plain datagram, which costs less through send.
func sendSome(fd int, messages []message) (int, unix.Errno) {
	if m := &messages[0]; len(messages) == 1 && m.Name == nil && m.Iovlen == 1 {
		_, errno := relay.Send(fd, unsafe.Slice(m.Iov.Base, m.Iov.Len))
		return 1, errno
	}
	return transfer(unix.SYS_SENDMMSG, fd, messages)
}
