package fleet

import (
	"testing"

	"mmgate/gateway/api"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/testbed"
)

func TestPartition(t *testing.T) {
	w := newRig(t)
	w.hub.Redis(6379)
	a, b, apart := w.start(oneRedis)
	a.AddUser("ann", "")
	a.AddUser("bob", "")
	w.useAll("ann")
	apart.awaitUser("bob")

	heal := block(t, apart.Edge, hubIP, 6379)
	apart.use("ann") // before it has noticed
	wantRefusedChange(t, apart)
	apart.Stop()
	apart.Start()
	w.useAll("ann")
	b.Cmd("user", "rm", "bob")
	b.AddUser("cat", "")
	bob := apart.connect("bob")

	heal()
	testbed.WantCut(t, bob)
	apart.use("cat")
	w.checkBill("ann")
	w.checkBill("cat")
}

func TestKilledEdge(t *testing.T) {
	w := newRig(t)
	w.hub.Redis(6379)
	a, b, killed := w.start(oneRedis)
	a.AddUser("ann", "")
	a.AddUser("one", `"max_tcp_conns": 1`)
	w.useAll("ann")
	w.checkBill("ann")

	killed.use("ann")
	killed.flush() // in its store, and perhaps not in Redis
	killed.connect("one")
	b.awaitConns("one", 1)
	b.refuses(opening("one"), hubIP, "user_connections")
	atRisk := killed.use("ann") // of its last 5 seconds
	killed.Kill()

	a.awaitConns("one", 0)
	b.awaitConns("one", 0)
	b.connect("one")
	if fleet, _ := testbed.Get[api.Fleet](a.Bed, "/v1/fleet"); len(fleet.Edges) != 3 || fleet.Edges[2].Alive {
		t.Errorf("the edges are %+v", fleet.Edges)
	}

	killed.Start().WaitMetric(1, "mmgate_fleet_up")
	lost := w.moved["ann"] - killed.User("ann").Total
	if lost < 0 || lost > atRisk {
		t.Fatalf("%d bytes were lost, and %d were at risk", lost, atRisk)
	}
	w.moved["ann"] -= lost
	w.useAll("ann")
	w.checkBill("ann")
}

func TestKilledRedisComesBackEmpty(t *testing.T) {
	w := newRig(t)
	redis := w.hub.Redis(6379)
	a, b, late := w.edges[0], w.edges[1], w.edges[2]
	w.edges = w.edges[:2]
	a.configure(oneRedis).Start()
	b.configure(oneRedis).Start()
	w.awaitRedis()
	a.AddUser("ann", "")
	a.AddUser("removed", "")
	w.useAll("ann")
	a.Cmd("user", "rm", "removed")
	open := b.connect("ann")

	redis.Kill()
	wantRefusedChange(t, a)
	w.useAll("ann")
	lab.Check(t, open.Echo(100))
	w.moved["ann"] += testbed.WireBytes(open)
	if r := b.Try("fleet", "status"); r.Code != 1 {
		t.Errorf("fleet status without Redis: %+v", r)
	}

	w.hub.Redis(6379)
	w.awaitRedis()
	a.WaitLog("Redis has lost rows")
	w.edges = append(w.edges, late)
	late.configure(oneRedis).Start()
	w.useAll("ann")
	w.checkBill("ann")
	late.refuses(opening("removed"), hubIP, "stranger")
}
