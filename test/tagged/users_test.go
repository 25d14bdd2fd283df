package tagged

import (
	"encoding/json"
	"net/http"
	"syscall"
	"testing"
	"time"

	"mmgate/test/internal/fakemiddle"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// These run with one link, so that some clients are carried by another loop
// than the one that admitted them.

func (w *rig) billed(name string) int64 {
	var answer struct {
		Data struct {
			Total int64 `json:"total_octets"`
		}
	}
	lab.Check(w.T, json.Unmarshal([]byte(w.Call(http.MethodGet, "/v1/users/"+name, "")), &answer))
	return answer.Data.Total
}

func TestEveryByteOnTheWireIsBilled(t *testing.T) {
	w := newRig(t, fakemiddle.Options{}).startTagged("links = 1")
	var counted int64
	for i := range 9 {
		c := w.viaMiddle(mt.Options{Mode: mt.Modes[i%len(mt.Modes)], Coalesce: i%2 == 0})
		lab.Check(t, c.Upload(200_000))
		lab.Check(t, c.Download(300_000))
		counted += c.WireSent.Load() + c.WireReceived.Load()
	}
	lab.EventuallyEqual(t, "alice's bytes", counted, func() int64 { return w.billed("alice") })
}

func TestASpentQuotaCuts(t *testing.T) {
	const quota, overshoot = 2_000_000, 1_000_000
	w := newRig(t, fakemiddle.Options{}).startTagged("links = 1")
	other := w.viaMiddle(mt.Options{})
	for name, move := range map[string]func(*mt.Conn, int) error{"down": (*mt.Conn).Download, "up": (*mt.Conn).Upload} {
		user := w.AddUser(name, `"data_quota_bytes": 2000000`)
		idle, busy := w.viaMiddle(user), w.viaMiddle(user)
		if move(busy.Conn, 4*quota) == nil {
			t.Errorf("%s: four times the quota went through", name)
		}
		testbed.WantCut(w.T, idle.Conn)
		if got := w.billed(name); got < quota || got > quota+overshoot {
			t.Errorf("%s: billed %d bytes", name, got)
		}
	}
	lab.Check(t, other.Echo(64))
}

func TestDisablingAUserCutsTheirClients(t *testing.T) {
	w := newRig(t, fakemiddle.Options{}).startTagged("links = 1")
	bob, other := w.AddUser("bob", `"enabled": true`), w.viaMiddle(mt.Options{})
	var clients []client
	for range 8 {
		clients = append(clients, w.viaMiddle(bob))
	}
	w.Call(http.MethodPost, "/v1/users/bob/disable", "")
	for _, c := range clients {
		testbed.WantCut(w.T, c.Conn)
	}
	w.WaitRefused(len(clients), "disabled")
	lab.EventuallyEqual(t, "the clients that the middle proxy knows", 1, w.middle.Clients)
	lab.Check(t, other.Echo(64))
}

func TestTheConnectionLimitCountsTaggedClients(t *testing.T) {
	w := newRig(t, fakemiddle.Options{}).startTagged("links = 1")
	bob := w.AddUser("bob", `"max_tcp_conns": 2`)
	first, _ := w.viaMiddle(bob), w.viaMiddle(bob)
	if err := w.Visit(edge4, bob); err == nil {
		t.Error("a third connection got in")
	}
	first.Close()
	w.WaitMetric(1, "mmgate_connections")
	w.viaMiddle(bob)
}

func TestRatesHoldInBothDirections(t *testing.T) {
	const size = 1_500_000 // three seconds' worth, less a burst
	w := newRig(t, fakemiddle.Options{}).startTagged("links = 1")
	c := w.viaMiddle(w.AddUser("bob", `"rate_limit_up_bps": 4000000, "rate_limit_down_bps": 4000000`))
	for name, move := range map[string]func(int) error{"down": c.Download, "up": c.Upload} {
		start := time.Now()
		lab.Check(t, move(size))
		if took := time.Since(start); took < time.Second {
			t.Errorf("%s took only %v", name, took)
		}
	}
}

func TestReloadsTurnTheTagOnAndOffAndDropNobody(t *testing.T) {
	w := newRig(t, fakemiddle.Options{}).start(files)
	before := w.direct(mt.Options{})
	w.configure(tagged + files)
	w.Signal(syscall.SIGHUP)
	w.waitOn()
	w.WaitMetric(1, "mmgate_reloads_total", `result="ok"`)
	during := w.viaMiddle(mt.Options{})
	w.configure(files)
	w.Signal(syscall.SIGHUP)
	w.WaitMetric(2, "mmgate_reloads_total", `result="ok"`)
	w.direct(mt.Options{})
	lab.EventuallyEqual(t, "the links", 1, w.middle.Links)
	lab.Check(t, before.Echo(64))
	lab.Check(t, during.Echo(64))
	during.Close()
	lab.EventuallyEqual(t, "the links", 0, w.middle.Links)
}

func TestAStopEndsTaggedClientsAfterTheDrain(t *testing.T) {
	w := newRig(t, fakemiddle.Options{}).startTagged("links = 1")
	var clients []client
	for range 6 {
		clients = append(clients, w.viaMiddle(mt.Options{}))
	}
	if code := w.Stop(); code != 0 {
		t.Errorf("exit status %d", code)
	}
	w.Start()
	var counted int64
	for _, c := range clients {
		counted += c.WireSent.Load() + c.WireReceived.Load() + testbed.WantCut(w.T, c.Conn)
	}
	if got := w.billed("alice"); got != counted {
		t.Errorf("billed %d bytes of %d", got, counted)
	}
}
