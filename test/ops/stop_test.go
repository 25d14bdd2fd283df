package ops

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

func TestSIGTERMDrainsFlushesAndCleansUp(t *testing.T) {
	r := start(t, `drain_timeout = "10m"`)
	opening := mt.NewOpening(mt.Options{Secret: alice})
	conn, err := opening.Open(r.Client.Dial(workers))
	lab.Check(t, err)
	lab.Check(t, conn.Echo(64))

	r.Signal(syscall.SIGTERM)
	r.WaitLog("draining")
	if r.Visit(direct, mt.Options{Secret: alice}) == nil {
		t.Error("a new client got in")
	}
	const size = 300_000
	lab.Check(t, conn.Download(size))
	conn.Close()
	if code := r.Wait(); code != 0 {
		t.Errorf("exit %d", code)
	}
	left := r.Edge.Sh("ip rule; nft list ruleset")
	if strings.Contains(left, "sport") || strings.Contains(left, "table") {
		t.Errorf("routing is left:\n%s", left)
	}

	r.Start()
	if total := r.User("alice").Total; total < size {
		t.Errorf("%d bytes are billed, of more than %d", total, size)
	}
	if r.Metric("mmgate_hints") == 0 {
		t.Error("the hints are gone")
	}
	if _, err := opening.Open(r.Client.Dial(workers)); !errors.Is(err, mt.ErrNotProxy) {
		t.Errorf("a replay after the restart: %v", err)
	}
}

func TestTheDrainEnds(t *testing.T) {
	for name, c := range map[string]struct {
		timeout string
		again   bool
	}{"at its timeout": {"200ms", false}, "at a second signal": {"10m", true}} {
		t.Run(name, func(t *testing.T) {
			r := start(t, `drain_timeout = "`+c.timeout+`"`)
			conn := r.banner(plain)
			r.Signal(syscall.SIGTERM)
			if c.again {
				r.WaitLog("draining")
				r.Signal(syscall.SIGINT)
			}
			code := r.Wait()
			rules := r.Edge.Sh("ip rule")
			if code != 0 || strings.Contains(rules, "sport") {
				t.Errorf("exit %d, with the rules\n%s", code, r.Edge.Sh("ip rule"))
			}
			if err := fake.Expect(conn, []byte{0}); err == nil {
				t.Error("the connection lives")
			}
		})
	}
}

func TestDamagedSnapshotsCostOnlyAWarning(t *testing.T) {
	r := start(t, "")
	r.Stop()
	r.Write("state/replay.bin", "rubbish")
	r.Write("state/hints.bin", "rubbish")
	r.Start()
	r.WaitLog("a cache could not be restored")
	r.connect(direct, alice)
}
