package transparent

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestBackendSeesTheClient(t *testing.T) {
	inNamespace(t)
	for _, c := range []struct{ name, client, listen, dial, want string }{
		{"IPv4", "192.0.2.7:4000", "127.0.0.1:0", "127.0.0.1", "192.0.2.7:4000"},
		{"IPv6", "[2001:db8::7]:4000", "[::1]:0", "::1", "[2001:db8::7]:4000"},
		{"mapped client", "[::ffff:192.0.2.7]:4001", "127.0.0.1:0", "127.0.0.1", "192.0.2.7:4001"},
		{"mapped backend", "192.0.2.7:4002", "127.0.0.1:0", "::ffff:127.0.0.1", "192.0.2.7:4002"},
		{"IPv4 client of an IPv6 backend", "192.0.2.7:4003", "[::1]:0", "::1", "[64:ff9b::c000:207]:4003"},
		{"0.0.0.0 is loopback", "192.0.2.7:4004", "127.0.0.1:0", "0.0.0.0", "192.0.2.7:4004"},
		{":: is loopback", "[2001:db8::7]:4005", "[::1]:0", "::", "[2001:db8::7]:4005"},
		{"ends as a broadcast address does", "192.0.2.255:4006", "127.0.0.1:0", "127.0.0.1", "192.0.2.255:4006"},
	} {
		t.Run(c.name, func(t *testing.T) {
			b := newBackend(t, c.listen)
			peer, moved := b.peerOf(t, Dialer{From: at(c.client)}, netip.AddrPortFrom(netip.MustParseAddr(c.dial), b.addr.Port()))
			if peer != at(c.want) || moved {
				t.Errorf("the backend sees %v (moved: %v), want %s", peer, moved, c.want)
			}
		})
	}
}

func TestTakenPortKeepsTheAddress(t *testing.T) {
	inNamespace(t)
	b, other := newBackend(t, "127.0.0.1:0"), newBackend(t, "127.0.0.1:0")
	wildcard := newBackend(t, "0.0.0.0:0")
	client := at("192.0.2.8:4000")
	b.peerOf(t, Dialer{From: client}, b.addr)

	for name, from := range map[string]netip.AddrPort{
		"by the same client": client,
		"by a listener":      netip.AddrPortFrom(client.Addr(), wildcard.addr.Port()),
	} {
		if peer, moved := b.peerOf(t, Dialer{From: from}, b.addr); !moved || peer.Addr() != from.Addr() || peer == from {
			t.Errorf("%s: the backend sees %v (moved: %v), want another port of %v", name, peer, moved, from)
		}
	}
	if peer, moved := other.peerOf(t, Dialer{From: client}, other.addr); moved || peer != client {
		t.Errorf("another backend sees %v (moved: %v), want %v", peer, moved, client)
	}
}

func TestImpossibleSources(t *testing.T) {
	inNamespace(t)
	before := openDescriptors()
	for _, c := range []struct {
		client, backend string
		want            error
	}{
		{"0.0.0.0:4000", "127.0.0.1:9", ErrSource},
		{"[::]:4000", "[::1]:9", ErrSource},
		{"224.0.0.1:4000", "127.0.0.1:9", ErrSource},
		{"[ff02::1]:4000", "[::1]:9", ErrSource},
		{"255.255.255.255:4000", "127.0.0.1:9", ErrSource},
		{"198.51.100.255:4000", "127.0.0.1:9", ErrSource}, // the broadcast address of one of our subnets
		{"[fe80::1]:4000", "[::1]:9", ErrSource},
		{"127.0.0.1:9", "127.0.0.1:9", ErrSource},
		{"[2001:db8::7]:4000", "127.0.0.1:9", ErrFamily},
	} {
		d := Dialer{From: at(c.client)}
		for network, dial := range map[string]func(netip.AddrPort) (int, bool, error){"tcp": d.TCP, "udp": d.UDP} {
			if _, _, err := dial(at(c.backend)); !errors.Is(err, c.want) {
				t.Errorf("%s from %s: %v, want %v", network, c.client, err, c.want)
			}
		}
	}
	if after := openDescriptors(); after > before {
		t.Errorf("%d descriptors leaked", after-before)
	}
}

