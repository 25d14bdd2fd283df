package transparent

import (
	"errors"
	"net"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func listen(t *testing.T, c ListenConfig, n int) (fds []int, port uint16) {
	t.Helper()
	fds, err := c.Listen(n)
	if err != nil {
		t.Fatal(err)
	}
	closeAtEnd(t, fds...)
	return fds, must(LocalAddr(fds[0])).Port()
}

func TestListenersTakeTheirFamilies(t *testing.T) {
	inNamespace(t)
	for listenAt, takes := range map[netip.AddrPort]map[string]bool{
		{}:              {"127.0.0.1": true, "::1": true},
		at("0.0.0.0:0"): {"127.0.0.1": true, "::1": false},
		at("[::]:0"):    {"127.0.0.1": false, "::1": true},
	} {
		fds, port := listen(t, ListenConfig{Addr: listenAt}, 1)
		for ip, want := range takes {
			conn, err := Dialer{}.DialContext(t.Context(), netip.AddrPortFrom(netip.MustParseAddr(ip), port))
			if (err == nil) != want {
				t.Fatalf("%v dialled at %s: %v", listenAt, ip, err)
			}
			if err != nil {
				continue
			}
			defer conn.Close()
			fd, peer, err := Accept(awaitInput(t, fds...))
			if err != nil || peer.String() != conn.LocalAddr().String() {
				t.Fatalf("accepted %v (%v), want %v", peer, err, conn.LocalAddr())
			}
			closeFD(fd)
		}
		if _, _, err := Accept(fds[0]); !errors.Is(err, unix.EAGAIN) {
			t.Errorf("with nobody waiting: %v", err)
		}
	}
}

func TestClientsSpreadOverTheGroup(t *testing.T) {
	inNamespace(t)
	for _, network := range []string{"tcp", "udp"} {
		fds, port := listen(t, ListenConfig{Addr: at("127.0.0.1:0"), UDP: network == "udp"}, 3)
		for range 100 { // a socket gets none once in 10^17 runs
			conn := must(net.Dial(network, netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), port).String()))
			defer conn.Close()
			must(conn.Write([]byte("x")))
		}
		for _, fd := range fds {
			awaitInput(t, fd)
		}
	}
}

func TestAnotherGroupIsJoinedOnlyOnPurpose(t *testing.T) {
	inNamespace(t)
	for _, udp := range []bool{false, true} {
		c := ListenConfig{UDP: udp}
		_, port := listen(t, c, 2)
		c.Addr = netip.AddrPortFrom(netip.Addr{}, port)
		before := openDescriptors()
		_, err := c.Listen(2)
		wantError(t, err, "address already in use", "ss -lnp")
		if openDescriptors() > before {
			t.Error("a failed Listen left a socket open")
		}
		c.Join = true
		listen(t, c, 2)
	}
}

func TestListenErrorsNameTheCure(t *testing.T) {
	inNamespace(t)
	foreign := ListenConfig{Addr: at("192.0.2.1:4000")}
	_, err := foreign.Listen(1)
	wantError(t, err, "tcp 192.0.2.1:4000", "ip address")

	foreign.Transparent = true
	withoutCapabilities(func() {
		_, err = foreign.Listen(1)
		wantError(t, err, "CAP_NET_ADMIN", "setcap")
		_, err = ListenConfig{Addr: netip.AddrPortFrom(netip.Addr{}, 443), UDP: true}.Listen(1)
		wantError(t, err, "udp :443", "CAP_NET_BIND_SERVICE", "setcap")
	})
	listen(t, foreign, 1)
}

func TestAcceptedSocketsInheritOptions(t *testing.T) {
	inNamespace(t)
	fds, _ := listen(t, ListenConfig{Addr: at("127.0.0.1:0"), KeepAlive: 90 * time.Second}, 1)
	defer must(net.Dial("tcp", must(LocalAddr(fds[0])).String())).Close()
	fd, _, err := Accept(awaitInput(t, fds...))
	if err != nil {
		t.Fatal(err)
	}
	closeAtEnd(t, fd)
	for _, want := range []option{
		{unix.SOL_TCP, unix.TCP_NODELAY, 1},
		{unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1},
		{unix.SOL_TCP, unix.TCP_KEEPIDLE, 90},
		{unix.SOL_TCP, unix.TCP_KEEPINTVL, maxKeepAliveInterval},
	} {
		if got := must(unix.GetsockoptInt(fd, want.level, want.name)); got != want.value {
			t.Errorf("option %d of level %d is %d, want %d", want.name, want.level, got, want.value)
		}
	}
	for _, idle := range []time.Duration{time.Millisecond, 1000 * time.Hour} {
		if err := SetKeepAlive(fd, idle); err != nil {
			t.Errorf("a keep-alive of %v: %v", idle, err)
		}
	}
}
