package dropin

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
)

// These tests cover what docs/from-go-mmproxy.md lists as different or new.

func TestHeaderInPiecesAndHalfClose(t *testing.T) {
	t.Parallel()
	r := startOurs(t)
	for i, version := range []byte{1, 2} {
		visitor := lab.Addr("203.0.113.7", 4000+i)
		wire := header(version, "tcp", visitor, edge4)
		conn := r.send("", edge4, wire[:14])
		r.want(hostIn(r.ask("", edge4, "PROXY UNKNOWN\r\n")), "four 127.0.0.1") // a pause between the pieces
		_, err := io.WriteString(conn, wire[14:]+"last words\n")
		lab.Check(t, err)
		lab.Check(t, conn.(*net.TCPConn).CloseWrite())
		r.want(r.answer(conn), "four "+visitor)
		r.want(r.answer(conn), "last words")
		r.want(r.answer(conn), closed)
	}
}

func TestBadHeaderEndsOnlyItsConnection(t *testing.T) {
	t.Parallel()
	r := startOurs(t)
	for _, bad := range []string{
		signature + "\x21\x11\x00\x00",
		"PROXY TCP4 203.0.113.7 198.51.100.1 70000 8443\r\n",
		"PROXY " + strings.Repeat("x", 200),
		v1("0.0.0.0:4000", edge4),
		v2("127.0.0.1:4000", edge4),
	} {
		r.want(r.ask("", edge4, bad), closed)
	}
	r.want(r.ask("", edge4, v1(visitor4, edge4)), "four "+visitor4)
}

func TestResetTravelsAsAReset(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	fake.Serve(t, r.Edge.Listen("127.0.0.1:443"), func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 1))
		_ = conn.(*net.TCPConn).SetLinger(0) // without it the test fails
	})
	r.startMMProxy(underItsName(t))
	if _, err := io.ReadAll(r.send("", edge4, v1(visitor4, edge4)+"x")); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("got %v, want a reset", err)
	}
}

func TestSameClientPortTwice(t *testing.T) {
	t.Parallel()
	r := startOurs(t)
	r.want(r.answer(r.send("", edge4, v1(visitor4, edge4))), "four "+visitor4)
	r.want(hostIn(r.ask("", edge4, v1(visitor4, edge4))), "four 203.0.113.7")
}

func TestNginxAsUDPSender(t *testing.T) {
	t.Parallel()
	r := startOurs(t, "-p", "udp")
	peers := fake.NewUDPEcho(t, r.Edge.ListenUDP("127.0.0.1:9004"))
	r.startNginx(r.Client, `server { listen 7001 udp; proxy_protocol on; proxy_pass `+edge4+`; }`)
	conn, err := r.Client.TryDial("udp", visitor4, lab.Client4+":7001")
	lab.Check(t, err)
	defer conn.Close()
	for _, text := range []string{"with a v1 header", "with none"} {
		r.want(r.exchange(conn, text), text)
		r.want(peers.Last(t), visitor4)
	}
}

func TestHeaderSteersOnlyWhereAllowed(t *testing.T) {
	t.Parallel()
	r := startOurs(t, "-dynamic-destination", "-allowed-destinations", "127.0.0.1:9100-9101,[::1]:9100,"+lab.Edge4+":9100")
	r.backend("listed", "127.0.0.1:9100", "127.0.0.1:9101", "[::1]:9100", lab.Edge4+":9100")
	r.backend("private", "127.0.0.1:9102", "127.0.0.2:9100")
	r.want(r.ask("", edge4, v1("203.0.113.1:4001", "127.0.0.1:9100")), "listed 203.0.113.1:4001")
	r.want(r.ask("", edge4, v2("203.0.113.2:4002", "127.0.0.1:9101")), "listed 203.0.113.2:4002")
	r.want(r.ask("", edge4, v2("203.0.113.3:4003", lab.Edge4+":9100")), "listed 203.0.113.3:4003")
	r.want(r.ask("", edge4, v2(visitor6, "[::1]:9100")), "listed "+visitor6)
	for _, unlisted := range []string{"127.0.0.1:9102", "127.0.0.2:9100", "0.0.0.0:9100"} {
		r.want(r.ask("", edge4, v1(visitor4, unlisted)), closed)
	}
	r.want(hostIn(r.ask("", edge4, "PROXY UNKNOWN\r\n")), "four 127.0.0.1")
}

