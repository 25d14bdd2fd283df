package lab

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// A Host is a network namespace. All hosts share the file system.
type Host struct {
	t  testing.TB
	ns netns.NsHandle
	nl *netlink.Handle
}

// NewHost makes a host that has only loopback.
func NewHost(t testing.TB) *Host {
	t.Helper()
	if os.Getenv("MMGATE_NETNS") == "" {
		Missing(t, "the test namespace", "run make test, or go test -exec $PWD/test/netns.sh")
	}
	h := &Host{t: t}
	Check(t, onBorrowedThread(func(func()) (err error) {
		if h.ns, err = netns.New(); err != nil {
			return fmt.Errorf("make a network namespace: %w", err)
		}
		h.nl, err = netlink.NewHandle(unix.NETLINK_ROUTE)
		return err
	}))
	t.Cleanup(func() {
		h.nl.Close()
		h.ns.Close()
	})
	h.Sysctl("net.ipv6.conf.default.accept_dad", "0") // addresses work at once
	Check(t, h.nl.LinkSetUp(h.link("lo")))
	return h
}

// onBorrowedThread lets fn change its thread's network namespace, until it
// returns or calls giveBack.
func onBorrowedThread(fn func(giveBack func()) error) error {
	runtime.LockOSThread()
	home, err := netns.Get()
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	giveBack := sync.OnceFunc(func() {
		if err := netns.Set(home); err != nil {
			panic(fmt.Sprintf("lab: a thread is stuck in a test's namespace: %v", err))
		}
		home.Close()
		runtime.UnlockOSThread()
	})
	defer giveBack()
	return fn(giveBack)
}

// With returns the same host for use in a subtest: failures go to t, and what
// it makes ends with t.
func (h *Host) With(t testing.TB) *Host {
	return &Host{t: t, ns: h.ns, nl: h.nl}
}

// Do runs fn inside the host. Sockets that fn opens stay there; goroutines that
// it starts are outside.
func (h *Host) Do(fn func() error) error {
	return h.enter(func(func()) error { return fn() })
}

func (h *Host) enter(fn func(leave func()) error) error {
	return onBorrowedThread(func(giveBack func()) error {
		if err := netns.Set(h.ns); err != nil {
			return fmt.Errorf("enter the host: %w", err)
		}
		return fn(giveBack)
	})
}

// Sysctl sets one of the host's net.* settings.
func (h *Host) Sysctl(key, value string) {
	h.t.Helper()
	if !strings.HasPrefix(key, "net.") {
		h.t.Fatalf("%s belongs to the whole machine", key)
	}
	Check(h.t, h.Do(func() error {
		return os.WriteFile("/proc/sys/"+strings.ReplaceAll(key, ".", "/"), []byte(value), 0)
	}))
}

// freebind lets a socket bind to the IPv6 addresses of Own, which are routes
// and not addresses of an interface.
func freebind(_, _ string, c syscall.RawConn) (err error) {
	if cerr := c.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1)
	}); cerr != nil {
		return cerr
	}
	return err
}

// listenConfig turns off MPTCP, which Go would otherwise choose.
func listenConfig() *net.ListenConfig {
	config := &net.ListenConfig{Control: freebind, KeepAlive: -1}
	config.SetMultipathTCP(false)
	return config
}

// Listen opens a TCP listener.
func (h *Host) Listen(addr string) (ln net.Listener) {
	h.t.Helper()
	Check(h.t, h.Do(func() (err error) {
		ln, err = listenConfig().Listen(context.Background(), "tcp", addr)
		return err
	}))
	h.t.Cleanup(func() { ln.Close() })
	return ln
}

// ListenUDP opens an unconnected UDP socket. "0.0.0.0:9" takes IPv4 alone and
// ":9" both families.
func (h *Host) ListenUDP(addr string) *net.UDPConn {
	h.t.Helper()
	network := "udp"
	if strings.HasPrefix(addr, "0.0.0.0:") {
		network = "udp4"
	}
	var conn net.PacketConn
	Check(h.t, h.Do(func() (err error) {
		conn, err = listenConfig().ListenPacket(context.Background(), network, addr)
		return err
	}))
	h.t.Cleanup(func() { conn.Close() })
	return conn.(*net.UDPConn)
}

