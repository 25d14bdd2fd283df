// Package fleet tests three edges and a real Redis from outside.
//
//	hub 10.8.0.1: the clients, a fake DC and, in most tests, Redis
//	 └─ bridge ── edge-1 10.8.0.2, edge-2 10.8.0.3, edge-3 10.8.0.4, further hosts
package fleet

import (
	"errors"
	"fmt"
	"testing"

	"mmgate/gateway/api"
	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

const (
	hubIP    = "10.8.0.1"
	oneRedis = `redis = "redis://` + hubIP + `:6379"`

	// longTimeouts keeps a busy machine from letting a replay in unchecked.
	longTimeouts = "\n" + `replay_wait = "30s"`
)

type rig struct {
	t      testing.TB
	hub    *lab.Host
	bridge *lab.Bridge
	edges  []*edge
	modes  string
	moved  map[string]int64 // by user, as the clients count it
}

type edge struct {
	*testbed.Bed
	w    *rig
	name string
}

// newRig has three edges that are not configured yet.
func newRig(t testing.TB) *rig {
	if t, ok := t.(*testing.T); ok {
		t.Parallel()
	}
	w := &rig{t: t, hub: lab.NewHost(t), modes: `"tls"`, moved: map[string]int64{}}
	w.bridge = w.hub.Bridge("10.8.0.0/24")
	fake.NewDC(t, w.hub.Listen(hubIP+":4430"))
	for i := range 3 {
		w.edges = append(w.edges, w.newEdge(fmt.Sprint("edge-", i+1)))
	}
	return w
}

func (w *rig) newEdge(name string) *edge {
	host, ip := w.newHost()
	return &edge{testbed.On(w.t, w.hub, host, ip), w, name}
}

func (w *rig) newHost() (*lab.Host, string) {
	host := lab.NewHost(w.t)
	return host, w.bridge.Join(host).IP4
}

// start runs the edges with these lines of [fleet], and waits until they see each other.
func (w *rig) start(fleet string) (a, b, c *edge) {
	w.t.Helper()
	for _, e := range w.edges {
		e.configure(fleet).Start()
	}
	w.awaitRedis()
	return w.edges[0], w.edges[1], w.edges[2]
}

func (w *rig) awaitRedis() {
	w.t.Helper()
	for _, e := range w.edges {
		e.WaitMetric(1, "mmgate_fleet_up")
	}
}

func (e *edge) configure(fleet string) *edge {
	e.Configure(testbed.Config{
		Top: "loops = 1\ndrain_timeout = \"1s\"", MTProto: fmt.Sprintf("modes = [%s]\nmask = \"\"\npublic_host = %q", e.w.modes, e.EdgeIP),
		DCs: testbed.EveryDC(hubIP + ":4430"), Tables: fmt.Sprintf("[fleet]\nname = %q\n%s", e.name, fleet),
	}.String())
	return e
}

func (e *edge) awaitUser(name string) {
	e.T.Helper()
	lab.EventuallyEqual(e.T, "the user at "+e.name, name, func() string { return e.User(name).Name })
}

func (e *edge) awaitConns(name string, n int) {
	e.T.Helper()
	lab.EventuallyEqual(e.T, "connections as "+e.name+" counts them", n, func() int { return e.User(name).Conns })
}

// try opens a connection from an address of the hub, and passes one packet through it.
func (e *edge) try(opening *mt.Opening, from string) (*mt.Conn, error) {
	raw := e.w.hub.DialFrom(from, e.EdgeIP+":443")
	conn, err := opening.Open(raw)
	if err == nil {
		err = conn.Echo(100)
	}
	if err != nil {
		raw.Close()
	}
	return conn, err
}

func opening(name string) *mt.Opening { return mt.NewOpening(mt.Options{Secret: mt.Secret(name)}) }

func (e *edge) connect(name string) *mt.Conn { return e.connectFrom(name, hubIP) }

func (e *edge) connectFrom(name, from string) *mt.Conn {
	e.T.Helper()
	e.awaitUser(name)
	conn, err := e.try(opening(name), from)
	lab.Check(e.T, err)
	return conn
}

func (e *edge) refuses(o *mt.Opening, from, reason string) {
	e.T.Helper()
	before := e.Refused(reason)
	if _, err := e.try(o, from); err == nil {
		e.T.Fatalf("%s let in a client that it should refuse for %s", e.name, reason)
	}
	e.WaitRefused(int(before)+1, reason)
}

// use moves some bytes both ways on a connection of its own.
func (e *edge) use(name string) int64 {
	e.T.Helper()
	conn := e.connect(name)
	defer conn.Close()
	lab.Check(e.T, errors.Join(conn.Upload(20_000), conn.Download(100_000)))
	e.w.moved[name] += testbed.WireBytes(conn)
	return testbed.WireBytes(conn)
}

func (w *rig) useAll(name string) {
	w.t.Helper()
	for _, e := range w.edges {
		e.use(name)
	}
}

// flush has the edge write what it has counted to its store, as a report does.
func (e *edge) flush() {
	e.T.Helper()
	e.WaitMetric(0, "mmgate_users_online")
	testbed.Get[[]api.Usage](e.Bed, "/v1/usage")
}

// history returns the user's bytes in the fleet's usage by day, or -1 without Redis.
func (e *edge) history(name string) (sum int64) {
	e.T.Helper()
	rows, ok := testbed.Get[[]api.Usage](e.Bed, "/v1/usage?fleet=true&user="+name)
	if !ok {
		return -1
	}
	for _, row := range rows {
		sum += row.Total
	}
	return sum
}

// checkBill waits until every running edge has billed what the clients counted.
func (w *rig) checkBill(name string) {
	w.t.Helper()
	for _, e := range w.edges {
		if e.Running() {
			lab.EventuallyEqual(w.t, "the total at "+e.name, w.moved[name], func() int64 { return e.User(name).Total })
			lab.EventuallyEqual(w.t, "the history at "+e.name, w.moved[name], func() int64 { return e.history(name) })
		}
	}
}

// block drops all that the host gets from an address and port, until heal is called.
func block(t testing.TB, h *lab.Host, from string, port int) (heal func()) {
	t.Helper()
	nft := lab.Need(t, "nft")
	h.Sh(fmt.Sprintf(`%s -f - <<END
table inet partition {
	chain in { type filter hook input priority 0; ip saddr %s tcp sport %d drop; }
	chain out { type filter hook output priority 0; ip daddr %[2]s tcp dport %[3]d drop; }
}
END`, nft, from, port))
	return func() { h.Sh(nft + " delete table inet partition") }
}

func wantRefusedChange(t testing.TB, e *edge) {
	t.Helper()
	e.WaitMetric(0, "mmgate_fleet_up")
	r := e.Try("user", "add", "refused")
	if r.Code != 1 || e.User("refused").Name != "" {
		t.Errorf("a change without Redis ended with %d", r.Code)
	}
	lab.WantText(t, r.Stderr, "nothing was changed", "Redis cannot be reached")
}
