package relay

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Every descriptor here is non-blocking, so these calls bypass the scheduler's bookkeeping and
// never see EINTR. They return an Errno because putting one in an error can allocate.

// Recv reads from a socket. Zero bytes and no error is the end of the stream, so b must not be empty.
func Recv(fd int, b []byte) (int, unix.Errno) {
	return count(unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b)), 0, 0, 0))
}

// Send writes as much of b as the socket takes. EAGAIN means none: it is full, or still connecting.
func Send(fd int, b []byte) (int, unix.Errno) {
	return count(unix.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b)), unix.MSG_NOSIGNAL, 0, 0))
}

// readv uses recvmsg, which spares the file layer's checks.
func readv(fd int, parts []unix.Iovec) (int, unix.Errno) {
	msg := unix.Msghdr{Iov: &parts[0]}
	msg.SetIovlen(len(parts))
	return count(unix.RawSyscall(unix.SYS_RECVMSG, uintptr(fd), uintptr(unsafe.Pointer(&msg)), 0))
}

func write(fd int, b []byte) bool {
	n, _ := count(unix.RawSyscall(unix.SYS_WRITE, uintptr(fd), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b))))
	return n == len(b)
}

func splice(from, to, n int) (int, unix.Errno) {
	return count(unix.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(n), unix.SPLICE_F_MOVE|unix.SPLICE_F_NONBLOCK))
}

func count(n, _ uintptr, errno unix.Errno) (int, unix.Errno) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}

// isFull reports that fd is not writable, in which case the kernel sends an edge when it is.
func isFull(fd int) bool {
	p := unix.PollFd{Fd: int32(fd), Events: unix.POLLOUT}
	var noWait unix.Timespec
	ready, _, errno := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&p)), 1, uintptr(unsafe.Pointer(&noWait)), 0, 0, 0)
	return errno == 0 && ready == 0
}

// sendFIN ignores failure: a dead socket also reports itself through epoll.
func sendFIN(fd int) { _, _, _ = unix.RawSyscall(unix.SYS_SHUTDOWN, uintptr(fd), unix.SHUT_WR, 0) }

func closeFD(fd int) { _, _, _ = unix.RawSyscall(unix.SYS_CLOSE, uintptr(fd), 0, 0) }

func epollAdd(epoll, fd int, events uint32, serial int32) unix.Errno {
	return epollControl(epoll, unix.EPOLL_CTL_ADD, fd, events, serial)
}

// epollModify cannot fail for a watched descriptor. Whichever of events hold now are reported again.
func epollModify(epoll, fd int, events uint32, serial int32) {
	_ = epollControl(epoll, unix.EPOLL_CTL_MOD, fd, events, serial)
}

func epollControl(epoll int, op uintptr, fd int, events uint32, serial int32) unix.Errno {
	e := unix.EpollEvent{Events: events, Fd: int32(fd), Pad: serial}
	_, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_CTL, uintptr(epoll), op, uintptr(fd), uintptr(unsafe.Pointer(&e)), 0, 0)
	return errno
}

// epollWait is the one call that sleeps. An interrupted wait is an empty one.
func epollWait(epoll int, events []unix.EpollEvent, millis int) int {
	n, _ := count(unix.Syscall6(unix.SYS_EPOLL_PWAIT, uintptr(epoll), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), uintptr(millis), 0, 0))
	return n
}

func epollWaitRaw(epoll int, events []unix.EpollEvent, millis int) int {
	n, _ := count(unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(epoll), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), uintptr(millis), 0, 0))
	return n
}
