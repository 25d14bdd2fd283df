package presence

import (
	"fmt"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// newFleet starts two edges on a bridge in the client host, which also has Redis and the DC.
func newFleet(t *testing.T) (a, b *testbed.Bed) {
	t.Parallel()
	hub := lab.NewHost(t)
	hub.Own(wifi, mobile, cafe, lab.Client4)
	bridge := hub.Bridge("10.8.0.0/24")
	hub.Redis(6379)
	dc := fake.NewDC(t, hub.Listen(bridge.IP4+":4430"))
	start := func(name string) *testbed.Bed {
		host := lab.NewHost(t)
		edge := testbed.On(t, hub, host, bridge.Join(host).IP4)
		host.DefaultRoute(bridge.End)
		edge.Run(testbed.Config{
			Top: "loops = 1\ndrain_timeout = \"1s\"", MTProto: `mask = ""`, DCs: testbed.EveryDC(dc.Addr()),
			Tables: testbed.Listener(balanced.Port, "mtproto", "telegram") + fmt.Sprintf("proxy_protocol = [%q]\n", lab.Client4) +
				testbed.Listener(testbed.Spliced.Port, "mtproto", "worker") + testbed.Pool("worker", `health = "off"`, "127.0.0.1:8080") +
				fmt.Sprintf("[fleet]\nname = %q\nredis = \"redis://%s:6379\"", name, bridge.IP4),
		}.String())
		edge.WaitMetric(1, "mmgate_fleet_up")
		return edge
	}
	return start("a"), start("b")
}

// addUser adds one at an edge, and waits until the other has heard.
func addUser(at, other *testbed.Bed, name, members string) {
	at.AddUser(name, members)
	lab.EventuallyEqual(at.T, "the user at the other edge", name, func() string { return other.User(name).Name })
}

func awaitConns(edge *testbed.Bed, name string, n int) {
	lab.EventuallyEqual(edge.T, "the connections of "+name, n, func() int { return edge.User(name).Conns })
}

func TestOverAFleet(t *testing.T) {
	a, b := newFleet(t)
	addUser(a, b, "address", oneAddress)
	addUser(a, b, "connection", oneConnection)
	addUser(a, b, "live", oneAddress)
	addUser(a, b, "balanced", `"max_unique_ips": 2`)
	connect(a, testbed.Direct, wifi, "address")
	connect(a, testbed.Direct, wifi, "connection")
	live := connect(a, testbed.Direct, cafe, "live")

	// The cafe has been silent for longest at edge a, but is busy at b.
	quiet, yields := connect(a, balanced, cafe, "balanced"), connect(a, balanced, wifi, "balanced")
	defer keepEchoing(t, connect(b, balanced, cafe, "balanced"))()
	for name, n := range map[string]int{"address": 1, "connection": 1, "live": 1, "balanced": 3} {
		awaitConns(b, name, n)
	}

	a.Client.Vanish(wifi)
	atOnce([]func(){
		func() { wantIn(b, testbed.Direct, mobile, "address") },
		func() { wantIn(b, testbed.Direct, mobile, "connection") },
		func() { wantOut(b, testbed.Direct, mobile, "live") },
		func() { wantIn(b, balanced, mobile, "balanced") },
	}, func(f func()) { f() })
	testbed.WantCut(t, yields)
	lab.Check(t, quiet.Echo(100))
	lab.Check(t, live.Echo(100))

	b.Cmd("user", "kick", "live")
	testbed.WantCut(t, live)
	a.WaitRefused(1, "kicked")
}

func TestAHalfClosedConnectionYieldsOverAFleet(t *testing.T) {
	a, b := newFleet(t)
	worker := fake.NewWorker(t, a.Edge.Listen("127.0.0.1:8080"), mt.Secret("ann"))
	addUser(a, b, "ann", `"max_tcp_conns": 2`)
	live, closed := connect(a, testbed.Direct, wifi, "ann"), connect(a, testbed.Spliced, wifi, "ann")
	awaitConns(b, "ann", 2)
	worker.Freeze()
	lab.Check(t, closed.AskDownload(100))
	lab.Check(t, closed.CloseWrite())
	wantIn(b, testbed.Direct, wifi, "ann")
	testbed.WantCut(t, closed)
	lab.Check(t, live.Echo(100))
}

func TestARateHoldsOverAFleet(t *testing.T) {
	const rate, size = 500_000, 1_250_000
	a, b := newFleet(t)
	addUser(a, b, "ann", fmt.Sprint(`"rate_limit_down_bps": `, 8*rate))
	conns := []*mt.Conn{connect(a, testbed.Direct, wifi, "ann"), connect(b, testbed.Direct, wifi, "ann")}
	awaitConns(a, "ann", 2)
	awaitConns(b, "ann", 2)
	start := time.Now()
	atOnce(conns, func(c *mt.Conn) {
		if err := c.Download(size); err != nil {
			t.Error(err)
		}
		t.Logf("one edge was done after %v", time.Since(start))
	})
	// Edges that did not share the rate would reach twice as much.
	if ratio := 2 * size / time.Since(start).Seconds() / rate; ratio > 1.5 {
		t.Errorf("the two edges moved %.2f times the rate", ratio)
	}
}
