package e2e

import (
	"cmp"
	"fmt"
	"io"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

const (
	port     = 443
	dcAddr   = testbed.DCAddr
	siteAddr = testbed.SiteAddr
)

var (
	alice, bob, gate = mt.Secret("alice"), mt.Secret("bob"), mt.Secret("gate")

	edge4, edge6 = lab.Addr(lab.Edge4, port), lab.Addr(lab.Edge6, port)
)

// A rig is a gateway for alice and bob, with a DC and a mask site beside it.
type rig struct{ *testbed.Bed }

type config = testbed.Config

func newRig(t *testing.T) *rig {
	t.Parallel()
	return &rig{testbed.New(t).WithTelegram()}
}

func (r *rig) start(c config) *rig {
	r.T.Helper()
	r.Run(withUsers(c))
	return r
}

func withUsers(c config) string {
	c.Users += "\n" + testbed.Secrets("alice", "bob")
	return c.String()
}

// pool returns a config that leads to one pool, named workers.
func pool(settings string, backends ...string) config {
	return config{To: "workers", Tables: testbed.Pool("workers", settings, backends...)}
}

// connect is a client over IPv4 that has had one echo. By default it is alice.
func (r *rig) connect(o mt.Options) *mt.Conn {
	r.T.Helper()
	o.Secret = cmp.Or(o.Secret, alice)
	return mt.Connect(r.T, r.Client.Dial(edge4), o)
}

// wantMasked sends a first flight, and checks that the mask site gets it and answers.
func (r *rig) wantMasked(addr string, flight []byte) {
	r.T.Helper()
	conn := r.Client.Dial(addr)
	defer conn.Close()
	_, err := conn.Write(flight)
	lab.Check(r.T, err)
	r.Site.WaitFor(r.T, flight)
	lab.Check(r.T, conn.CloseWrite())
	if answer, err := io.ReadAll(conn); len(answer) == 0 {
		r.T.Fatalf("the mask site's answer did not come back: %v", err)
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
	{"direct", func(r *rig, c config) *fake.Telegram { return r.start(c).DC }},
	{"worker", func(r *rig, c config) *fake.Telegram { return r.startWithWorker(c, "", bob, alice) }},
	{"rekey", func(r *rig, c config) *fake.Telegram { return r.startWithWorker(c, rekey, gate) }},
}

var rekey = fmt.Sprintf("rekey = %q\n", gate)

func (r *rig) startWithWorker(c config, settings string, secrets ...string) *fake.Telegram {
	worker := fake.NewWorker(r.T, r.Edge.Listen("127.0.0.1:8080"), secrets...)
	c.To, c.Tables = "workers", c.Tables+"\n"+testbed.Pool("workers", settings+noProbes, worker.Addr())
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
