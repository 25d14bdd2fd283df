package network

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/pires/go-proxyproto"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/testbed"
)

const (
	claimed = "203.0.113.7:4000"
	denied  = "192.0.2.66:4000"
)

func header(version byte, client string) string {
	addr := func(text string) net.Addr { return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(text)) }
	b, err := proxyproto.HeaderProxyFromAddrs(version, addr(client), addr("192.0.2.1:53")).Format()
	if err != nil {
		panic(err)
	}
	return string(b)
}

// send opens a connection or a flow to port 5000, and writes text.
func send(t *testing.T, h *lab.Host, network, from, to, text string) net.Conn {
	t.Helper()
	conn, err := h.TryDial(network, from, lab.Addr(to, 5000))
	lab.Check(t, err)
	t.Cleanup(func() { conn.Close() })
	fmt.Fprint(conn, text)
	return conn
}

func TestGoMMProxysFlagsBelieveOnlyNearSenders(t *testing.T) {
	for _, network := range []string{"tcp", "udp"} {
		t.Run(network, func(t *testing.T) {
			t.Parallel()
			client, edge := lab.Pair(t)
			client.Own("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fd00::/8", "172.32.0.1", "100.128.0.1")
			fake.NewEcho(t, edge.Listen("127.0.0.1:9000"))
			fake.NewUDPEcho(t, edge.ListenUDP("127.0.0.1:9000"))
			p := edge.Mmgate("-p", network, "-l", "0.0.0.0:5000", "-4", "127.0.0.1:9000", "-6", "[::1]:9000", "-v", "1")
			p.WaitLog("listening")
			refusals := func() int { return strings.Count(p.Log(), "origin not in allowed subnets") }
			port := 4000
			try := func(h *lab.Host, from, to string) net.Conn {
				port++
				return send(t, h, network, from, to, header(2, lab.Addr("203.0.113.7", port))+"ping")
			}

			for i, pair := range [][2]string{{lab.Client4, lab.Edge4}, {lab.Client6, lab.Edge6}, {"172.32.0.1", lab.Edge4}, {"100.128.0.1", lab.Edge4}} {
				try(client, pair[0], pair[1])
				lab.EventuallyEqual(t, "the refusal of "+pair[0], i+1, refusals)
			}
			if log := p.Log(); strings.Count(log, "-allowed-subnets") != 1 || !strings.Contains(log, `-allowed-subnets","sender":"`+lab.Client4) {
				t.Error("want one line that names the flag and the first sender")
			}
			for from, to := range map[string]string{
				"10.1.2.3": lab.Edge4, "172.31.0.1": lab.Edge4, "192.168.1.1": lab.Edge4, "100.127.0.1": lab.Edge4, "fd00::1": lab.Edge6,
			} {
				lab.Check(t, fake.Expect(try(client, from, to), []byte("ping")))
			}
			for _, own := range []string{"127.0.0.1", "::1", lab.Edge4, lab.Edge6} {
				lab.Check(t, fake.Expect(try(edge, own, own), []byte("ping")))
			}

			const later = "203.0.113.200"
			edge.Sh("ip address add " + later + "/32 dev lo")
			lab.Check(t, fake.Expect(try(edge, later, later), []byte("ping")))
		})
	}
}

func TestAListenerCanRequireTheHeader(t *testing.T) {
	for _, network := range []string{"tcp", "udp"} {
		t.Run(network, func(t *testing.T) {
			t.Parallel()
			b := testbed.New(t)
			b.Client.Own("203.0.113.9")
			fake.NewEcho(t, b.Edge.Listen("[::1]:9000"))
			fake.NewUDPEcho(t, b.Edge.ListenUDP("[::1]:9000"))
			b.Run(testbed.Listener(5000, network, "p") + "require_proxy_protocol = true\nproxy_protocol = [\"" + lab.Client4 + "\"]\n" +
				testbed.Pool("p", "", "[::1]:9000"))
			// Unlike go-mmproxy's targets, a pool also serves a client of the other family.
			lab.Check(t, fake.Expect(send(t, b.Client, network, lab.Client4, lab.Edge4, header(2, claimed)+"ping"), []byte("ping")))
			send(t, b.Client, network, "203.0.113.9", lab.Edge4, "ping")
			send(t, b.Client, network, "203.0.113.9", lab.Edge4, header(2, claimed)+"ping")
			b.WaitRefused(2, "untrusted_sender")
		})
	}
}

func TestEveryUDPHeaderIsHeldAgainstTheLists(t *testing.T) {
	t.Parallel()
	b := testbed.New(t)
	seen := fake.NewUDPEcho(t, b.Edge.ListenUDP("127.0.0.1:9000"))
	config := func(list string) string {
		return testbed.Listener(5000, "udp", "p") + list + "\nproxy_protocol = [\"" + lab.Client4 + "\"]\n" + testbed.Pool("p", "", "127.0.0.1:9000")
	}
	b.Run(config(`allow = ["203.0.113.0/24"]`))
	refused := 0
	wantDenied := func(conn net.Conn, text string) {
		t.Helper()
		fmt.Fprint(conn, text)
		refused++
		b.WaitRefused(refused, "denied")
	}
	open := func(version byte) net.Conn {
		conn := send(t, b.Client, "udp", "", lab.Edge4, header(version, claimed)+"ping")
		lab.Check(t, fake.Expect(conn, []byte("ping")))
		return conn
	}
	for _, versions := range [][2]byte{{1, 2}, {2, 1}, {1, 1}, {2, 2}} {
		wantDenied(open(versions[0]), header(versions[1], denied)+"ping")
	}

	conn := open(2)
	b.Configure(config(`deny = ["203.0.113.7"]`))
	b.Cmd("reload")
	wantDenied(conn, header(2, claimed)+"ping")
	if seen.Len() != 5 {
		t.Errorf("the backend got %d datagrams, want the 5 permitted ones", seen.Len())
	}
}
