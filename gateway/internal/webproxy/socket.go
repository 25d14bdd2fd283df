package webproxy

import (
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/relay"
)

// leftoverTime is how long the page has to fetch what the data path wrote before it closed its end.
const leftoverTime = 10 * time.Second

// socket is our end of a stream's socket pair. The kernel's buffer is the queue of bytes for the
// page: they are read only for a poll that has credit, and until then they hold back their sender.
// Any goroutine may call its methods, and only run and whenWritable wait.
type socket struct {
	file     *os.File
	raw      syscall.RawConn
	stopped  atomic.Bool
	released chan struct{} // closed once the data path has closed its end
}

// newSocket also returns the descriptor of the other end.
func newSocket() (*socket, int, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, -1, os.NewSyscallError("socketpair", err)
	}
	k := &socket{file: os.NewFile(uintptr(fds[0]), "web stream"), released: make(chan struct{})}
	k.raw, _ = k.file.SyscallConn() // fails only for a nil file
	return k, fds[1], nil
}

// run calls notify whenever there may be something to read, until stop. It then aborts the data path's
// end and closes ours, in that order: closing ours would empty the queue, which is not to be billed.
func (k *socket) run(notify, abort func()) {
	_ = k.raw.Read(func(uintptr) bool { // the error is the deadline that stop sets
		notify()
		return false
	})
	k.stopped.Store(true)
	notify()
	select {
	case <-k.released:
	default:
		abort()
		<-k.released
	}
	k.file.Close()
}

// stop ends the stream, and drops what is unread.
func (k *socket) stop() {
	k.stopped.Store(true)
	k.file.SetDeadline(time.Unix(1, 0))
}

// peerClosed follows the data path's close. If it has cut the stream, nothing more is delivered.
func (k *socket) peerClosed(cut bool) {
	close(k.released)
	unread := 0
	if !cut && !k.stopped.Load() {
		_ = k.raw.Control(func(fd uintptr) { unread, _ = unix.IoctlGetInt(int(fd), unix.SIOCINQ) }) // a failure leaves zero
	}
	if unread > 0 {
		time.AfterFunc(leftoverTime, k.stop)
	} else {
		k.stop()
	}
}

// read returns what is there, which may be nothing. At the end of the stream it stops the socket.
func (k *socket) read(b []byte) (n int) {
	var errno unix.Errno
	if !k.stopped.Load() {
		_ = k.raw.Control(func(fd uintptr) { n, errno = relay.Recv(int(fd), b) }) // a closed file reads as the end
	}
	if n == 0 && errno != unix.EAGAIN {
		k.stop()
	}
	return n
}

// write returns how much the socket has taken. Bytes for a peer that has closed count as taken.
func (k *socket) write(b []byte) (n int) {
	errno := unix.EPIPE
	_ = k.raw.Control(func(fd uintptr) { n, errno = relay.Send(int(fd), b) }) // a closed file leaves EPIPE
	if errno != 0 && errno != unix.EAGAIN {
		return len(b)
	}
	return n
}

// whenWritable calls flush each time that there may be room, until it returns true or the socket stops.
func (k *socket) whenWritable(flush func() bool) {
	_ = k.raw.Write(func(uintptr) bool { return flush() }) // the error is the deadline that stop sets
}
