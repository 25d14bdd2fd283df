package soak

import (
	"cmp"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/pki"
	"mmgate/test/internal/testbed"
	"mmgate/test/internal/webapp"
)

const (
	users  = 20
	victim = "127.0.0.1:8081"

	tlsEcho    = "127.0.0.1:23"
	closedPort = "127.0.0.1:1"
	farIP      = "203.0.113.2"
)

var rekey, hopSecret = mt.Secret("rekey"), mt.Secret("hop")

func workerSecrets() []string {
	secrets := []string{rekey}
	for i := range users {
		secrets = append(secrets, mt.Secret(i))
	}
	return secrets
}

// withSite writes a config whose mask is the gateway's own site.
func (w *rig) withSite(c testbed.Config) string {
	c.Tables += fmt.Sprintf("[tls]\ncerts = [%s]\n[site]\nroot = %q\n", w.cert.TOML(), filepath.Join(w.Dir, "www"))
	return strings.Replace(c.String(), `mask = "`+testbed.SiteAddr+`"`, "", 1)
}

func (w *rig) config(stateDir string) string {
	const patient = "connect_timeout = \"50s\"\n"
	const probed = patient + "balance = \"round-robin\"\nhealth_interval = \"200ms\"\nhealth_timeout = \"1s\"\n"
	c := testbed.Config{
		Top: fmt.Sprintf("state_dir = %q", stateDir), MTProto: "modes = [\"tls\", \"secure\", \"classic\", \"web\"]\nsplit_reply = 200",
		Tables: testbed.Listener(2222, "tcp", "echo") + testbed.Pool("echo", patient, "127.0.0.1:22") +
			testbed.Listener(444, "mtproto", "workers444") + testbed.Listener(445, "mtproto", "workers445") +
			testbed.Pool("workers444", probed+fmt.Sprintf("source = \"gateway\"\nrekey = %q", rekey), "127.0.0.1:8080", victim) +
			testbed.Pool("workers445", probed, "127.0.0.1:8080", victim) +
			fmt.Sprintf("[[listen]]\naddr = \":2223\"\nprotocol = \"tcp\"\ntls = true\n[[listen.rule]]\nname = [%q]\nto = \"secure\"\n", mt.Domain) +
			testbed.Pool("secure", patient+"tls = true\ntls_verify = false", tlsEcho) +
			testbed.Listener(446, "mtproto", "hop") + testbed.Pool("hop", patient+fmt.Sprintf("hop_secret = %q\nhealth_timeout = \"50s\"", hopSecret), farIP+":443") +
			fmt.Sprintf("[[webhook]]\nurl = \"http://%s/\"\nsecret = \"whsec_%s\"\n", closedPort, base64.StdEncoding.EncodeToString(mt.Pattern(32))),
	}
	for i := range users {
		c.Users += fmt.Sprintf("user%d = %q\n", i, mt.Secret(i))
	}
	return w.withSite(c)
}

type rig struct {
	*testbed.Bed
	victim   *fake.Telegram
	ca       *pki.CA
	cert     *pki.Issued
	webPages []string // by user

	fault                               atomic.Value // its name
	workerDies, noDescriptors, upgrades outages
	exchanges, expectedLosses, fillers  atomic.Int64
}

func newRig(t *testing.T) *rig {
	w := &rig{Bed: testbed.New(t).WithTelegram(), ca: pki.NewCA(t)}
	w.cert = w.ca.For(mt.Domain)
	w.Write("www/page.bin", string(sitePage))
	fake.NewEcho(t, tls.NewListener(w.Edge.Listen(tlsEcho), &tls.Config{Certificates: []tls.Certificate{w.cert.TLS}}))
	fake.NewEcho(t, w.Edge.Listen("127.0.0.1:22"))
	fake.NewWorker(t, w.Edge.Listen("127.0.0.1:8080"), workerSecrets()...)
	w.victim = fake.NewWorker(t, w.Edge.Listen(victim), workerSecrets()...)

	state := lab.Dir(t)
	lab.Check(t, unix.Mount("tmpfs", state, "tmpfs", 0, "size=64m,mode=700"))
	t.Cleanup(func() { lab.Check(t, unix.Unmount(state, unix.MNT_DETACH)) })
	w.startFarEnd()
	w.Run(w.config(state))
	for i := range users {
		page, err := webapp.PageOf(w.User(fmt.Sprint("user", i)).Links.Web[0])
		lab.Check(t, err)
		w.webPages = append(w.webPages, page)
	}
	return w
}

// startFarEnd starts the second of two hops. Its first way out is dead.
func (w *rig) startFarEnd() {
	host := lab.NewHost(w.T)
	lab.Link(w.Edge, host, "203.0.113.0/24")
	fake.NewDC(w.T, host.Listen(testbed.DCAddr))
	w.Another(host, "").Run(w.withSite(testbed.Config{
		Telegram: fmt.Sprintf(`egress = [{ socks5 = "socks5://%s" }, {}]`, closedPort), Tables: fmt.Sprintf("[hop]\nsecrets = [%q]\n", hopSecret),
	}))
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
