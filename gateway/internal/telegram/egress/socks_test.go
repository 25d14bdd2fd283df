package egress

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/telegram"
)

// socksServer takes the user "me" with the password "p@ss". It dials nothing: for
// port 443 it reports success and sends the address that it was asked for right
// behind that, for port 1 it stays silent, and it refuses any other.
func socksServer(t *testing.T) string {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ln.Close() })
	go func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			go serveSOCKS(conn)
		}
	}()
	return ln.Addr().String()
}

func serveSOCKS(conn net.Conn) {
	defer conn.Close()
	say := func(s string) { _, _ = io.WriteString(conn, s) }
	take := func(n byte) []byte {
		b := make([]byte, n)
		_, _ = io.ReadFull(conn, b)
		return b
	}
	take(take(2)[1])
	say("\x05\x02")
	if user := string(take(take(2)[1])); user+":"+string(take(take(1)[0])) != "me:p@ss" {
		say("\x01\x01")
		return
	}
	say("\x01\x00")
	ip, _ := netip.AddrFromSlice(take(4 * take(4)[3])) // address type 1 has 4 bytes, and type 4 has 16
	switch port := binary.BigEndian.Uint16(take(2)); port {
	case 443:
		say("\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00" + ip.String())
	case 1:
		take(1)
	default:
		say("\x05\x05\x00\x01\x00\x00\x00\x00\x00\x00")
	}
}

func dialSOCKS(ctx context.Context, t *testing.T, login string, dc ...string) (int, netip.AddrPort, error) {
	s, err := ParseSOCKS5("socks5://" + login + "@" + socksServer(t))
	if err != nil {
		t.Fatal(err)
	}
	var addrs []netip.AddrPort
	for _, text := range dc {
		addrs = append(addrs, netip.MustParseAddrPort(text))
	}
	conn, winner, err := Way{SOCKS5: s}.Connect(ctx, addrs)
	if err != nil {
		return -1, winner, err
	}
	fd, err := telegram.Detach(conn)
	return fd, winner, err
}

func TestSOCKS5FindsTheAddressThatWorksAndLosesNoByte(t *testing.T) {
	fd, winner, err := dialSOCKS(t.Context(), t, "me:p%40ss", "192.0.2.1:1", "192.0.2.2:80", "[2001:db8::2]:443")
	if err != nil {
		t.Fatal(err)
	}
	if flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0); flags&unix.O_NONBLOCK == 0 {
		t.Error("the descriptor blocks")
	}
	conn := os.NewFile(uintptr(fd), "socks")
	defer conn.Close()
	if got, err := io.ReadAll(conn); string(got) != "2001:db8::2" {
		t.Errorf("read %q, %v", got, err)
	}
	if !winner.Addr().Is6() {
		t.Errorf("the winner is %v", winner)
	}
}

func TestSOCKS5FailuresNameTheWayAndHideThePassword(t *testing.T) {
	soon, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	for _, c := range []struct {
		ctx             context.Context
		login, dc, want string
	}{
		{soon, "me:p%40ss", "192.0.2.1:1", ""},
		{t.Context(), "me:p%40ss", "192.0.2.1:80", "connection refused"},
		{t.Context(), "me:p%40ssword", "192.0.2.1:443", "authentication failed"},
	} {
		_, _, err := dialSOCKS(c.ctx, t, c.login, c.dc)
		if err == nil {
			t.Fatalf("%s reached %s", c.login, c.dc)
		}
		if text := err.Error(); !strings.Contains(text, c.want) || !strings.Contains(text, "socks5 127.0.0.1:") ||
			strings.Contains(text, "p@ss") || strings.Contains(text, "p%40ss") {
			t.Errorf("%s to %s: %v", c.login, c.dc, err)
		}
	}
}

func TestABadSOCKS5URLIsNotRepeated(t *testing.T) {
	for _, raw := range []string{"http://u:hunter2@host", "socks5://u:hunter2%zz@host", "socks5://u:hunter2@"} {
		if _, err := ParseSOCKS5(raw); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", raw, err)
		}
	}
}
