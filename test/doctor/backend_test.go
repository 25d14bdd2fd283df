package doctor

import (
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
)

func TestBackendsThatAreDown(t *testing.T) {
	w := newWorld(t, "")
	socket := filepath.Join(w.Dir, "web.sock")
	w.configure(tcp(backend, "127.0.0.1:9001", "localhost:9002") + fmt.Sprintf(`fallback = "local"
[pool.local]
backends = ["unix:%s", "unix:gone.sock"]
source = "gateway"`, socket))
	fake.NewEcho(t, w.Edge.Listen(backend))
	fake.NewEcho(t, w.Edge.Listen(":9002"))
	ln, err := net.Listen("unix", socket)
	lab.Check(t, err)
	fake.NewEcho(t, ln)
	w.bothWays(func() {
		w.doctor().wantOnly("fail backend", "9001", "refused", "start the backend", "pool.web").want("fail backend", "gone.sock", "start the backend").
			want("ok backend", backend).want("ok backend", "127.0.0.1:9002", "client's address").want("ok backend", "web.sock")
	})
	w.Cmd("backend", "drain", "127.0.0.1:9001")
	w.doctor().want("skip backend", "9001", "mmgate backend resume")
}

func TestTheBackendSeesAForeignAddress(t *testing.T) {
	w := newWorld(t, tcp(backend))
	echo := fake.NewEcho(t, w.Edge.Listen(backend))
	w.doctor().wantOnly("ok backend")
	lab.Eventually(t, "a peer that is not this host", func() bool { return strings.Contains(strings.Join(echo.Peers.All(), " "), "192.0.2.250:") })
}

func TestIPv6ClientsAndIPv4Backends(t *testing.T) {
	newTCPWorld(t, "").doctor().wantOnly("warn backend", "IPv6 clients are refused", "[::1]")
}

func TestUDPBackends(t *testing.T) {
	w := newWorld(t, strings.Replace(tcp(backend, "127.0.0.1:9001"), `"tcp"`, `"udp"`, 1))
	fake.NewUDPEcho(t, w.Edge.ListenUDP(backend))
	w.doctor().wantOnly("fail backend", "9001", "refused", "start the backend").want("ok backend", backend)
}

func TestRoutingThatIsLeftToTheOperator(t *testing.T) {
	w := newTCPWorld(t, "routing = \"off\"\n")
	w.doctor(hasty).want("warn routing", "sport 9000", "mmgate net up").want("fail backend", "not a client's", "mmgate net up")
	w.Edge.Sh("ip rule add from 127.0.0.1/8 iif lo table 123; ip route add local 0.0.0.0/0 dev lo table 123")
	w.bothWays(func() { w.doctor().wantOnly("ok backend", "from a client's address") })
	w.Cmd("net", "up")
	w.doctor().wantOnly("ok routing", "all 2")
}

func TestARuleAheadOfOurs(t *testing.T) {
	w := newTCPWorld(t, "")
	w.Edge.Sh("ip rule add pref 50 lookup 77; ip route add default via " + lab.Client4 + " table 77")
	w.Start()
	w.doctor(hasty).want("fail backend", "priority 50", "table 77", "above 112")
}

// newRemoteWorld has its backend on a third host, whose way back is the edge if routed is set.
func newRemoteWorld(t *testing.T, routed bool) *world {
	w := newWorld(t, tcp("10.0.2.2:9000"))
	far := lab.NewHost(t)
	if near, _ := lab.Link(w.Edge, far, "10.0.2.0/24"); routed {
		far.DefaultRoute(near)
	}
	fake.NewEcho(t, far.Listen(":9000"))
	return w
}

func TestARemoteBackendWithNoWayBack(t *testing.T) {
	newRemoteWorld(t, false).doctor(hasty).want("fail backend", "not a client's", "default route", "proxy-v2")
}

func TestMarksThatAreOverwritten(t *testing.T) {
	w := newRemoteWorld(t, true)
	w.doctor().wantOnly("ok backend", "from a client's address")
	w.nft("table inet vpn { chain pre { type filter hook prerouting priority 0; meta mark set 5; }; }")
	w.doctor(hasty).want("fail backend", "not a client's", "overwrites the marks")
}

func TestAFirewallThatTrustsOnlyLocalhost(t *testing.T) {
	w := newTCPWorld(t, "")
	w.nft("table inet wall { chain in { type filter hook input priority 0; policy drop; ct state established accept; ip saddr 127.0.0.0/8 accept; }; }")
	r := w.doctor(hasty).want("fail backend", "not a client's", "chain in of table inet wall")
	w.follow(r, "backend")
	w.doctor().want("ok backend", "from a client's address")
}
