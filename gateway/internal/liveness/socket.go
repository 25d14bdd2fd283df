package liveness

import (
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
)

// sample is what the kernel knows of a connection at one moment.
type sample struct {
	reset, halfClosed bool
	unanswered        bool // the latest probe or retransmission has not been acknowledged

	packets  uint32 // from the peer, of any kind
	received uint64 // bytes
	unread   int    // of those

	sincePacket time.Duration // since the peer's last data or acknowledgement
	sinceData   time.Duration // since its last data
	sinceMoved  time.Duration // since data moved either way
}

func read(s Socket) (sample, error) {
	info, err := unix.GetsockoptTCPInfo(s.FD, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return sample{}, err
	}
	unread, err := unix.IoctlGetUint32(s.FD, unix.SIOCINQ)
	if err != nil {
		return sample{}, err
	}
	moved := millis(min(info.Last_data_recv, info.Last_data_sent))
	if s.Idle > 0 {
		moved = min(moved, s.Idle)
	}
	// x/sys names the kernel's TCP states only by their BPF aliases.
	return sample{
		reset:      info.State == unix.BPF_TCP_CLOSE,
		halfClosed: info.State == unix.BPF_TCP_CLOSE_WAIT || info.State == unix.BPF_TCP_LAST_ACK || info.State == unix.BPF_TCP_CLOSING,
		// Any acknowledgement clears Probes, but only one of new data clears Retransmits.
		unanswered:  info.Probes > 0 || info.Retransmits > 0 && info.Last_data_sent < info.Last_ack_recv,
		packets:     info.Segs_in,
		received:    info.Bytes_received,
		unread:      int(unread),
		sincePacket: millis(min(info.Last_data_recv, info.Last_ack_recv)),
		sinceData:   millis(info.Last_data_recv),
		sinceMoved:  moved,
	}, nil
}

func millis(n uint32) time.Duration { return time.Duration(n) * time.Millisecond }

// proxied reports whether the socket's peer is other than the client.
func proxied(s Socket) bool {
	var peer netip.AddrPort
	sa, _ := unix.Getpeername(s.FD) // fails after a reset, which decides the verdict by itself
	switch sa := sa.(type) {
	case *unix.SockaddrInet4:
		peer = netip.AddrPortFrom(netip.AddrFrom4(sa.Addr), uint16(sa.Port))
	case *unix.SockaddrInet6:
		peer = netip.AddrPortFrom(netip.AddrFrom16(sa.Addr).Unmap(), uint16(sa.Port))
	}
	return peer != s.Client
}

// keepalive holds a value for each of keepaliveOptions.
type keepalive [len(keepaliveOptions)]int

// TCP_KEEPIDLE is last because setting it restarts the timer, which fires at once if the peer has been
// silent for that long (tcp_sock_set_keepidle_locked). The timer sends nothing while bytes wait to be
// sent or acknowledged (tcp_keepalive_timer); retransmissions or window probes are the test then.
var keepaliveOptions = [...]struct{ level, name int }{
	{unix.SOL_TCP, unix.TCP_KEEPCNT},
	{unix.SOL_TCP, unix.TCP_KEEPINTVL},
	{unix.SOL_SOCKET, unix.SO_KEEPALIVE},
	{unix.SOL_TCP, unix.TCP_KEEPIDLE},
}

// probeNow has the highest count that the kernel takes, so that the verdict is ours.
var probeNow = keepalive{127, 1, 1, 1}

// These options cannot fail on a socket that has just answered TCP_INFO.

func keepaliveOf(fd int) *keepalive {
	var k keepalive
	for i, o := range keepaliveOptions {
		k[i], _ = unix.GetsockoptInt(fd, o.level, o.name)
	}
	return &k
}

func (k *keepalive) set(fd int) {
	for i, o := range keepaliveOptions {
		_ = unix.SetsockoptInt(fd, o.level, o.name, k[i])
	}
}