// Dial opens a TCP connection whose deadline is Patience away.
func (h *Host) Dial(addr string) *net.TCPConn {
	h.t.Helper()
	return h.DialFrom("", addr)
}

// DialFrom is Dial from an "ip" or "ip:port" of this host.
func (h *Host) DialFrom(from, addr string) *net.TCPConn {
	h.t.Helper()
	return h.mustDial("tcp", from, addr).(*net.TCPConn)
}

// DialUDP opens a connected UDP socket whose deadline is Patience away.
func (h *Host) DialUDP(addr string) *net.UDPConn {
	h.t.Helper()
	return h.mustDial("udp", "", addr).(*net.UDPConn)
}

func (h *Host) mustDial(network, from, addr string) net.Conn {
	h.t.Helper()
	conn, err := h.TryDial(network, from, addr)
	Check(h.t, err)
	h.t.Cleanup(func() { conn.Close() })
	return conn
}

// TryDial dials from "", "ip" or "ip:port", and sets a deadline Patience away.
// It never fails the test, so any goroutine may call it. The caller closes the
// connection.
func (h *Host) TryDial(network, from, addr string) (net.Conn, error) {
	conn, err := h.dial(context.Background(), network, from, addr)
	if err == nil {
		conn.SetDeadline(time.Now().Add(Patience))
	}
	return conn, err
}

// DialContext suits HTTP and Redis clients. It sets no deadline.
func (h *Host) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	return h.dial(ctx, network, "", addr)
}

func (h *Host) dial(ctx context.Context, network, from, addr string) (conn net.Conn, err error) {
	// Racing two families would dial from goroutines outside the host.
	dialer := net.Dialer{Timeout: Patience, KeepAlive: -1, FallbackDelay: -1}
	if from != "" {
		if ip, err := netip.ParseAddr(from); err == nil {
			from = netip.AddrPortFrom(ip, 0).String()
		}
		local, err := netip.ParseAddrPort(from)
		if err != nil {
			return nil, fmt.Errorf("dial from %q: %w", from, err)
		}
		dialer.LocalAddr = net.TCPAddrFromAddrPort(local)
		if strings.HasPrefix(network, "udp") {
			dialer.LocalAddr = net.UDPAddrFromAddrPort(local)
		}
	}
	err = h.enter(func(leave func()) (err error) {
		dialer.Control = func(network, address string, c syscall.RawConn) error {
			// A literal address takes only this socket, so waiting for it needs no thread.
			if _, err := netip.ParseAddrPort(addr); err == nil {
				leave()
			}
			if from == "" {
				return nil
			}
			return freebind(network, address, c)
		}
		conn, err = dialer.DialContext(ctx, network, addr)
		return err
	})
	return conn, err
}

// HTTP returns a client that dials from the host.
func (h *Host) HTTP() *http.Client {
	return &http.Client{Timeout: Patience, Transport: &http.Transport{DialContext: h.DialContext, DisableKeepAlives: true}}
}

// WaitPort waits until something listens on a TCP port, without connecting.
func (h *Host) WaitPort(port int) {
	h.t.Helper()
	Eventually(h.t, fmt.Sprintf("a listener on TCP port %d", port), func() bool { return h.Listening("tcp", port) })
}

// WaitUDP waits until something is bound to a UDP port.
func (h *Host) WaitUDP(port int) {
	h.t.Helper()
	Eventually(h.t, fmt.Sprintf("a socket on UDP port %d", port), func() bool { return h.Listening("udp", port) })
}

// Listening reports whether a "tcp" or "udp" port has a socket without a peer.
func (h *Host) Listening(protocol string, port int) (found bool) {
	h.t.Helper()
	Check(h.t, h.Do(func() error {
		for _, table := range []string{protocol, protocol + "6"} {
			text, err := os.ReadFile("/proc/thread-self/net/" + table)
			if err != nil {
				return err
			}
			for line := range strings.Lines(string(text)) {
				f := strings.Fields(line) // slot, local, remote, ...
				found = found || strings.HasSuffix(f[1], fmt.Sprintf(":%04X", port)) && strings.HasSuffix(f[2], ":0000")
			}
		}
		return nil
	}))
	return found
}
