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

// control has room for one IP_PKTINFO, IPV6_PKTINFO or UDP_GRO message.
type control struct {
	unix.Cmsghdr
	info unix.Inet6Pktinfo
}

// slot is the place of one datagram, or of several replies that the kernel has coalesced.
type slot struct {
	buffer  []byte
	payload []byte
	segment int        // the size of each coalesced reply but the last, or 0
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

	out outbox // its payloads lie in slots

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
		s.attachControl(&b.replies[i])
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
	s.attachControl(m)
}

func (s *slot) attachControl(m *message) {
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
// gro says that the socket has UDP_GRO.
func (b *batch) receiveReplies(via *Socket, fd int, many, gro bool) ([]slot, unix.Errno) {
	if b.via != via || b.used == batchLen {
		b.flushReplies()
	}
	start := b.used
	var n int
	var errno unix.Errno
	switch {
	case many:
		n, errno = transfer(unix.SYS_RECVMMSG, fd, b.replies[start:])
	case gro:
		n, errno = transfer(unix.SYS_RECVMMSG, fd, b.replies[start:start+1])
	default:
		if n, errno = relay.Recv(fd, b.slots[start].buffer); errno == 0 {
			b.replies[start].length, n = uint32(n), 1 //nolint:gosec // at most slotLen
		}
	}
	if errno != 0 {
		n = 0
	}
	b.via, b.used = via, start+n
	for i := start; i < b.used; i++ {
		s, m := &b.slots[i], &b.replies[i]
		s.payload, s.segment = s.buffer[:m.length], 0
		if gro && m.Controllen > 0 {
			s.segment = s.control.groSize()
		}
		s.attachControl(m) // the kernel has shortened the length
	}
	return b.slots[start:b.used], errno
}

// queueReply adds one datagram to those that leave by b.via.
func (b *batch) queueReply(header, payload []byte, to *hop, limit *segmentLimit) {
	if b.out.full() {
		b.sendReplies()
	}
	b.out.add(header, payload, to, limit)
}

func (b *batch) sendReplies() {
	if lost := b.out.send(b.via.fd).lost; lost > 0 {
		b.via.policy().Lost(b.via.loop.Index(), lost)
	}
}

// flushReplies sends what is queued, and frees every slot.
func (b *batch) flushReplies() {
	if b.via == nil {
		b.out.reset() // requests that a panic left behind
		return
	}
	b.sendReplies()
	b.via, b.used = nil, 0
}

// setSource makes a reply leave from the address that its sender wrote to. A
// wildcard socket would otherwise answer from the host's primary address.
func (c *control) setSource(to *hop) {
	switch {
	case to.sender.Family == unix.AF_INET:
		c.Level, c.Type = unix.SOL_IP, unix.IP_PKTINFO
		c.SetLen(unix.CmsgLen(unix.SizeofInet4Pktinfo))
		c.info4().Spec_dst = [4]byte(to.local[12:])
	case !isGroup(netip.AddrFrom16(to.local).Unmap()):
		c.Level, c.Type = unix.SOL_IPV6, unix.IPV6_PKTINFO
		c.SetLen(unix.CmsgLen(unix.SizeofInet6Pktinfo))
		c.info.Addr = to.local
	}
}

// space returns the length of c with its padding, which is 0 if c is not set.
func (c *control) space() int {
	if c.Len == 0 {
		return 0
	}
	return unix.CmsgSpace(int(c.Len) - unix.CmsgLen(0)) //nolint:gosec // a few bytes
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