func TestUDPRepliesGoToTheNewestSocket(t *testing.T) {
	inNamespace(t)
	for client, listen := range map[string]string{"192.0.2.9:4000": "127.0.0.1:0", "[2001:db8::9]:4000": "[::1]:0"} {
		server := must(net.ListenUDP("udp", net.UDPAddrFromAddrPort(at(listen))))
		defer server.Close()
		server.SetDeadline(time.Now().Add(patience))
		var fds []int
		for range 2 {
			fd, moved, err := Dialer{From: at(client), Mark: 7}.UDP(at(server.LocalAddr().String()))
			if err != nil || moved {
				t.Fatalf("dial from %s: %v (moved: %v)", client, err, moved)
			}
			closeAtEnd(t, fd)
			fds = append(fds, fd)
		}
		if mark := must(unix.GetsockoptInt(fds[0], unix.SOL_SOCKET, unix.SO_MARK)); mark != 7 {
			t.Errorf("the mark is %d, want 7", mark)
		}
		must(unix.Write(fds[0], []byte("ping")))
		_, peer, err := server.ReadFromUDPAddrPort(make([]byte, 4))
		if err != nil || peer != at(client) {
			t.Fatalf("the backend sees %v (%v), want %s", peer, err, client)
		}
		must(server.WriteToUDPAddrPort([]byte("pong"), peer))
		if awaitInput(t, fds...) != fds[1] {
			t.Error("the older socket got the reply")
		}
	}
}

func TestMissingCapabilityNamesTheCure(t *testing.T) {
	inNamespace(t)
	b := newBackend(t, "127.0.0.1:0")
	if err := Check(); err != nil {
		t.Fatal(err)
	}
	withoutCapabilities(func() {
		wantError(t, Check(), "CAP_NET_ADMIN", "setcap")
		for _, d := range []Dialer{{From: at("192.0.2.7:4000")}, {Mark: 7}} {
			_, _, err := d.TCP(b.addr)
			wantError(t, err, "CAP_NET_ADMIN", "setcap")
		}
		if peer, _ := b.peerOf(t, Dialer{}, b.addr); !peer.Addr().IsLoopback() {
			t.Errorf("a plain dial came from %v", peer)
		}
		if peer, _ := b.peerOf(t, Dialer{From: at("127.0.0.1:4000")}, b.addr); peer != at("127.0.0.1:4000") {
			t.Errorf("a dial from our own address came from %v", peer)
		}
	})
}

func TestDialContext(t *testing.T) {
	inNamespace(t)
	b, d := newBackend(t, "127.0.0.1:0"), Dialer{From: at("192.0.2.10:0")}
	conn := must(d.DialContext(t.Context(), b.addr))
	defer conn.Close()
	accepted := must(b.Accept())
	defer accepted.Close()
	if peer := at(accepted.RemoteAddr().String()); peer.Addr() != d.From.Addr() {
		t.Errorf("the backend sees %v", peer)
	}

	if _, err := d.DialContext(t.Context(), at("127.0.0.1:9")); !errors.Is(err, unix.ECONNREFUSED) {
		t.Errorf("a closed port: %v", err)
	}

	// No rule brings this backend's replies back, so the dial hangs.
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := d.DialContext(ctx, newBackend(t, "127.0.0.2:0").addr); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a silent backend: %v", err)
	}
}

func TestDialUnix(t *testing.T) {
	inNamespace(t)
	t.Chdir(t.TempDir()) // keeps the path short
	for _, path := range []string{"backend.sock", "@backend"} {
		ln := must(net.Listen("unix", path))
		defer ln.Close()
		closeAtEnd(t, must(DialUnix(path)))
		must(ln.Accept()).Close()
	}
	for path, want := range map[string]error{filepath.Join("no", "such"): unix.ENOENT, strings.Repeat("x", 108): unix.ENAMETOOLONG} {
		if _, err := DialUnix(path); !errors.Is(err, want) {
			t.Errorf("%.20s: %v, want %v", path, err, want)
		}
	}
}

func TestDialAndAcceptAllocateNothing(t *testing.T) {
	inNamespace(t)
	listener := must(ListenConfig{Addr: at("127.0.0.1:0")}.Listen(1))[0]
	closeAtEnd(t, listener)
	to, port := must(LocalAddr(listener)), uint16(5000)
	client := netip.MustParseAddr("192.0.2.11")
	allocs := testing.AllocsPerRun(50, func() {
		port++
		out, _, err := Dialer{From: netip.AddrPortFrom(client, port), Mark: 7}.TCP(to)
		if err != nil {
			t.Fatal(err)
		}
		defer closeFD(out)
		for start := time.Now(); time.Since(start) < patience; {
			if in, _, err := Accept(listener); err == nil {
				closeFD(in)
				return
			}
		}
		t.Fatal("nothing to accept")
	})
	if allocs != 0 {
		t.Errorf("a dial and an accept allocate %v times", allocs)
	}
}
