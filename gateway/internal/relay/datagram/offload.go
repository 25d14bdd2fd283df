package datagram

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// Datagrams leave with UDP_SEGMENT in both directions, but only backends' sockets get UDP_GRO.
//
// A listening socket passes to another process in an upgrade, and that may be a release which takes
// a coalesced message for one datagram. Turning the option off first does not help: what is queued
// stays coalesced, and the kernel no longer says where to cut it.

const (
	// burstLen is how many replies in one read make UDP_GRO worth its system call.
	burstLen = 4

	// sendBuffer takes a full batch of segmented replies, which is written faster than a device sends it.
	// The kernel doubles the figure, and charges only for what is queued.
	sendBuffer = 2 << 20
)

// maxSegmented returns how many bytes one message may hold in datagrams of the given size.
func maxSegmented(size int) int {
	const (
		maxPayload  = 65507 // of an IPv4 packet
		maxSegments = 64    // UDP_MAX_SEGMENTS; later kernels take more
		headers     = 48    // IPv6 and UDP, which older kernels count towards the segments
	)
	return min(maxPayload, maxSegments*size-headers)
}

// segmentLimit is the least size that the kernel has refused to segment on a flow's path, or 0.
type segmentLimit uint16

func (l *segmentLimit) allows(size int) bool { return *l == 0 || size < int(*l) }

func (l *segmentLimit) refuse(size int) {
	if l.allows(size) {
		*l = segmentLimit(size) //nolint:gosec // below maxSegmented
	}
}

// refusesSegments reports whether errno is about UDP_SEGMENT. A segment over the path's MTU gives
// EINVAL or EMSGSIZE, depending on the kernel. IPsec or a device without checksum offload gives EIO.
func refusesSegments(errno unix.Errno) bool {
	return errno == unix.EINVAL || errno == unix.EMSGSIZE || errno == unix.EIO
}

// initialLimit forbids every size on a kernel that lacks UDP_SEGMENT, since it would ignore the
// control message and send one long datagram.
func initialLimit(fd int) segmentLimit {
	if _, err := unix.GetsockoptInt(fd, unix.SOL_UDP, unix.UDP_SEGMENT); err != nil {
		return 1
	}
	return 0
}

// growSendBuffer does what it may: without CAP_NET_ADMIN, the size is capped at wmem_max.
func growSendBuffer(fd int) {
	if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, sendBuffer); err != nil {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, sendBuffer)
	}
}

// enableGRO lets one read bring many datagrams. If the kernel refuses, they go on coming singly.
func enableGRO(fd int) { _ = unix.SetsockoptInt(fd, unix.SOL_UDP, unix.UDP_GRO, 1) }

// segmentControl is a UDP_SEGMENT control message, with its padding.
type segmentControl struct {
	unix.Cmsghdr
	size uint16
}

func (c *segmentControl) set(size int) {
	c.Level, c.Type, c.size = unix.SOL_UDP, unix.UDP_SEGMENT, uint16(size) //nolint:gosec // below maxSegmented
	c.SetLen(unix.CmsgLen(2))
}

// groSize returns the size in a UDP_GRO control message, or 0 if c is another.
func (c *control) groSize() int {
	if c.Level != unix.SOL_UDP || c.Type != unix.UDP_GRO {
		return 0
	}
	return int(binary.NativeEndian.Uint32(c.info.Addr[:]))
}
