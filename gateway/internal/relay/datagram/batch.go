package datagram

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/relay"
)

const (
	batchLen = 32
	// A slot takes the largest datagram, and only the pages that are written take
	// memory. The odd size keeps the slots' first bytes in different cache sets.
	slotLen = 1<<16 + 192
)

// message is the kernel's struct mmsghdr.
type message struct {
	unix.Msghdr
	length uint32
}

// hop is a sender and the address that it wrote to, as the kernel gives them.
type hop struct {
	sender unix.RawSockaddrInet6 // or a sockaddr_in
	local  [16]byte              // IPv4 is mapped
}

// control has room for one IP_PKTINFO or IPV6_PKTINFO message.
type control struct {
	unix.Cmsghdr
	info unix.Inet6Pktinfo
}

// slot is the place of one datagram.
type slot struct {
	buffer  []byte
	payload []byte
	vector  unix.Iovec // all of buffer
	from    hop
	control control
}

// batch is a loop's room for datagrams. Requests use it for one call of Ready.
// Replies stay in it until the end of the round, so that those of many flows
// leave in one system call.
type batch struct {
	slots             [batchLen]slot
	requests, replies [batchLen]message // for reading into slots, with and without addresses

	out    [batchLen]message
	parts  [batchLen][2]unix.Iovec // a header, and a payload in slots
	queued int                     // in out

	used int     // slots that hold replies
	via  *Socket // which they leave by
}

func newBatch() *batch {
	b := new(batch)
	memory := make([]byte, batchLen*slotLen)
	for i := range b.slots {
		s := &b.slots[i]
		s.buffer = memory[i*slotLen:][:slotLen]
		s.vector = vectorOf(s.buffer)
		b.replies[i].Iov = &s.vector
		b.replies[i].SetIovlen(1)
		b.requests[i] = b.replies[i]
		s.attach(&b.requests[i])
	}
	return b
}

func vectorOf(b []byte) unix.Iovec {
	v := unix.Iovec{Base: unsafe.SliceData(b)}
	v.SetLen(len(b))
	return v
}

// attach points m at the slot's address and control message.
func (s *slot) attach(m *message) {
	m.Name, m.Namelen = (*byte)(unsafe.Pointer(&s.from.sender)), unix.SizeofSockaddrInet6
	m.Control = (*byte)(unsafe.Pointer(&s.control))
	m.SetControllen(int(unsafe.Sizeof(s.control)))
}

// transfer is recvmmsg or sendmmsg.
func transfer(call uintptr, fd int, messages []message) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(&messages[0])), uintptr(len(messages)), 0, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}

// receiveRequests fills the first n slots from a listening socket.
func (b *batch) receiveRequests(fd int) (n int) {
	n, _ = transfer(unix.SYS_RECVMMSG, fd, b.requests[:])
	for i := range n {
		s, m := &b.slots[i], &b.requests[i]
		s.payload, s.from.local = s.buffer[:m.length], [16]byte{}
		if m.Controllen > 0 {
			s.from.local = s.control.local()
		}
		s.attach(m) // the kernel has shortened the lengths
	}
	return n
}

// receiveReplies reads from a backend's socket: into the slots that are free if many is set, else into one.
func (b *batch) receiveReplies(via *Socket, fd int, many bool) ([]slot, unix.Errno) {
	if b.via != via || b.used == batchLen {
		b.flushReplies()
	}
	start := b.used
	var n int
	var errno unix.Errno
	if many {
		n, errno = transfer(unix.SYS_RECVMMSG, fd, b.replies[start:])
	} else if n, errno = relay.Recv(fd, b.slots[start].buffer); errno == 0 {
		b.replies[start].length, n = uint32(n), 1 //nolint:gosec // at most slotLen
	}
	b.via, b.used = via, start+n
	for i := start; i < b.used; i++ {
		b.slots[i].payload = b.slots[i].buffer[:b.replies[i].length]
	}
	return b.slots[start:b.used], errno
}

// flushReplies sends what is queued, and frees every slot.
func (b *batch) flushReplies() {
	via := b.via
	b.via, b.used = nil, 0
	if via == nil {
		b.queued = 0 // requests that a panic left behind
	} else if lost, _ := b.send(via.fd); lost > 0 {
		via.policy().Lost(via.loop.Index(), lost)
	}
}

