package telegram

import (
	"errors"
	"fmt"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// Socket is a connection that has a descriptor.
type Socket interface {
	net.Conn
	syscall.Conn
}

// Detach takes a socket away from Go's poller. It closes conn, also when it
// fails, and returns a non-blocking descriptor that the caller owns.
func Detach(conn Socket) (fd int, err error) {
	defer conn.Close()
	var raw syscall.RawConn
	if raw, err = conn.SyscallConn(); err != nil {
		return -1, err
	}
	var dupErr error
	err = raw.Control(func(old uintptr) { fd, dupErr = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 0) })
	if err = errors.Join(err, dupErr); err != nil {
		return -1, fmt.Errorf("duplicate a socket: %w", err)
	}
	return fd, nil
}
