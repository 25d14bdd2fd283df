package relay

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Events says what became possible on a descriptor. It is zero in a call that Again asked for.
//
// An edge comes only once, so a handler ORs a socket's events together, and passes each read's
// result to AfterRead.
type Events uint16

// Readable reports bytes, an end or an error. HUP can arrive with bytes still queued; only read 0 is the end.
func (e Events) Readable() bool { return e&(unix.EPOLLIN|unix.EPOLLPRI) != 0 || e.Ending() }

// Writable reports room to write, or an error that a write would return.
func (e Events) Writable() bool { return e&(unix.EPOLLOUT|unix.EPOLLHUP|unix.EPOLLERR) != 0 }

// Ending reports that the peer sends no more. No further edge comes, so a short read does not mean drained.
func (e Events) Ending() bool { return e&(unix.EPOLLRDHUP|unix.EPOLLHUP|unix.EPOLLERR) != 0 }

// Failed reports a pending socket error, such as a reset or a refused dial.
func (e Events) Failed() bool { return e&unix.EPOLLERR != 0 }

// urgent reports a TCP urgent byte that reading has yet to pass. The kernel leaves that byte out of
// the stream. A read stops short in front of it and the next one skips it, but splice never does.
func (e Events) urgent() bool { return e&unix.EPOLLPRI != 0 }

// AfterRead returns the events that still hold once a read of want bytes from fd has returned n and errno.
// A short read normally means that the socket is empty, which saves the call that would say EAGAIN.
func (e Events) AfterRead(fd, n, want int, errno unix.Errno) Events {
	switch {
	case n == 0 && errno != unix.EAGAIN: // the end of the stream
		return e | unix.EPOLLRDHUP
	case e.urgent(): // at the urgent byte, even EAGAIN may only mean that a signal is pending
		return Poll(fd)
	case n == want, n > 0 && e.Ending():
		return e
	}
	return 0
}

// Poll asks the kernel what there is to read on fd, for a caller that may have missed an edge.
func Poll(fd int) Events {
	p := unix.PollFd{Fd: int32(fd), Events: unix.POLLIN | unix.POLLPRI | unix.POLLRDHUP}
	for {
		var noWait unix.Timespec
		_, _, errno := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&p)), 1, uintptr(unsafe.Pointer(&noWait)), 0, 0, 0)
		switch errno {
		case 0:
			return Events(p.Revents) // poll and epoll use the same bits
		case unix.EINTR:
		default: // the descriptor limit is zero, or memory has run out; a read will tell
			return unix.EPOLLIN
		}
	}
}