func TestListenTransparentTakesDivertedTraffic(t *testing.T) {
	t.Parallel()
	r := startOurs(t, "-listen-transparent")
	r.Client.Sh("ip route add 192.0.2.0/24 via " + lab.Edge4 + " src " + privateSender)
	// As after a TPROXY rule, the packets arrive although the address is not the host's.
	r.Edge.Sh(`ip rule add to 192.0.2.9 table 100; ip route add local default dev lo table 100`)
	r.want(r.ask("", "192.0.2.9:8443", v1(visitor4, edge4)), "four "+visitor4)
}

func TestRoutingIsLeftAsItWasFound(t *testing.T) {
	t.Parallel()
	const show = "ip rule; ip -6 rule; ip route show table all | grep -v 'table local' | grep table || true"
	r := newRig(t)
	before := r.Edge.Sh(show)
	r.startMMProxy(lab.Binary(t), "-routing", "off")
	r.want(r.Edge.Sh(show), before)
	r.want(fmt.Sprint(r.proxy.Stop()), "0")

	r.startMMProxy(lab.Binary(t), "-routing", "auto")
	if r.Edge.Sh(show) == before {
		t.Error("-routing auto installed nothing")
	}
	r.want(fmt.Sprint(r.proxy.Stop()), "0")
	r.want(r.Edge.Sh(show), before)
}

func TestDefaultTargetsOnAHostWithoutIPv6(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.Edge.Sysctl("net.ipv6.conf.all.disable_ipv6", "1")
	r.backend("four", "127.0.0.1:443")
	r.startMMProxy(underItsName(t))
	r.want(r.ask("", edge4, v1(visitor4, edge4)), "four "+visitor4)
}

func TestSignalsInMMProxyMode(t *testing.T) {
	t.Parallel()
	r := startOurs(t, "-drain-timeout", "1h")
	conn := r.send("", edge4, v1(visitor4, edge4))
	r.want(r.answer(conn), "four "+visitor4)
	r.proxy.Signal(syscall.SIGTERM)
	r.proxy.Await("the port to close", func() bool { return !r.Edge.Listening("tcp", port) })
	lab.Check(t, fake.RoundTrip(conn, []byte("still served")))
	conn.Close()
	r.want(fmt.Sprint(r.proxy.Wait()), "0")
}

func TestExitStatuses(t *testing.T) {
	t.Parallel()
	edge, dir, program := lab.NewHost(t), lab.Dir(t), underItsName(t)
	edge.Listen(":8000")
	for _, c := range []struct {
		flags  string
		status int
		says   string
		same   bool // as go-mmproxy's
	}{
		{"-h", 0, "-allowed-subnets", true},
		{"-frob", 2, "-frob", true},
		{"-mark many", 2, "-mark", true},
		{"-p sctp", 1, "-p: ", true},
		{"-listeners 0", 1, "-listeners: ", true},
		{"-allowed-subnets " + dir + "/missing", 1, "/missing", true},
		{"-allowed-subnets " + lab.WriteFile(t, dir, "bad", "10.0.0.0/8\n10.0.0/8\n"), 1, "/bad:2: ", true},
		{"-allowed-subnets " + lab.WriteFile(t, dir, "empty", ""), 1, "lists no subnet", false},
		{"-allowed-subnets " + dir, 1, "is a directory", false},
		{"-dynamic-destination", 1, "-allowed-destinations", false},
		{"-l :8000", 1, `"msg":"failed to bind listener"`, false},
	} {
		flags := strings.Fields(c.flags)
		got := edge.Run(program, flags...)
		if got.Code != c.status || !strings.Contains(got.Stderr, c.says) {
			t.Errorf("%s: exit %d, want %d and %q:\n%s", c.flags, got.Code, c.status, c.says, got.Output())
		}
		if c.same {
			if got := edge.Run(lab.Need(t, "go-mmproxy"), flags...); got.Code != c.status {
				t.Errorf("%s: go-mmproxy exits %d, not %d", c.flags, got.Code, c.status)
			}
		}
	}
}
