package soak

import (
	"cmp"
	"fmt"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

const (
	users  = 20
	victim = "127.0.0.1:8081"
)

var rekey = mt.Secret("rekey")

func workerSecrets() []string {
	secrets := []string{rekey}
	for i := range users {
		secrets = append(secrets, mt.Secret(i))
	}
	return secrets
}

func config(stateDir string) string {
	const patient = "connect_timeout = \"50s\"\n"
	const probed = patient + "balance = \"round-robin\"\nhealth_interval = \"200ms\"\nhealth_timeout = \"1s\"\n"
	c := testbed.Config{
		Top: fmt.Sprintf("state_dir = %q", stateDir),
		Tables: testbed.Listener(2222, "tcp", "echo") + testbed.Pool("echo", patient, "127.0.0.1:22") +
			testbed.Listener(444, "mtproto", "workers444") + testbed.Listener(445, "mtproto", "workers445") +
			testbed.Pool("workers444", probed+fmt.Sprintf("source = \"gateway\"\nrekey = %q", rekey), "127.0.0.1:8080", victim) +
			testbed.Pool("workers445", probed, "127.0.0.1:8080", victim),
	}
	for i := range users {
		c.Users += fmt.Sprintf("user%d = %q\n", i, mt.Secret(i))
	}
	return c.String()
}

type rig struct {
	*testbed.Bed
	victim *fake.Telegram

	fault                              atomic.Value // its name
	workerDies, noDescriptors          outages
	exchanges, expectedLosses, fillers atomic.Int64
}

func newRig(t *testing.T) *rig {
	w := &rig{Bed: testbed.New(t).WithTelegram()}
	fake.NewEcho(t, w.Edge.Listen("127.0.0.1:22"))
	fake.NewWorker(t, w.Edge.Listen("127.0.0.1:8080"), workerSecrets()...)
	w.victim = fake.NewWorker(t, w.Edge.Listen(victim), workerSecrets()...)

	state := lab.Dir(t)
	lab.Check(t, unix.Mount("tmpfs", state, "tmpfs", 0, "size=64m,mode=700"))
	t.Cleanup(func() { lab.Check(t, unix.Unmount(state, unix.MNT_DETACH)) })
	w.Run(config(state))
	return w
}

// traffic waits until the clients have done some more.
func (w *rig) traffic() {
	w.T.Helper()
	goal := w.exchanges.Load() + 40
	lab.Eventually(w.T, "more traffic", func() bool { return w.exchanges.Load() >= goal || w.T.Failed() })
}

// runFaults causes the faults in turn, under load, at least once and until the time is up. Then it
// waits until the gateway is at rest.
func (w *rig) runFaults(span time.Duration, faults []fault) {
	stop := w.startClients()
	defer stop()
	for end, first := time.Now().Add(span), true; first || time.Now().Before(end); first = false {
		for _, f := range faults {
			w.traffic()
			w.fault.Store(f.name)
			f.cause(w)
			if w.T.Failed() {
				w.T.FailNow()
			}
		}
	}
	w.traffic()
	stop()
	lab.EventuallyEqual(w.T, "the number of processes", 1, func() int { return len(w.Pids()) })
	w.WaitMetric(0, "mmgate_connections")
	w.WaitMetric(0, "mmgate_backend_connections")
}

// An upgrade starts a fresh process, so growth is measured over a second part that has none.
func TestSoak(t *testing.T) {
	lab.Need(t, "nft")
	span, err := time.ParseDuration(cmp.Or(os.Getenv("MMGATE_SOAK"), "0s"))
	lab.Check(t, err)
	w := newRig(t)
	w.runFaults(span*4/10, append([]fault{upgrade, upgrade}, faults...))

	type gauge struct {
		name  string
		read  func() float64
		slack float64
	}
	loops := w.Metric("go_sched_gomaxprocs_threads")
	gauges := []gauge{
		{"descriptors", func() float64 { return float64(w.FDs()) }, 8 + 4*loops}, // each loop keeps up to two pipes
		{"goroutines", func() float64 { return w.Metric("go_goroutines") }, 8},
		// The collector's goal is twice the live heap, which holds pooled buffers and the replay cache.
		{"heap goal", func() float64 { return w.Metric("go_memstats_next_gc_bytes") }, 24 << 20},
	}
	before := make([]float64, len(gauges))
	for i, g := range gauges {
		before[i] = g.read()
	}
	w.runFaults(span*6/10, faults)
	for i, g := range gauges {
		lab.Eventually(t, fmt.Sprintf("%s to fall back to %v", g.name, before[i]), func() bool { return g.read() <= before[i]+g.slack })
		t.Logf("%s: %.0f, then %.0f", g.name, before[i], g.read())
	}
	t.Logf("%d checked exchanges; %d connections lost that had no healthy path", w.exchanges.Load(), w.expectedLosses.Load())
	if panics := w.Metric("mmgate_panics_total"); panics > 0 {
		t.Errorf("%v panics", panics)
	}
}
