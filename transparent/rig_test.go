package transparent

import (
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const patience = time.Minute

var at = netip.MustParseAddrPort

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// routeReplies sends whatever loopback answers back to this host, as a gateway's routing does.
var routeReplies = sync.OnceValues(func() ([]byte, error) {
	return exec.Command("sh", "-ec", `
		ip route add local 0.0.0.0/0 dev lo table 100
		ip rule add from 127.0.0.1 lookup 100
		ip -6 route add local ::/0 dev lo table 100
		ip -6 rule add from ::1 lookup 100
		ip address add 198.51.100.1/24 dev lo`).CombinedOutput()
})

func inNamespace(t *testing.T) {
	t.Helper()
	if os.Getenv("MMGATE_NETNS") == "" {
		t.Skip("needs a namespace of its own: run make test, or go test -exec $PWD/test/netns.sh")
	}
	if out, err := routeReplies(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

// withoutCapabilities runs fn as an ordinary user's program would run.
func withoutCapabilities(fn func()) {
	runtime.LockOSThread() // capabilities belong to a thread
	defer runtime.UnlockOSThread()
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var had [2]unix.CapUserData
	must(0, unix.Capget(&header, &had[0]))
	none := had
	none[0].Effective, none[1].Effective = 0, 0
	must(0, unix.Capset(&header, &none[0]))
	defer func() { must(0, unix.Capset(&header, &had[0])) }()
	fn()
}

func closeAtEnd(t *testing.T, fds ...int) {
	t.Cleanup(func() {
		for _, fd := range fds {
			closeFD(fd)
		}
	})
}

// backend is a TCP listener that says who connected.
type backend struct {
	*net.TCPListener
	addr netip.AddrPort
}

func newBackend(t *testing.T, addr string) backend {
	ln := must(net.ListenTCP("tcp", net.TCPAddrFromAddrPort(at(addr))))
	t.Cleanup(func() { ln.Close() })
	ln.SetDeadline(time.Now().Add(patience))
	return backend{ln, at(ln.Addr().String())}
}

// peerOf dials the backend with d, and returns the address that it saw.
func (b backend) peerOf(t *testing.T, d Dialer, to netip.AddrPort) (peer netip.AddrPort, moved bool) {
	t.Helper()
	fd, moved, err := d.TCP(to)
	if err != nil {
		t.Fatal(err)
	}
	closeAtEnd(t, fd)
	conn := must(b.Accept())
	t.Cleanup(func() { conn.Close() })
	return at(conn.RemoteAddr().String()), moved
}

func awaitInput(t *testing.T, fds ...int) (ready int) {
	t.Helper()
	polled := make([]unix.PollFd, len(fds))
	for i, fd := range fds {
		polled[i] = unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}
	}
	for start := time.Now(); time.Since(start) < patience; {
		_, _ = unix.Poll(polled, 1000) // a signal may interrupt it
		for _, p := range polled {
			if p.Revents != 0 {
				return int(p.Fd)
			}
		}
	}
	t.Fatal("nothing arrived")
	return -1
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("the error is %v, want one with %q", err, part)
		}
	}
}

func openDescriptors() int { return len(must(os.ReadDir("/proc/self/fd"))) }
