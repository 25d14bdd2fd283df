package soak

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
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
	var text strings.Builder
	fmt.Fprintf(&text, `state_dir = %q
[mtproto]
modes = ["tls", "secure", "classic"]
domain = "example.org"
mask = "127.0.0.1:8443"
[telegram.dc]
2 = ["127.0.0.1:4430"]
[[listen]]
addr = ":443"
to = "telegram"
[[listen]]
addr = ":2222"
protocol = "tcp"
to = "echo"
[pool.echo]
backends = ["127.0.0.1:22"]
connect_timeout = "50s"
`, stateDir)
	for port, setting := range map[int]string{444: fmt.Sprintf("source = \"gateway\"\nrekey = %q", rekey), 445: ""} {
		fmt.Fprintf(&text, `[[listen]]
addr = ":%[1]d"
to = "workers%[1]d"
[pool.workers%[1]d]
backends = ["127.0.0.1:8080", %[2]q]
balance = "round-robin"
health_interval = "200ms"
health_timeout = "1s"
connect_timeout = "50s"
%[3]s
`, port, victim, setting)
	}
	text.WriteString("[users.secrets]\n")
	for i := range users {
		fmt.Fprintf(&text, "user%d = %q\n", i, mt.Secret(i))
	}
	return text.String()
}

type world struct {
	*lab.Gateway
	t            *testing.T
	client, edge *lab.Host
	victim       *fake.Telegram

	fault                       atomic.Value // its name
	workerDies, noDescriptors   excuse
	exchanges, excused, fillers atomic.Int64
}

func newWorld(t *testing.T) *world {
	w := &world{t: t}
	w.client, w.edge = lab.Pair(t)
	fake.NewDC(t, w.edge.Listen("127.0.0.1:4430"))
	fake.NewSite(t, w.edge.Listen("127.0.0.1:8443"))
	fake.NewEcho(t, w.edge.Listen("127.0.0.1:22"))
	fake.NewWorker(t, w.edge.Listen("127.0.0.1:8080"), workerSecrets()...)
	w.victim = fake.NewWorker(t, w.edge.Listen(victim), workerSecrets()...)

	state := lab.Dir(t)
	lab.Check(t, unix.Mount("tmpfs", state, "tmpfs", 0, "size=64m,mode=700"))
	t.Cleanup(func() { lab.Check(t, unix.Unmount(state, unix.MNT_DETACH)) })
	w.Gateway = w.edge.Start(config(state))
	return w
}

// traffic waits until the clients have done some more.
func (w *world) traffic() {
	w.t.Helper()
	goal := w.exchanges.Load() + 40
	lab.Eventually(w.t, "more traffic", func() bool { return w.exchanges.Load() >= goal || w.t.Failed() })
}

// endure causes the faults in turn, under load, at least once and until the time is up. Then it
// waits until the gateway is at rest.
func (w *world) endure(span time.Duration, faults []fault) {
	stop := w.crowd()
	defer stop()
	for end, first := time.Now().Add(span), true; first || time.Now().Before(end); first = false {
		for _, f := range faults {
			w.traffic()
			w.fault.Store(f.name)
			f.cause(w)
			if w.t.Failed() {
				w.t.FailNow()
			}
		}
	}
	w.traffic()
	stop()
	lab.EventuallyEqual(w.t, "the number of processes", 1, func() int { return len(w.Pids()) })
	w.WaitMetric(0, "mmgate_connections")
	w.WaitMetric(0, "mmgate_backend_connections")
}

// An upgrade starts a fresh process, so growth is measured over a second part that has none.
func TestSoak(t *testing.T) {
	span, err := time.ParseDuration(cmp.Or(os.Getenv("MMGATE_SOAK"), "0s"))
	lab.Check(t, err)
	w := newWorld(t)
	w.endure(span*4/10, append([]fault{upgrade, upgrade}, faults...))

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
	w.endure(span*6/10, faults)
	for i, g := range gauges {
		lab.Eventually(t, fmt.Sprintf("%s to fall back to %v", g.name, before[i]), func() bool { return g.read() <= before[i]+g.slack })
		t.Logf("%s: %.0f, then %.0f", g.name, before[i], g.read())
	}
	t.Logf("%d checked exchanges; %d connections lost that had no healthy path", w.exchanges.Load(), w.excused.Load())
	if panics := w.Metric("mmgate_panics_total"); panics > 0 {
		t.Errorf("%v panics", panics)
	}
}
