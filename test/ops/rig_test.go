package ops

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

const (
	direct  = lab.Edge4 + ":443"  // MTProto to the DC
	workers = lab.Edge4 + ":444"  // MTProto to a rekeyed worker
	plain   = lab.Edge4 + ":2222" // TCP to a banner
	udp     = lab.Edge4 + ":5353"
)

var alice, rekey = mt.Secret("alice"), mt.Secret("rekey")

// config is what every test starts from. top goes before the first table.
func config(top string) string {
	return fmt.Sprintf(`%s
[[listen]]
addr = ":443"
to = "telegram"
[[listen]]
addr = ":444"
to = "workers"
[[listen]]
addr = ":2222"
protocol = "tcp"
to = "banner"
[[listen]]
addr = ":5353"
protocol = "udp"
to = "datagrams"
idle_timeout = "2s"
[pool.workers]
backends = ["127.0.0.1:8080"]
rekey = %q
connect_timeout = "50s"
[pool.banner]
backends = ["127.0.0.1:22"]
connect_timeout = "50s"
[pool.datagrams]
backends = ["127.0.0.1:53"]
[mtproto]
modes = ["tls", "secure"]
domain = "example.org"
mask = "127.0.0.1:8443"
[telegram.dc]
2 = ["127.0.0.1:4430"]
[users.secrets]
alice = %q
`, top, rekey, alice)
}

type rig struct {
	*lab.Gateway
	t            *testing.T
	client, edge *lab.Host
	real         string // the binary under test, to which Binary is a link
}

// newRig prepares a gateway whose binary can be replaced. It does not run yet.
func newRig(t *testing.T, top string) *rig {
	t.Parallel()
	r := &rig{t: t}
	r.client, r.edge = lab.Pair(t)
	fake.NewDC(t, r.edge.Listen("127.0.0.1:4430"))
	fake.NewWorker(t, r.edge.Listen("127.0.0.1:8080"), rekey)
	fake.NewSite(t, r.edge.Listen("127.0.0.1:8443"))
	fake.NewBanner(t, r.edge.Listen("127.0.0.1:22"))
	fake.NewUDPEcho(t, r.edge.ListenUDP("127.0.0.1:53"))
	r.Gateway = r.edge.NewGateway(config(top))
	r.real, r.Binary = r.Binary, filepath.Join(r.Dir, "mmgate")
	r.install(r.real)
	return r
}

func start(t *testing.T, top string) *rig {
	r := newRig(t, top)
	r.Start()
	return r
}

// install puts a program in the gateway's place on disk.
func (r *rig) install(program string) {
	lab.Check(r.t, os.Symlink(program, r.Binary+".new"))
	lab.Check(r.t, os.Rename(r.Binary+".new", r.Binary))
}

// edit replaces the one place in the base config where from stands.
func (r *rig) edit(from, to string) {
	r.t.Helper()
	if strings.Count(config(""), from) != 1 {
		r.t.Fatalf("%q does not stand once in the config", from)
	}
	r.Configure(strings.Replace(config(""), from, to, 1))
}

// refused runs a command that must exit 1 and say all of want.
func (r *rig) refused(args []string, want ...string) {
	r.t.Helper()
	result := r.Try(args...)
	for _, text := range want {
		if result.Code != 1 || !strings.Contains(result.Stderr, text) {
			r.t.Fatalf("%v: want exit 1 and %q, got %d: %s", args, text, result.Code, result.Output())
		}
	}
}

func (r *rig) connect(addr, secret string) *mt.Conn {
	r.t.Helper()
	return mt.Connect(r.t, r.client.Dial(addr), mt.Options{Secret: secret})
}

// visit connects, exchanges some checked bytes and closes.
func (r *rig) visit(addr string, o mt.Options) error {
	conn, err := r.client.TryDial("tcp", "", addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	c, err := mt.Handshake(conn, o)
	if err != nil {
		return err
	}
	return c.Echo(2000)
}

func (r *rig) banner(addr string) net.Conn {
	r.t.Helper()
	conn := r.client.Dial(addr)
	if peer := fake.ReadBanner(r.t, conn); peer != conn.LocalAddr().String() {
		r.t.Fatalf("the backend sees %s, not %s", peer, conn.LocalAddr())
	}
	return conn
}

type user struct {
	Total int64 `json:"total_octets"`
	Conns int   `json:"current_connections"`
	Links struct{ TLS []string }
}

func readUser(t *testing.T, g *lab.Gateway, name string) user {
	t.Helper()
	_, text := g.API("GET", "/v1/users/"+name, "")
	var answer struct{ Data user }
	lab.Check(t, json.Unmarshal([]byte(text), &answer))
	return answer.Data
}

func (r *rig) waitProcesses(want int) {
	r.t.Helper()
	lab.EventuallyEqual(r.t, "the number of processes", want, func() int { return len(r.Pids()) })
}

// load keeps clients coming, and some connected, until the test ends or stop is called. Any failure fails the test.
type load struct {
	rounds atomic.Int64
	stop   func()
}

func (r *rig) load() *load {
	l, done := new(load), make(chan struct{})
	var running sync.WaitGroup
	repeat := func(what string, step func() error) {
		running.Go(func() {
			for {
				select {
				case <-done:
					return
				case <-time.After(3 * time.Millisecond):
				}
				if err := step(); err != nil {
					r.t.Errorf("%s: %v", what, err)
					return
				}
				l.rounds.Add(1)
			}
		})
	}
	for _, addr := range []string{direct, workers} {
		lasting := r.connect(addr, alice)
		repeat("an open connection to "+addr, func() error {
			return cmp.Or(lasting.SetDeadline(time.Now().Add(lab.Patience)), lasting.Echo(3000))
		})
		for _, mode := range []mt.Mode{mt.TLS, mt.Secure} {
			repeat("a new client of "+addr, func() error { return r.visit(addr, mt.Options{Secret: alice, Mode: mode}) })
		}
	}
	lasting := r.banner(plain)
	repeat("an open TCP connection", func() error {
		return cmp.Or(lasting.SetDeadline(time.Now().Add(lab.Patience)), fake.RoundTrip(lasting, mt.Pattern(3000)))
	})
	l.stop = sync.OnceFunc(func() {
		close(done)
		running.Wait()
	})
	r.t.Cleanup(l.stop)
	return l
}

// settle waits until the clients have done some more, so that each change meets traffic.
func (l *load) settle(t *testing.T) {
	t.Helper()
	goal := l.rounds.Load() + 7
	lab.Eventually(t, "more traffic", func() bool { return l.rounds.Load() >= goal || t.Failed() })
}

// waitCut waits until the gateway has ended a connection.
func waitCut(t *testing.T, c *mt.Conn) {
	t.Helper()
	if _, err := c.Recv(); err == nil || os.IsTimeout(err) {
		t.Fatalf("the connection was not cut: %v", err)
	}
}
