package relay

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The options here are best effort: a unix socket has no TCP options, and a dead socket reports
// itself through epoll.

const (
	// maxUnsent bounds what waits in a socket for the peer's window. Bytes in flight do not count
	// towards it, so it does not slow a long fat path. With less than one whole read, many fast flows cost a fifth more CPU.
	maxUnsent = maxRead

	// A sender within nearRTT gets a fixed receive buffer, which is enough for 2 Gbit/s at that
	// distance. The kernel would grow it to megabytes, and fill them when the other side stops reading.
	// A far sender's buffer is left to the kernel, which fits it to the path.
	nearRTT = time.Millisecond
	// The kernel caps this at net.core.rmem_max, and then doubles it. With maxUnsent and one more packet, a
	// stalled flow's sockets hold 832 KiB.
	nearReceiveBuffer = maxRead
)

// limitUnsent takes zero for the host's default, which is normally no limit.
func limitUnsent(fd, most int) {
	_ = unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_NOTSENT_LOWAT, most)
}

func sendBuffer(fd int) int {
	size, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF)
	return size
}

// isNear is also true of a unix socket.
func isNear(fd int) bool { return time.Duration(tcpInfo(fd).Min_rtt)*time.Microsecond < nearRTT }

func setReceiveBuffer(fd, size int) {
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, size)
	// A fixed buffer also stops the window's clamp from growing.
	_ = unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_WINDOW_CLAMP, 2*size)
}

// releaseReceiveBuffer grows the buffer as far as net.core.rmem_max allows, and from Linux 5.14 on
// lets the kernel size it again. By itself the kernel would wait for a rate that the small buffer prevents.
func releaseReceiveBuffer(fd int) {
	setReceiveBuffer(fd, 2<<20)
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK, 0)
}

func setLowWater(fd, bytes int) { _ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, bytes) }

// limitBackoff bounds the time between retransmissions and between window probes, from Linux 6.15 on.
func limitBackoff(fd int, most time.Duration) {
	_ = unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_RTO_MAX_MS, int(most.Milliseconds()))
}

// SetLingerZero makes closing fd reset its peer and drop what is unsent, even when this process is killed.
func SetLingerZero(fd int) { setLinger(fd, unix.Linger{Onoff: 1}) }

// ClearLinger undoes SO_LINGER 0 on fd, so that closing it sends what is queued and then a FIN.
func ClearLinger(fd int) { setLinger(fd, unix.Linger{}) }

// setLinger runs four times for each connection, so it bypasses the scheduler.
func setLinger(fd int, linger unix.Linger) {
	_, _, _ = unix.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_LINGER, uintptr(unsafe.Pointer(&linger)), unix.SizeofLinger, 0)
}

// unsent is how many bytes have never been sent. A reset leaves the number as it was. It is zero
// for a unix socket, which queues at the reader.
func unsent(fd int) int { return queueLen(fd, unix.SIOCOUTQNSD) }

// unacknowledged includes what is unsent, and a FIN.
func unacknowledged(fd int) int { return queueLen(fd, unix.SIOCOUTQ) }

func queueLen(fd int, request uintptr) int {
	var n int32
	_, _, _ = unix.RawSyscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(&n)))
	return int(n)
}

// tcpInfo is all zeros for a unix socket. Unlike unix.GetsockoptTCPInfo, it does not allocate.
func tcpInfo(fd int) (info unix.TCPInfo) {
	size := uint32(unsafe.Sizeof(info))
	_, _, _ = unix.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_TCP, unix.TCP_INFO, uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	return info
}
