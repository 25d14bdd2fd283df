package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

const (
	port     = 443
	dcAddr   = "127.0.0.1:4430"
	siteAddr = "127.0.0.1:4443"
)

var (
	alice, bob, gate = mt.Secret("alice"), mt.Secret("bob"), mt.Secret("gate")

	edge4, edge6 = lab.Addr(lab.Edge4, port), lab.Addr(lab.Edge6, port)
)

// A rig is a gateway for alice and bob, with a DC and a mask site beside it.
type rig struct {
	t            *testing.T
	client, edge *lab.Host
	dc           *fake.Telegram
	site         *fake.Site
	gw           *lab.Gateway
}

// A config holds what a test changes. Each field but to is lines of TOML.
type config struct {
	to      string // default "telegram"
	top     string
	listen  string
	mtproto string // default: all three modes
	users   string // under [users.secrets]
	dcs     string // under [telegram.dc]; default: the rig's DC for all
	tables  string
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{t: t}
	r.client, r.edge = lab.Pair(t)
	r.dc, r.site = fake.NewDC(t, r.edge.Listen(dcAddr)), fake.NewSite(t, r.edge.Listen(siteAddr))
	return r
}

func (r *rig) start(c config) *rig {
	r.t.Helper()
	r.gw = r.edge.Start(c.text())
	return r
}

func (c config) text() string {
	var everyDC strings.Builder
	for _, dc := range []int{1, 2, 3, 4, 5, 203, 10001, 10002, 10003} {
		fmt.Fprintf(&everyDC, "%d = [%q]\n", dc, dcAddr)
	}
	return fmt.Sprintf(`
		%s
		[[listen]]
		addr = ":%d"
		to = %q
		%s
		[mtproto]
		domain = %q
		mask = %q
		%s
		[users.secrets]
		alice = %q
		bob = %q
		%s
		[telegram]
		middle_config = "none.conf"
		[telegram.dc]
		%s
		%s`, c.top, port, cmp.Or(c.to, "telegram"), c.listen, mt.Domain, siteAddr, cmp.Or(c.mtproto, allModes),
		alice, bob, c.users, cmp.Or(c.dcs, everyDC.String()), c.tables)
}

const allModes = `modes = ["tls", "secure", "classic"]`

// pool returns a config that leads to one pool, named workers.
func pool(settings string, backends ...string) config {
	return config{to: "workers", tables: poolTable("workers", settings, backends...)}
}

func poolTable(name, settings string, backends ...string) string {
	return fmt.Sprintf("[pool.%s]\nbackends = [\"%s\"]\n%s\n", name, strings.Join(backends, `", "`), settings)
}

// connect is a client over IPv4 that has had one echo. By default it is alice.
func (r *rig) connect(o mt.Options) *mt.Conn {
	r.t.Helper()
	o.Secret = cmp.Or(o.Secret, alice)
	return mt.Connect(r.t, r.client.Dial(edge4), o)
}

// wantMasked sends a first flight, and checks that the mask site gets it and answers.
func (r *rig) wantMasked(addr string, flight []byte) {
	r.t.Helper()
	conn := r.client.Dial(addr)
	defer conn.Close()
	_, err := conn.Write(flight)
	lab.Check(r.t, err)
	r.site.WaitFor(r.t, flight)
	lab.Check(r.t, conn.CloseWrite())
	if answer, err := io.ReadAll(conn); len(answer) == 0 {
		r.t.Fatalf("the mask site's answer did not come back: %v", err)
	}
}

func (r *rig) wantRefused(count int, reason string) {
	r.t.Helper()
	r.gw.WaitMetric(float64(count), "mmgate_refused_total", fmt.Sprintf("reason=%q", reason))
}

// wantEnded checks that the gateway ends the connection, with nothing more sent.
func wantEnded(t *testing.T, conn io.Reader) {
	t.Helper()
	if n, err := conn.Read(make([]byte, 1)); n > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("read %d bytes and %v, want the connection's end", n, err)
	}
}

// exercise moves checked bytes both ways, in sizes that take the small and the bulk paths.
func exercise(t *testing.T, c *mt.Conn) {
	t.Helper()
	for _, step := range []func(int) error{c.Echo, c.Download, c.Upload} {
		for _, size := range []int{600, 300_001} {
			if err := step(size); err != nil {
				t.Fatalf("%v client, %v framing, %d bytes: %v", c.Mode, c.Framing, size, err)
			}
		}
	}
}

// kinds are the clients that exist: FakeTLS and classic in any framing, and dd.
func kinds(secret string) (all []mt.Options) {
	for _, mode := range mt.Modes {
		for _, framing := range mt.Framings {
			if mode == mt.TLS || (mode == mt.Secure) == (framing == mt.Padded) {
				all = append(all, mt.Options{Secret: secret, Mode: mode, Framing: framing, Coalesce: len(all)%2 == 0})
			}
		}
	}
	return all
}

// A destination is one of the three ways in which a user is served.
type destination struct {
	name  string
	start func(*rig, config) *fake.Telegram // returns what the clients reach
}

var destinations = []destination{
	{"direct", func(r *rig, c config) *fake.Telegram { return r.start(c).dc }},
	{"worker", func(r *rig, c config) *fake.Telegram { return r.startWithWorker(c, "", bob, alice) }},
	{"rekey", func(r *rig, c config) *fake.Telegram { return r.startWithWorker(c, rekey, gate) }},
}

var rekey = fmt.Sprintf("rekey = %q\n", gate)

func (r *rig) startWithWorker(c config, settings string, secrets ...string) *fake.Telegram {
	worker := fake.NewWorker(r.t, r.edge.Listen("127.0.0.1:8080"), secrets...)
	c.to, c.tables = "workers", c.tables+"\n"+poolTable("workers", settings+noProbes, worker.Addr())
	r.start(c)
	return worker
}

// noProbes is for tests that count on knowing every dial and every backend's state.
const noProbes = "health = \"off\"\n"

func forEachDestination(t *testing.T, c config, test func(*testing.T, *rig, *fake.Telegram)) {
	t.Parallel()
	for _, d := range destinations {
		t.Run(d.name, func(t *testing.T) {
			r := newRig(t)
			test(t, r, d.start(r, c))
		})
	}
}
