package transparent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// DialContext is TCP for ordinary goroutines: it waits until the connection is
// made, or until ctx ends.
func (d Dialer) DialContext(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	conn, err := d.dialAndWait(ctx, to)
	if err != nil {
		return nil, fmt.Errorf("dial %v: %w", to, err)
	}
	return conn, nil
}

func (d Dialer) dialAndWait(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	fd, _, err := d.TCP(to)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "tcp")
	defer file.Close() // FileConn makes a copy
	raw, err := file.SyscallConn()
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = file.SetWriteDeadline(time.Now()) })
	defer stop()

	var result error
	if err := raw.Write(func(uintptr) bool {
		result = connectResult(fd)
		return !errors.Is(result, unix.ENOTCONN)
	}); err != nil {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		return nil, err
	}
	if result != nil {
		return nil, result
	}
	return net.FileConn(file)
}

// connectResult returns ENOTCONN while the attempt is under way.
func connectResult(fd int) error {
	code, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR)
	if err != nil {
		return err
	}
	if code != 0 {
		return unix.Errno(code)
	}
	_, err = unix.Getpeername(fd)
	return err
}
