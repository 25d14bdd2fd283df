// Package sockets tests what TCP itself can do to a connection: urgent bytes, resets, peers that
// vanish or stop reading, and the kernel memory and bills that follow.
package sockets

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

const (
	front       = lab.Edge4 + ":443"
	backendAddr = "10.0.9.2:8000"
)

// relay is a TCP listener whose backend is on a third host.
//
//	Client ── Edge ── backend
type relay struct {
	*testbed.Bed
	backend  *lab.Host
	listener *net.TCPListener
}

func newRelay(t *testing.T, listener string) *relay {
	t.Parallel()
	b, backend := testbed.New(t), lab.NewHost(t)
	lab.Link(b.Edge, backend, "10.0.9.0/24")
	return startRelay(b, backend, listener)
}

func startRelay(b *testbed.Bed, backend *lab.Host, listener string) *relay {
	r := &relay{Bed: b, backend: backend, listener: backend.Listen(backendAddr).(*net.TCPListener)}
	r.Run(testbed.Listener(443, "tcp", "main") + listener + "\n" +
		testbed.Pool("main", "source = \"gateway\"\nhealth = \"off\"\nconnect_timeout = \"1m\"", backendAddr))
	return r
}

// open returns both ends of a new connection, once a byte has crossed it.
func (r *relay) open() (client, backend *net.TCPConn) {
	r.T.Helper()
	client = r.Client.Dial(front)
	r.listener.SetDeadline(time.Now().Add(lab.Patience))
	backend, err := r.listener.AcceptTCP()
	lab.Check(r.T, err)
	r.T.Cleanup(func() { backend.Close() })
	backend.SetDeadline(time.Now().Add(lab.Patience))
	write(r.T, client, []byte{0})
	_, err = io.ReadFull(backend, make([]byte, 1))
	lab.Check(r.T, err)
	return client, backend
}

// A flow is one direction of a connection.
type flow struct {
	name     string // as in the metrics
	from, to *net.TCPConn
	receiver *lab.Host
}

// eachWay runs test on an upload and on a download, each with a gateway of its own.
func eachWay(t *testing.T, listener string, test func(*testing.T, *relay, flow)) {
	t.Parallel()
	t.Run("up", func(t *testing.T) {
		r := newRelay(t, listener)
		client, backend := r.open()
		test(t, r, flow{"up", client, backend, r.backend})
	})
	t.Run("down", func(t *testing.T) {
		r := newRelay(t, listener)
		client, backend := r.open()
		test(t, r, flow{"down", backend, client, r.Client})
	})
}

func write(t testing.TB, conn net.Conn, b []byte) {
	t.Helper()
	_, err := conn.Write(b)
	lab.Check(t, err)
}

// transfer moves n bytes, which lets the reads and the kernel's buffers grow.
func transfer(t *testing.T, f flow, n int) {
	t.Helper()
	go func() {
		for left := n; left > 0; left -= 1 << 20 {
			_, _ = f.from.Write(mt.Pattern(min(left, 1<<20))) // a failure shows at the other end
		}
	}()
	_, err := io.CopyN(io.Discard, f.to, int64(n))
	lab.Check(t, err)
}

// fill writes until nothing more is taken for a while, and returns how much was.
func fill(t *testing.T, conn net.Conn) (sent int64) {
	t.Helper()
	defer conn.SetWriteDeadline(time.Now().Add(lab.Patience))
	for {
		conn.SetWriteDeadline(time.Now().Add(300 * time.Millisecond))
		n, err := conn.Write(mt.Pattern(1 << 20))
		sent += int64(n)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			lab.Check(t, err)
		} else if n == 0 {
			return sent
		}
	}
}

func reset(t *testing.T, conn *net.TCPConn) {
	t.Helper()
	lab.Check(t, conn.SetLinger(0))
	lab.Check(t, conn.Close())
}

// wantReset reads to the end, which must not be a clean one.
func wantReset(t *testing.T, conn net.Conn) {
	t.Helper()
	if n, err := io.Copy(io.Discard, conn); !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("after %d bytes the stream ended with error %v, want a reset", n, err)
	}
}

// whilePaused runs f with the gateway stopped, so that it then finds all that f sent at once.
func whilePaused(b *testbed.Bed, f func()) {
	b.Signal(syscall.SIGSTOP)
	defer b.Signal(syscall.SIGCONT)
	lab.Eventually(b.T, "the gateway stops", func() bool {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", b.Pid())) // unreadable is not stopped
		return strings.Contains(string(status), "T (stopped)")
	})
	f()
}

// control runs a system call on conn's socket.
func control(conn net.Conn, call func(fd int) error) (err error) {
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return err
	}
	failure := raw.Write(func(fd uintptr) bool {
		err = call(int(fd))
		return !errors.Is(err, syscall.EAGAIN)
	})
	return errors.Join(failure, err)
}
