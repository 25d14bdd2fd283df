package netsetup

import (
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func dialAs(client, backend string) net.Conn {
	dialer := net.Dialer{
		LocalAddr: net.UDPAddrFromAddrPort(netip.MustParseAddrPort(client)),
		Control: func(_, _ string, c syscall.RawConn) error {
			return c.Control(func(fd uintptr) {
				must(0, unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TRANSPARENT, 1))
				must(0, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MARK, defaultSocketMark))
			})
		},
	}
	return must(dialer.Dial("udp", backend))
}

// The tests in test/routing meet only the table that suits whoever runs them.
func TestWildcardBackendThroughNAT(t *testing.T) {
	inNamespace(t)
	pretendUserNamespace(t, true)
	sh(t, `ip link add out type veth peer name away; ip link set out up; ip link set away up
		ip address add 198.51.100.1/24 dev out; ip address add 2001:db8:1::1/64 dev out nodad`)
	defer sh(t, "ip link del out")
	plan := planFor(udpAt("127.0.0.1:9000"), udpAt("[::1]:9000"))

	for port, install := range map[string]func(){
		"4000": func() { must(plan.Up()) },
		"4001": func() { sh(t, strings.Join(plan.Commands(), "\n")) },
	} {
		install()
		for backend, client := range map[string]string{"127.0.0.1:9000": "198.51.100.2:" + port, "[::1]:9000": "[2001:db8:1::2]:" + port} {
			conn := dialAs(client, backend)
			for _, bound := range []string{":9000", backend, ":9000"} {
				wantRoundTrip(t, conn, bound)
			}
			conn.Close()
		}
		must(plan.Down())
	}
}

func wantRoundTrip(t *testing.T, conn net.Conn, bound string) {
	t.Helper()
	backend, buffer := must(net.ListenPacket("udp", bound)), make([]byte, 16)
	defer backend.Close()
	backend.SetDeadline(time.Now().Add(time.Minute))
	conn.SetDeadline(time.Now().Add(time.Minute))
	must(conn.Write([]byte("ping")))
	_, peer, err := backend.ReadFrom(buffer)
	if err != nil || peer.String() != conn.LocalAddr().String() {
		t.Fatalf("the backend on %s sees %v (%v), want %v", bound, peer, err, conn.LocalAddr())
	}
	must(backend.WriteTo([]byte("pong"), peer))
	if n, err := conn.Read(buffer); err != nil || string(buffer[:n]) != "pong" {
		t.Fatalf("the backend on %s answers %q (%v)", bound, buffer[:n], err)
	}
}
