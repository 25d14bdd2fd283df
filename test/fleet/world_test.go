// Package fleet tests three edges and a real Redis from outside.
//
//	hub 10.8.0.1: the clients, a fake DC and, in most tests, Redis
//	 └─ bridge ── edge-1 10.8.0.2, edge-2 10.8.0.3, edge-3 10.8.0.4, further hosts
package fleet

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"mmgate/gateway/api"
	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

const (
	hubIP    = "10.8.0.1"
	oneRedis = `redis = "redis://` + hubIP + `:6379"`

	// patient keeps a busy machine from letting a replay in unchecked.
	patient = "\n" + `replay_wait = "30s"`
)

type world struct {
	t      testing.TB
	hub    *lab.Host
	bridge *lab.Bridge
	edges  []*edge
	modes  string
	moved  map[string]int64 // by user, as the clients count it
}

type edge struct {
	*lab.Gateway
	w        *world
	host     *lab.Host
	name, ip string
}

// newWorld has three edges that are not configured yet.
func newWorld(t testing.TB) *world {
	if t, ok := t.(*testing.T); ok {
		t.Parallel()
	}
	w := &world{t: t, hub: lab.NewHost(t), modes: `"tls"`, moved: map[string]int64{}}
	w.bridge = w.hub.Bridge("10.8.0.0/24")
	fake.NewDC(t, w.hub.Listen(hubIP+":4430"))
	for i := range 3 {
		w.edges = append(w.edges, w.newEdge(fmt.Sprint("edge-", i+1)))
	}
	return w
}

func (w *world) newEdge(name string) *edge {
	host, ip := w.newHost()
	return &edge{host.NewGateway(""), w, host, name, ip}
}

func (w *world) newHost() (*lab.Host, string) {
	host := lab.NewHost(w.t)
	return host, w.bridge.Join(host).IP4
}

// start runs the edges with these lines of [fleet], and waits until they are in touch.
func (w *world) start(fleet string) (a, b, c *edge) {
	w.t.Helper()
	for _, e := range w.edges {
		e.configure(fleet).Start()
	}
	w.awaitRedis()
	return w.edges[0], w.edges[1], w.edges[2]
}

func (w *world) awaitRedis() {
	w.t.Helper()
	for _, e := range w.edges {
		e.WaitMetric(1, "mmgate_fleet_up")
	}
}

func (e *edge) configure(fleet string) *edge {
	e.Configure(fmt.Sprintf(`loops = 1
drain_timeout = "1s"
[[listen]]
addr = ":443"
to = "telegram"
[mtproto]
modes = [%s]
domain = %q
mask = ""
public_host = %q
[telegram]
dc = { 2 = "%s:4430" }
[fleet]
name = %q
%s`, e.w.modes, mt.Domain, e.ip, hubIP, e.name, fleet))
	return e
}

// add makes a user whose secret follows from the name. settings are further JSON members.
func (e *edge) add(name, settings string) {
	e.w.t.Helper()
	body := fmt.Sprintf(`{"username": %q, "secret": %q%s}`, name, mt.Secret(name), settings)
	if status, answer := e.API(http.MethodPost, "/v1/users", body); status >= 300 {
		e.w.t.Fatalf("adding %s at %s: %d %s", name, e.name, status, answer)
	}
}

func get[T any](e *edge, path string) (data T, ok bool) {
	e.w.t.Helper()
	status, text := e.API(http.MethodGet, path, "")
	var answer api.Envelope[T]
	lab.Check(e.w.t, json.Unmarshal([]byte(text), &answer))
	return answer.Data, status == http.StatusOK
}

func (e *edge) user(name string) api.User {
	e.w.t.Helper()
	u, _ := get[api.User](e, "/v1/users/"+name)
	return u
}

func (e *edge) awaitUser(name string) {
	e.w.t.Helper()
	lab.EventuallyEqual(e.w.t, "the user at "+e.name, name, func() string { return e.user(name).Name })
}

func (e *edge) awaitConns(name string, n int) {
	e.w.t.Helper()
	lab.EventuallyEqual(e.w.t, "connections as "+e.name+" counts them", n, func() int { return e.user(name).Conns })
}

// try opens a connection from an address of the hub, and passes one packet through it.
func (e *edge) try(opening *mt.Opening, from string) (*mt.Conn, error) {
	raw := e.w.hub.DialFrom(from, e.ip+":443")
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
	e.w.t.Helper()
	e.awaitUser(name)
	conn, err := e.try(opening(name), from)
	lab.Check(e.w.t, err)
	return conn
}

func (e *edge) refuses(o *mt.Opening, from, reason string) {
	e.w.t.Helper()
	label := fmt.Sprintf("reason=%q", reason)
	before := e.Metric("mmgate_refused_total", label)
	if _, err := e.try(o, from); err == nil {
		e.w.t.Fatalf("%s let in a client that it should refuse for %s", e.name, reason)
	}
	e.WaitMetric(before+1, "mmgate_refused_total", label)
}

func wire(conn *mt.Conn) int64 { return conn.WireSent.Load() + conn.WireReceived.Load() }

// use moves some bytes both ways on a connection of its own.
func (e *edge) use(name string) int64 {
	e.w.t.Helper()
	conn := e.connect(name)
	defer conn.Close()
	lab.Check(e.w.t, errors.Join(conn.Upload(20_000), conn.Download(100_000)))
	e.w.moved[name] += wire(conn)
	return wire(conn)
}

func (w *world) useAll(name string) {
	w.t.Helper()
	for _, e := range w.edges {
		e.use(name)
	}
}

// flush has the edge write what it has counted to its store, as a report does.
func (e *edge) flush() {
	e.w.t.Helper()
	e.WaitMetric(0, "mmgate_users_online")
	get[[]api.Usage](e, "/v1/usage")
}

// history returns the user's bytes in the fleet's usage by day, or -1 without Redis.
func (e *edge) history(name string) (sum int64) {
	e.w.t.Helper()
	rows, ok := get[[]api.Usage](e, "/v1/usage?fleet=true&user="+name)
	if !ok {
		return -1
	}
	for _, row := range rows {
		sum += row.Total
	}
	return sum
}

// checkBill waits until every running edge has billed what the clients counted.
func (w *world) checkBill(name string) {
	w.t.Helper()
	for _, e := range w.edges {
		if e.Running() {
			lab.EventuallyEqual(w.t, "the total at "+e.name, w.moved[name], func() int64 { return e.user(name).Total })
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

func wantCut(t testing.TB, conn *mt.Conn) {
	t.Helper()
	conn.SetDeadline(time.Now().Add(lab.Patience))
	if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the connection was not cut")
	}
}

func wantText(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func wantRefusedChange(t testing.TB, e *edge) {
	t.Helper()
	e.WaitMetric(0, "mmgate_fleet_up")
	r := e.Try("user", "add", "refused")
	if r.Code != 1 || e.user("refused").Name != "" {
		t.Errorf("a change without Redis ended with %d", r.Code)
	}
	wantText(t, r.Stderr, "nothing was changed", "Redis cannot be reached")
}