// queue adds a datagram to the next send, and returns its message.
func (b *batch) queue(header, payload []byte) *message {
	m, parts := &b.out[b.queued], &b.parts[b.queued]
	b.queued++
	*parts = [2]unix.Iovec{vectorOf(header), vectorOf(payload)}
	*m = message{Msghdr: unix.Msghdr{Iov: &parts[0], Iovlen: 2}}
	if len(header) == 0 {
		m.Iov, m.Iovlen = &parts[1], 1
	}
	return m
}

// send writes what is queued. UDP may lose datagrams, so nothing waits for room.
//
// An ICMP error about an earlier datagram fails the next write, which then sends
// nothing; so each datagram gets a second try.
func (b *batch) send(fd int) (lost int, unreachable bool) {
	rest, retried := b.out[:b.queued], false
	b.queued = 0
	for len(rest) > 0 {
		n, errno := sendSome(fd, rest)
		unreachable = unreachable || isUnreachable(errno)
		switch {
		case errno == 0:
			rest, retried = rest[n:], false
		case errno == unix.EAGAIN:
			return lost + len(rest), unreachable
		case retried:
			rest, retried, lost = rest[1:], false, lost+1
		default:
			retried = true
		}
	}
	return lost, unreachable
}

// sendSome is sendmmsg, but for a lone plain datagram, which costs less through send.
func sendSome(fd int, messages []message) (int, unix.Errno) {
	if m := &messages[0]; len(messages) == 1 && m.Name == nil && m.Iovlen == 1 {
		_, errno := relay.Send(fd, unsafe.Slice(m.Iov.Base, m.Iov.Len))
		return 1, errno
	}
	return transfer(unix.SYS_SENDMMSG, fd, messages)
}

// address makes m go to the sender of to, from the address that it wrote to. A
// wildcard socket would otherwise answer from the host's primary address.
func (s *slot) address(m *message, to *hop) {
	s.from, s.control = *to, control{}
	s.attach(m)
	if to.sender.Family == unix.AF_INET {
		s.control.Level, s.control.Type = unix.SOL_IP, unix.IP_PKTINFO
		s.control.SetLen(unix.CmsgLen(unix.SizeofInet4Pktinfo))
		m.SetControllen(unix.CmsgSpace(unix.SizeofInet4Pktinfo))
		s.control.info4().Spec_dst = [4]byte(to.local[12:])
		return
	}
	s.control.Level, s.control.Type = unix.SOL_IPV6, unix.IPV6_PKTINFO
	s.control.SetLen(unix.CmsgLen(unix.SizeofInet6Pktinfo))
	s.control.info.Addr = to.local
	if isGroup(netip.AddrFrom16(to.local).Unmap()) {
		m.SetControllen(0)
	}
}

// isGroup reports whether addr stands for many hosts, and so cannot be a source.
func isGroup(addr netip.Addr) bool {
	return addr.IsMulticast() || addr == netip.AddrFrom4([4]byte{255, 255, 255, 255})
}

func (c *control) info4() *unix.Inet4Pktinfo { return (*unix.Inet4Pktinfo)(unsafe.Pointer(&c.info)) }

func (c *control) local() [16]byte {
	if c.Level == unix.SOL_IP {
		return netip.AddrFrom4(c.info4().Spec_dst).As16()
	}
	return c.info.Addr
}

// path returns h for a listener on port, unmapped.
func (h *hop) path(port uint16) Path {
	sender := netip.AddrFrom16(h.sender.Addr).Unmap()
	if h.sender.Family == unix.AF_INET {
		sender = netip.AddrFrom4((*unix.RawSockaddrInet4)(unsafe.Pointer(&h.sender)).Addr)
	}
	senderPort := binary.BigEndian.Uint16((*[2]byte)(unsafe.Pointer(&h.sender.Port))[:])
	return Path{netip.AddrPortFrom(sender, senderPort), netip.AddrPortFrom(netip.AddrFrom16(h.local).Unmap(), port)}
}
