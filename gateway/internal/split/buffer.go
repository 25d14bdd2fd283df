package split

import "golang.org/x/sys/unix"

const (
	// segmentOverhead is the most that the kernel charges a send buffer for a segment, beyond its bytes.
	segmentOverhead = 1280
	// reserve stays free for the end of a reply, which is sent in one write if the rest of the buffer fills.
	reserve = 20 << 10
	// wantedBuffer holds maxFlight in segments of MinSize. It is twice the default net.core.wmem_max of
	// older kernels, which is the most that they grant.
	wantedBuffer = 416 << 10
)

// makeRoom returns how many segments of size bytes fd's send buffer takes without an acknowledgement.
//
// A new socket's buffer holds only a few dozen, so it is grown. Setting its size would stop the kernel
// from growing it further for the download. That can be undone only from Linux 5.14 on, so on older
// kernels the buffer is left alone.
func makeRoom(fd, size int) int {
	buffer := sendBuffer(fd)
	locks, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK)
	if err == nil && buffer < wantedBuffer {
		// Neither call can fail on a socket that has just answered.
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, wantedBuffer/2) // the kernel doubles it
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK, locks)
		buffer = sendBuffer(fd)
	}
	return (buffer - reserve) / (segmentOverhead + size)
}

func sendBuffer(fd int) int {
	size, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF) // cannot fail on an open socket
	return size
}
