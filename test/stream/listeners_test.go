package stream

import (
	"fmt"
	"net"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

func listenOn(addr, to, settings string) string {
	return fmt.Sprintf("\n[[listen]]\naddr = %q\nprotocol = \"tcp\"\nto = %q\n%s\n", addr, to, settings)
}

// change puts a config in force by "reload" or "upgrade".
func (r *rig) change(command, config string) {
	r.T.Helper()
	r.Configure(config)
	r.Cmd(command)
	lab.EventuallyEqual(r.T, "the number of processes", 1, func() int { return len(r.Pids()) })
}

// at connects to one of the edge's ports, and returns the backend's first line.
func (r *rig) at(port int) (string, *net.TCPConn) {
	r.T.Helper()
	conn := r.Client.Dial(lab.Addr(lab.Edge4, port))
	return fake.ReadBanner(r.T, conn), conn
}

func TestARangeIsOneListenerThroughAReloadAndAnUpgrade(t *testing.T) {
	r := newRig(t)
	pools := r.namedPools("main", "other")
	config := func(last int) string {
		return "loops = 2" + listenOn(fmt.Sprintf("%s:10000-%d", lab.Edge4, last), "main", `rule = [{ port = 10001, to = "other" }, { port = 10002, sends = "other", to = "other" }]`) + pools
	}
	r.Run(config(10009))
	first, held := r.at(10000)
	second, _ := r.at(10001)
	last, _ := r.at(10009)
	want(t, "pools", first+" "+second+" "+last, "main other main")
	waiting := r.Client.Dial(lab.Edge4 + ":10002")
	r.WaitMetric(4, "mmgate_listener_connections", `listener="`+lab.Edge4+`:10000-10009"`)

	// So many ports are more than an environment variable can list for the successor.
	r.change("reload", config(13999))
	r.change("upgrade", config(13998))
	last, _ = r.at(13998)
	want(t, "pool", last, "main")
	want(t, "a port that left the range is open", r.Edge.Listening("tcp", 13999), false)
	lab.Check(t, fake.RoundTrip(held, []byte("still here")))
	send(t, waiting, "SSH-2.0-client\r\n")
	want(t, "pool of the client that was waiting", fake.ReadBanner(t, waiting), "other")
	r.WaitMetric(5, "mmgate_listener_connections", `listener="`+lab.Edge4+`:10000-13998"`)
}

func TestKeepPortDialsThePortThatTheClientChose(t *testing.T) {
	r := newRig(t)
	fake.NewBanner(t, r.Edge.Listen("127.0.0.1:7001"))
	r.named("last", "127.0.0.1:7003")
	r.Run(listenOn(lab.Edge4+":7000-7003", "main", "") + testbed.Pool("main", "keep_port = true", "127.0.0.1:7000"))
	want(t, "a port with no backend is served", r.served("", lab.Edge4+":7002"), false)
	want(t, "failures held against the backend", r.Metric("mmgate_backend_failures_total"), 0)
	peer, conn := r.at(7001)
	want(t, "the backend's peer", peer, conn.LocalAddr().String())
	name, _ := r.at(7003)
	want(t, "backend", name, "last")
	want(t, "the backend's own port is served", r.served("", lab.Edge4+":7000"), false)
	r.WaitMetric(1, "mmgate_backend_failures_total")
}

func TestOneAddressComesBeforeTheWildcardOnItsPort(t *testing.T) {
	r := newRig(t)
	pools := r.namedPools("any", "one")
	wildcard, specific := listenOn(":443", "any", ""), listenOn(front4, "one", "")
	check := func(outside string) {
		t.Helper()
		want(t, "pool of the address", r.visit(""), outside)
		want(t, "pool of another", fake.ReadBanner(t, r.Edge.Dial("127.0.0.1:443")), "any")
	}
	r.Run(specific + wildcard + pools)
	check("one")
	for _, command := range []string{"reload", "upgrade"} {
		r.change(command, wildcard+pools)
		check("any")
		r.change(command, wildcard+specific+pools)
		check("one")
	}
}

func TestListenersOfOneZoneCountTogether(t *testing.T) {
	r := newRig(t)
	const zoned = "max_conns_per_ip = 2\nlimit_zone = \"all\""
	config := listenOn(":443", "main", zoned) + listenOn(":444", "main", zoned) + listenOn(":445", "main", "max_conns_per_ip = 2") + r.namedPools("main")
	r.Run(config)
	_, first := r.at(443)
	r.at(444)
	for _, command := range []string{"reload", "upgrade"} {
		r.change(command, config)
		want(t, "a third is served after the "+command, r.served("", lab.Edge4+":444"), false)
	}
	want(t, "served outside the zone", r.served("", lab.Edge4+":445"), true)
	first.Close()
	lab.Eventually(t, "the place to be free at the other listener", func() bool { return r.served("", lab.Edge4+":444") })
}

func TestWithoutHalfCloseEitherSideEndsTheConnection(t *testing.T) {
	r := newRig(t)
	open := r.ends("half_close = false")
	eachWay(open, func(from, to *net.TCPConn) {
		sendAndClose(t, from, to, mt.Pattern(3<<20))
		testbed.WantEnd(t, from) // though its peer lingers
		r.WaitMetric(0, "mmgate_listener_connections")
	})

	client, backend := open()
	send(t, client, "x")
	lab.Check(t, fake.Expect(backend, []byte("x")))
	r.change("upgrade", tcpConfig("", onePort))
	r.WaitMetric(1, "mmgate_listener_connections")
	backend.Close()
	r.WaitMetric(0, "mmgate_listener_connections")
}

func TestCheckRefusesAPoolThatIPv6ClientsCannotReachAndRunServesTheRest(t *testing.T) {
	r := newRig(t)
	r.Run(listenOn(":443", "main", "") + r.namedPools("main"))
	want(t, "pool", r.visit(""), "main")
	lab.WantText(t, r.Log(), "IPv6 clients are refused")
	result := r.Try("check")
	want(t, "exit status", result.Code, 1)
	lab.WantText(t, result.Stderr, "listen.addr: IPv6 clients are refused", `"[::1]:8100"`, `"0.0.0.0:443"`, `"proxy-v2"`)
}
