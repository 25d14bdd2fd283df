package ops

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

func TestTwentyUpgradesLoseNobody(t *testing.T) {
	r := start(t, "")
	traffic := r.load()
	for i := range 20 {
		if status, answer := r.API("POST", "/v1/upgrade", ""); status != http.StatusOK {
			t.Fatalf("upgrade %d: %s", i, answer)
		}
		if i%2 == 0 { // the others follow at once
			traffic.settle(t)
		}
	}
	traffic.settle(t)
	r.waitProcesses(2) // the first, with the lasting connections, and the last
}

func TestTheOldProcessLeavesWithItsLastClient(t *testing.T) {
	r := start(t, "")
	old, conn := r.Pid(), r.banner(plain)
	out := r.Cmd("upgrade")
	if !strings.Contains(out, fmt.Sprint("Process ", r.Pid())) || r.Pid() == old {
		t.Fatalf("process %d became %d: %s", old, r.Pid(), out)
	}
	lab.Check(t, fake.RoundTrip(conn, []byte("still here")))
	conn.Close()
	r.waitProcesses(1)

	r.banner(plain).Close() // it has left the routing to its successor
	r.Stop()
	if rules := r.Edge.Sh("ip rule"); strings.Contains(rules, "sport") {
		t.Errorf("rules are left:\n%s", rules)
	}
}

func TestUpgradeTimeoutEndsTheOldProcess(t *testing.T) {
	r := start(t, `upgrade_timeout = "300ms"`)
	conn := r.connect(direct, alice)
	r.Cmd("upgrade")
	testbed.WantCut(t, conn)
	r.waitProcesses(1)
}

func TestUDPGoesOnThroughAnUpgrade(t *testing.T) {
	r := start(t, "")
	conn := r.Client.DialUDP(udp)
	ping := func() {
		lab.Eventually(t, "an answer", func() bool {
			lab.Check(t, conn.SetDeadline(time.Now().Add(time.Second)))
			return fake.RoundTrip(conn, []byte("ping")) == nil
		})
	}
	ping()
	r.Cmd("upgrade")
	ping()
	r.waitProcesses(1)
	ping()
}

func TestAFailedSuccessorLeavesTheOldProcessServing(t *testing.T) {
	r := start(t, "")
	old, traffic := r.Pid(), r.load()
	expectRefusal := func(want string) {
		t.Helper()
		status, answer := r.API("POST", "/v1/upgrade", "")
		if status != http.StatusConflict || !strings.Contains(answer, want) {
			t.Fatalf("want %q, got %d %s", want, status, answer)
		}
		traffic.settle(t)
		if pids := r.Pids(); len(pids) != 1 || pids[0] != old {
			t.Fatalf("after %q the processes are %v, not %d", want, pids, old)
		}
	}
	script := func(body string) string {
		path := r.Write("script", "#!/bin/sh\n"+body+"\n")
		lab.Check(t, os.Chmod(path, 0o755))
		return path
	}

	r.install("/nonexistent")
	expectRefusal("no such file")
	r.install(script(`[ "$1" = check ] || kill -9 $$`))
	expectRefusal("ended before it served (signal: killed)")

	r.install(r.real)
	r.Configure("nonsense = 1\n" + config(""))
	expectRefusal("mmgate.toml:3")
	r.Edge.Listen(":7001")
	r.edit(":2222", ":7001")
	expectRefusal("address already in use")
	state := r.StateDir
	r.Configure(config(`state_dir = "elsewhere"`))
	r.StateDir = state
	expectRefusal("state_dir cannot change")

	r.Configure(config(""))
	r.Cmd("upgrade")
	traffic.settle(t)
}

func TestAnUpgradeCanChangeTheNumberOfLoops(t *testing.T) {
	r := start(t, "loops = 3")
	for _, loops := range []int{1, 4} {
		r.Configure(config(fmt.Sprint("loops = ", loops)))
		r.Cmd("upgrade")
		for range 40 { // enough to reach each of the sockets
			r.banner(plain).Close()
		}
	}
}

func TestHandshakesAndHintsArePassedOn(t *testing.T) {
	r := start(t, "")
	before := mt.NewOpening(mt.Options{Secret: alice})
	conn, err := before.Open(r.Client.Dial(direct))
	lab.Check(t, err)
	lab.Check(t, conn.Echo(64))
	hints := r.Metric("mmgate_hints")

	r.Cmd("upgrade")
	if got := r.Metric("mmgate_hints"); got != hints || hints == 0 {
		t.Errorf("%v hints became %v", hints, got)
	}
	if _, err := before.Open(r.Client.Dial(direct)); !errors.Is(err, mt.ErrNotProxy) {
		t.Errorf("a replay at the successor: %v", err)
	}
}

func TestADrainedBackendStaysDrained(t *testing.T) {
	r := start(t, "")
	r.Cmd("backend", "drain", "127.0.0.1:22")
	r.Cmd("upgrade")
	r.WaitMetric(1, "mmgate_backend_drained")
}

func TestLimitsCoverTheOldProcess(t *testing.T) {
	r := start(t, "")
	bob := mt.Secret("bob")
	r.Cmd("user", "add", "bob", "--secret", bob, "--max-conns", "2")
	first := r.connect(direct, bob)
	r.Cmd("upgrade")
	second := r.connect(direct, bob)

	lab.EventuallyEqual(t, "bob's connections", 2, func() int { return r.User("bob").Conns })
	if r.Visit(direct, mt.Options{Secret: bob}) == nil {
		t.Error("a third connection got in")
	}

	const size = 1 << 20
	lab.Check(t, first.Download(size))
	lab.Eventually(t, "the old process's usage", func() bool { return r.User("bob").Total > size })

	r.Cmd("user", "rm", "bob")
	testbed.WantCut(t, first)
	testbed.WantCut(t, second)
}

func TestOldAndNewShareAQuota(t *testing.T) {
	r := start(t, "")
	const quota, overshoot = 8 << 20, 1 << 20
	bob := mt.Secret("bob")
	r.Cmd("user", "add", "bob", "--secret", bob, "--quota", fmt.Sprint(quota, "B"))
	old := r.connect(direct, bob)
	r.Cmd("upgrade")
	var downloading sync.WaitGroup
	var got [2]int
	for i, conn := range []*mt.Conn{old, r.connect(direct, bob)} {
		downloading.Go(func() {
			const step = 64 << 10
			for got[i] <= 2*quota && conn.Download(step) == nil {
				got[i] += step
			}
		})
	}
	downloading.Wait()
	if sum := got[0] + got[1]; sum > quota+overshoot || sum < quota/2 {
		t.Errorf("%v bytes moved under a quota of %d", got, quota)
	}
}

func TestSIGTERMEndsAReplacedProcess(t *testing.T) {
	r := start(t, `drain_timeout = "100ms"`)
	old, conn := r.Pid(), r.connect(direct, alice)
	r.Cmd("upgrade")
	lab.Check(t, syscall.Kill(old, syscall.SIGTERM))
	testbed.WantCut(t, conn)
	r.waitProcesses(1)
	r.banner(plain)
}
