package stream

import (
	"net"
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/testbed"
)

// bothProtocols serves the pool "main" on port 443 in TCP and in UDP.
func bothProtocols(pool string) string {
	return testbed.Listener(443, "udp", "main") + tcpConfig("", pool)
}

func hostOf(addr string) string {
	host, _, _ := net.SplitHostPort(addr)
	return host
}

func TestAPoolDialsFromItsAddress(t *testing.T) {
	r := newRig(t)
	far := lab.NewHost(t)
	near, _ := lab.Link(r.Edge, far, "10.0.2.0/24")
	r.Edge.Sh("ip address add 10.0.2.9/24 dev " + near.Dev)
	far.Sh(`nft 'add table ip f; add chain ip f in { type filter hook input priority 0; }; add rule ip f in ip saddr != 10.0.2.9 reject'`)
	fake.NewBanner(t, far.Listen("10.0.2.2:8000"))
	peers := fake.NewUDPEcho(t, far.ListenUDP("10.0.2.2:8000"))
	const pool = "backends = [\"10.0.2.2:8000\"]\nhealth = \"tcp\"\nhealth_interval = \"100ms\"\nhealth_timeout = \"60s\"\n"
	r.Run(bothProtocols(pool + `from = "10.0.2.9"`))
	want(t, "the backend's peer", hostOf(r.visit("")), "10.0.2.9")
	lab.Check(t, fake.RoundTrip(r.Client.DialUDP(front4), []byte("hello")))
	want(t, "its peer in UDP", hostOf(peers.Last(t)), "10.0.2.9")
	lab.WantText(t, r.Try("doctor", "--timeout=30s").Stdout, "it takes connections", "empty datagram")

	r.Configure(bothProtocols(pool + `from = "10.0.2.10"`))
	for _, command := range []string{"check", "reload"} {
		lab.WantText(t, r.Try(command).Stderr, "main", "10.0.2.10: it is not an address of this host")
	}

	r.Edge.Sh("ip address del 10.0.2.9/24 dev " + near.Dev)
	want(t, "a client is served", r.served("", front4), false)
	lab.WantText(t, r.Cmd("backend", "ls"), "10.0.2.9: it is not an address of this host")
	want(t, "failures", r.Metric("mmgate_backend_failures_total"), 0)
}

func TestAPoolDialsThroughItsInterface(t *testing.T) {
	r := newRig(t)
	// Two hosts have one address, and the routes lead to the first.
	usual, tunnel := lab.NewHost(t), lab.NewHost(t)
	lab.Link(r.Edge, usual, "10.0.2.0/24")
	near, _ := lab.Link(r.Edge, tunnel, "10.0.2.0/24")
	r.Edge.Sysctl("net.ipv4.conf.all.rp_filter", "0")
	r.Edge.Sysctl("net.ipv4.conf."+near.Dev+".rp_filter", "0")
	fake.NewBanner(t, tunnel.Listen("10.0.2.2:8000"))
	fake.NewUDPEcho(t, tunnel.ListenUDP("10.0.2.2:8000"))
	r.Configure(bothProtocols("backends = [\"10.0.2.2:8000\"]\ndevice = \"wg0\""))
	lab.WantText(t, r.Try("check").Stderr, "pool.main: cannot dial through wg0: no such device")

	r.Start() // the interface may come later
	refused := func(cause string) {
		t.Helper()
		before := r.Refused("no_backend")
		want(t, "a client is served", r.served("", front4), false)
		send(t, r.Client.DialUDP(front4), "hello")
		r.WaitRefused(int(before)+2, "no_backend")
		lab.WantText(t, r.Cmd("backend", "ls"), cause)
		want(t, "failures", r.Metric("mmgate_backend_failures_total"), 0)
	}
	refused("no such device")
	r.Edge.Sh("ip link set " + near.Dev + " down; ip link set " + near.Dev + " name wg0")
	refused("bring the interface up")
	r.Edge.Sh("ip link set wg0 up")
	lab.Eventually(t, "a client to be served", func() bool { return r.served("", front4) })
	lab.Check(t, fake.RoundTrip(r.Client.DialUDP(front4), []byte("hello")))
}

func TestMaxTriesEndsTheSearch(t *testing.T) {
	r := newRig(t)
	r.named("b", "127.0.0.1:8002")
	r.start("", twoInTurn+"max_tries = 1\nsource = \"gateway\"\nfail_timeout = \"1h\"")
	want(t, "the first client is served", r.served("", front4), false)
	want(t, "later backends", r.visits(3), "bbb")
}

func TestAClientCountsOnceHoweverManyFallbacksItPasses(t *testing.T) {
	r := newRig(t)
	r.named("c", "127.0.0.1:8003")
	peers := fake.NewUDPEcho(t, r.Edge.ListenUDP("127.0.0.1:8003"))
	const settings = "source = \"gateway\"\nfail_timeout = \"1h\"\n"
	r.Run(bothProtocols(settings+"backends = [\"127.0.0.1:8001\"]\nfallback = \"b\"") +
		testbed.Pool("b", settings+`fallback = "c"`, "127.0.0.1:8002") + testbed.Pool("c", settings, "127.0.0.1:8003"))
	flow := r.Client.DialUDP(front4)
	lab.Eventually(t, "the flow to reach the last pool", func() bool {
		send(t, flow, "hello")
		return peers.Len() > 0
	})
	want(t, "fallbacks after a flow", r.Metric("mmgate_fallbacks_total"), 1)
	want(t, "backend", r.visit(""), "c")
	want(t, "fallbacks after a connection", r.Metric("mmgate_fallbacks_total"), 2)
}

func TestAUDPProbeFindsTheWrongServiceAndSaysSo(t *testing.T) {
	r := newRig(t)
	fake.NewUDPEcho(t, r.Edge.ListenUDP("127.0.0.1:8001"))
	config := func(expect string) string {
		return testbed.Listener(443, "udp", "main") + testbed.Pool("main", `source = "gateway"
			health = "udp"
			health_interval = "100ms"
			health_timeout = "500ms"
			health_rise = 2
			health_send_hex = "00 ff 70 69 6e 67"
			health_expect = "`+expect+`"`, "127.0.0.1:8001", "127.0.0.1:8002")
	}
	r.Run(config("pong"))
	lab.Eventually(t, "both reasons", func() bool {
		list := r.Cmd("backend", "ls")
		return strings.Contains(list, `expected "pong", got "\x00\xffping"`) && strings.Contains(list, "connection refused")
	})
	r.Configure(config("ping"))
	r.Cmd("reload")
	r.waitBackend(1, "up", "127.0.0.1:8001")
	r.waitBackend(0, "up", "127.0.0.1:8002")
}
