package network

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/testbed"
)

// A backendRig is an edge with a backend and a neighbour on its bridge. Port 5000 leads to the backend in TCP and UDP.
type backendRig struct {
	*testbed.Bed
	bridge             *lab.Bridge
	backend, neighbour *lab.Host
	udpPeers           *fake.Record[string]
}

func newBackendRig(t *testing.T, pool string) *backendRig {
	t.Parallel()
	lab.Need(t, "nft")
	f := &backendRig{Bed: testbed.New(t), backend: lab.NewHost(t), neighbour: lab.NewHost(t)}
	f.bridge = f.Edge.Bridge("10.0.2.0/24", "fd00:2::/64")
	at := f.bridge.Join(f.backend)
	f.bridge.Join(f.neighbour)
	f.backend.DefaultRoute(f.bridge.End)
	fake.NewBanner(t, f.backend.Listen(":9000"))
	f.udpPeers = fake.NewUDPEcho(t, f.backend.ListenUDP(":9000"))
	f.Run(testbed.Listener(5000, "tcp", "p") + testbed.Listener(5000, "udp", "p") +
		testbed.Pool("p", "fail_timeout = \"1h\"\n"+pool, lab.Addr(at.IP4, 9000), lab.Addr(at.IP6, 9000)))
	return f
}

func (f *backendRig) wantNoBackendFailure() {
	f.T.Helper()
	if n := f.Metric("mmgate_backend_failures_total"); n != 0 || strings.Contains(f.Log(), "backend is down") {
		f.T.Errorf("%v failures were held against the backend", n)
	}
}

func hostOf(addr string) string { return netip.MustParseAddrPort(addr).Addr().Unmap().String() }

func TestALocalClientIsServedFromTheGatewaysAddress(t *testing.T) {
	f := newBackendRig(t, "")
	for _, c := range []struct {
		from     *lab.Host
		to, want string
	}{
		{f.Edge, "127.0.0.1", f.bridge.IP4},
		{f.Edge, "::1", f.bridge.IP6},
		{f.Edge, lab.Edge4, f.bridge.IP4},
		{f.neighbour, f.bridge.IP4, f.bridge.IP4},
		{f.neighbour, f.bridge.IP6, f.bridge.IP6},
		{f.backend, f.bridge.IP4, f.bridge.IP4},
		{f.Client, lab.Edge4, lab.Client4},
		{f.Client, lab.Edge6, lab.Client6},
	} {
		to := lab.Addr(c.to, 5000)
		overTCP := hostOf(fake.ReadBanner(t, c.from.Dial(to)))
		lab.Check(t, fake.RoundTrip(c.from.DialUDP(to), []byte("ping")))
		if overUDP := hostOf(f.udpPeers.Last(t)); overTCP != c.want || overUDP != c.want {
			t.Errorf("through %s the backend sees %s in TCP and %s in UDP, want %s", to, overTCP, overUDP, c.want)
		}
	}
	f.wantNoBackendFailure()
	f.WaitMetric(12, "mmgate_own_address_total")
}

func TestAClientThatTheBackendHasBannedTakesNothingOut(t *testing.T) {
	for _, c := range []struct{ network, verdict string }{{"tcp", "reject"}, {"tcp", "drop"}, {"udp", "reject"}} {
		t.Run(c.network+" "+c.verdict, func(t *testing.T) {
			f := newBackendRig(t, `connect_timeout = "1s"`)
			f.backend.Sh(fmt.Sprintf(`nft 'table inet ban { chain in { type filter hook input priority 0; ip6 saddr %s %s; }; }'`, lab.Client6, c.verdict))
			conn, err := f.Client.TryDial(c.network, "", lab.Addr(lab.Edge6, 5000))
			if err == nil { // the gateway's reset can come before connect returns
				defer conn.Close()
				fmt.Fprint(conn, "hello")
			}
			f.WaitLog("fails a client's address but not the gateway's")
			f.wantNoBackendFailure()
		})
	}
}

func TestABackendThatAnswersNoClientIsTakenOut(t *testing.T) {
	f := newBackendRig(t, `connect_timeout = "1s"`)
	f.backend.Sh("ip -6 route del default")
	f.Client.Own("2001:db8:77::/64")
	var clients []net.Conn
	for i := range 3 {
		clients = append(clients, f.Client.DialFrom(fmt.Sprint("2001:db8:77::", i+1), lab.Addr(lab.Edge6, 5000)))
	}
	for _, conn := range clients {
		testbed.WantEnd(t, conn)
	}
	f.WaitLog("route its replies through this host")
	f.WaitMetric(0, "mmgate_backend_up", `backend="[fd00:2::2]:9000"`)
}

func TestOurOwnLackOfPortsTakesNothingOut(t *testing.T) {
	f := newBackendRig(t, `source = "gateway"`)
	f.Edge.Sysctl("net.ipv4.ip_local_port_range", "40000 40001")
	lab.Eventually(t, "the ports to run out", func() bool {
		conn, err := f.Client.TryDial("tcp", "", lab.Addr(lab.Edge4, 5000))
		if err == nil {
			t.Cleanup(func() { conn.Close() })
			_, err = conn.Read(make([]byte, 1))
		}
		return err != nil
	})
	f.WaitRefused(1, "no_backend")
	f.wantNoBackendFailure()
}
