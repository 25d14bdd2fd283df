package fleet

import (
	"encoding/json"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"mmgate/gateway/api"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

func TestAChangeAtOneEdgeCutsAtTheOthers(t *testing.T) {
	w := newRig(t)
	w.hub.Redis(6379)
	a, b, c := w.start(oneRedis)
	a.AddUser("kept", "")
	kept := c.connect("kept")
	for name, change := range map[string][]string{
		"removed":  {"rm"},
		"disabled": {"set", "--disable"},
		"rotated":  {"set", "--new-secret"},
		"capped":   {"set", "--quota", "1KB"},
	} {
		a.Cmd("user", "add", name, "--secret", mt.Secret(name))
		conns := []*mt.Conn{a.connect(name), c.connect(name)}
		lab.Check(t, conns[0].Echo(2000))
		b.Cmd(append([]string{"user", change[0], name}, change[1:]...)...)
		for _, conn := range conns {
			testbed.WantCut(t, conn)
		}
	}
	lab.Check(t, kept.Echo(100))
}

func TestLimitsAndReplaysCountOverTheFleet(t *testing.T) {
	w := newRig(t)
	w.hub.Redis(6379)
	w.modes = `"tls", "secure"`
	a, b, c := w.start(oneRedis + longTimeouts)

	a.AddUser("two", `"max_tcp_conns": 2`)
	first := a.connect("two")
	b.connect("two")
	c.awaitConns("two", 2)
	c.refuses(opening("two"), hubIP, "user_connections")
	first.Close()
	b.awaitConns("two", 1)
	c.awaitConns("two", 1)
	c.connect("two")

	const elsewhere = "10.8.0.200"
	w.hub.Sh("ip addr add " + elsewhere + "/24 dev " + w.bridge.Dev)
	a.AddUser("home", `"max_unique_ips": 1`)
	a.connect("home")
	b.awaitConns("home", 1)
	b.refuses(opening("home"), elsewhere, "user_addresses")
	b.connect("home")

	for _, mode := range []mt.Mode{mt.TLS, mt.Secure} {
		o := mt.NewOpening(mt.Options{Secret: mt.Secret("home"), Mode: mode})
		_, err := a.try(o, hubIP)
		lab.Check(t, err)
		c.awaitUser("home")
		b.refuses(o, hubIP, "replay")
		c.refuses(o, hubIP, "replay")
	}

	asked := a.Metric("mmgate_fleet_handshakes_total")
	a.refuses(opening("nobody"), hubIP, "stranger")
	if a.Metric("mmgate_fleet_handshakes_total") != asked {
		t.Error("a stranger's handshake reached Redis")
	}
}

func TestOneQuotaForAllEdges(t *testing.T) {
	const quota = 1_000_000
	w := newRig(t)
	w.hub.Redis(6379)
	a, b, c := w.start(oneRedis)
	a.AddUser("ann", `"data_quota_bytes": `+strconv.Itoa(quota))
	w.useAll("ann")
	w.checkBill("ann")

	idle, busy := a.connect("ann"), b.connect("ann")
	b.awaitConns("ann", 2)
	if busy.Download(4*quota) == nil {
		t.Error("the quota did not end the download")
	}
	testbed.WantCut(t, idle)
	lab.EventuallyEqual(t, "the status at another edge", "quota", func() string { return c.User("ann").Status })
	c.refuses(opening("ann"), hubIP, "quota")
	// An edge overshoots by at most 1 MB, and by what the others have yet to report.
	if used := b.User("ann").Used; used < quota || used > quota+1_000_000+testbed.WireBytes(idle) {
		t.Errorf("%d bytes were used", used)
	}

	c.Cmd("user", "set", "ann", "--reset-quota")
	lab.EventuallyEqual(t, "the status after a reset", "ok", func() string { return a.User("ann").Status })
	a.connect("ann")
}

func TestCommandsShowTheWholeFleet(t *testing.T) {
	w := newRig(t)
	w.hub.Redis(6379)
	a, b, c := w.start(oneRedis)
	a.AddUser("ann", "")
	w.useAll("ann")
	w.checkBill("ann")

	lab.Eventually(t, "each edge has given its address", func() bool {
		links := b.Cmd("user", "link", "ann")
		return strings.Contains(links, "server="+a.EdgeIP) && strings.Contains(links, "server="+b.EdgeIP) && strings.Contains(links, "server="+c.EdgeIP)
	})
	lab.WantText(t, b.Cmd("fleet", "status"), "edge-1", "edge-2 (this)", "edge-3", c.EdgeIP+":443")
	lab.WantText(t, b.Cmd("stats", "--fleet", "--csv"), strconv.FormatInt(w.moved["ann"], 10))
	b.Cmd("top", "--fleet", "-n", "1", "-i", "200ms")

	c.use("ann")
	c.Stop()
	w.checkBill("ann")
	var fleet api.Fleet
	lab.Check(t, json.Unmarshal([]byte(a.Cmd("fleet", "status", "--json")), &fleet))
	if len(fleet.Edges) != 3 || fleet.Edges[2].Alive {
		t.Errorf("after a stop the edges are %+v", fleet.Edges)
	}
	c.Cmd("user", "add", "offline")
	a.awaitUser("offline")
}

func TestAStandaloneGatewayJoinsOnReloadAndLeavesAgain(t *testing.T) {
	w := newRig(t)
	w.hub.Redis(6379)
	a, b, lone := w.edges[0], w.edges[1], w.edges[2]
	a.configure(oneRedis).Start().WaitMetric(1, "mmgate_fleet_up")
	b.configure(oneRedis).Start()
	lone.configure("").Start()
	a.Cmd("user", "add", "clash", "--secret", mt.Secret("the fleet's own"))
	lone.AddUser("clash", "")
	lone.AddUser("ann", "")
	lone.use("ann")
	apart := lone.use("clash")
	open := lone.connect("ann")

	lone.configure(oneRedis).Signal(syscall.SIGHUP)
	a.use("ann")
	lab.Check(t, open.Echo(100))
	w.moved["ann"] += testbed.WireBytes(open)
	open.Close()
	w.checkBill("ann")

	lab.WantText(t, lone.Cmd("fleet", "status"), `clash: user "clash"`)
	if here, there := lone.User("clash").Total, a.User("clash").Total; here != apart || there != 0 {
		t.Errorf("the two users of one name are billed %d and %d bytes", here, there)
	}
	lone.connect("clash")
	a.refuses(opening("clash"), hubIP, "stranger")

	lone.configure("").Signal(syscall.SIGHUP)
	lone.WaitMetric(0, "mmgate_fleet_up")
	lone.connect("ann")
}
