package ops

import (
	"cmp"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

const (
	direct  = lab.Edge4 + ":443"  // MTProto to the DC
	workers = lab.Edge4 + ":444"  // MTProto to a rekeyed worker
	plain   = lab.Edge4 + ":2222" // TCP to a banner
)

var alice, rekey = mt.Secret("alice"), mt.Secret("rekey")

// config is what every test starts from. top goes before the first table, and a user's line may follow.
func config(top string) string {
	const patient = "connect_timeout = \"50s\"\n"
	return testbed.Config{
		Top: top, Users: testbed.Secrets("alice"),
		Tables: testbed.Listener(444, "mtproto", "workers") + testbed.Listener(2222, "tcp", "banner") +
			testbed.Listener(5353, "udp", "datagrams") + "idle_timeout = \"2s\"\n" +
			testbed.Pool("workers", patient+fmt.Sprintf("rekey = %q", rekey), "127.0.0.1:8080") +
			testbed.Pool("banner", patient, "127.0.0.1:22") + testbed.Pool("datagrams", "", "127.0.0.1:53"),
	}.String()
}

type rig struct{ *testbed.Bed }

// newRig prepares a gateway that does not run yet.
func newRig(t *testing.T, top string) *rig {
	t.Parallel()
	r := &rig{Bed: testbed.New(t).WithTelegram()}
	fake.NewWorker(t, r.Edge.Listen("127.0.0.1:8080"), rekey)
	fake.NewBanner(t, r.Edge.Listen("127.0.0.1:22"))
	fake.NewUDPEcho(t, r.Edge.ListenUDP("127.0.0.1:53"))
	r.Configure(config(top))
	return r
}

func start(t *testing.T, top string) *rig {
	r := newRig(t, top)
	r.Start()
	return r
}

// edit replaces the one place in the base config where from stands.
func (r *rig) edit(from, to string) {
	r.T.Helper()
	if strings.Count(config(""), from) != 1 {
		r.T.Fatalf("%q does not stand once in the config", from)
	}
	r.Configure(strings.Replace(config(""), from, to, 1))
}

// refused runs a command that must exit 1 and say all of want.
func (r *rig) refused(args []string, want ...string) {
	r.T.Helper()
	result := r.Try(args...)
	for _, text := range want {
		if result.Code != 1 || !strings.Contains(result.Stderr, text) {
			r.T.Fatalf("%v: want exit 1 and %q, got %d: %s", args, text, result.Code, result.Output())
		}
	}
}

func (r *rig) connect(addr, secret string) *mt.Conn {
	r.T.Helper()
	return mt.Connect(r.T, r.Client.Dial(addr), mt.Options{Secret: secret})
}

func (r *rig) banner(addr string) net.Conn {
	r.T.Helper()
	conn := r.Client.Dial(addr)
	if peer := fake.ReadBanner(r.T, conn); peer != conn.LocalAddr().String() {
		r.T.Fatalf("the backend sees %s, not %s", peer, conn.LocalAddr())
	}
	return conn
}

func (r *rig) waitProcesses(want int) {
	r.T.Helper()
	lab.EventuallyEqual(r.T, "the number of processes", want, func() int { return len(r.Pids()) })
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
					r.T.Errorf("%s: %v", what, err)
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
			repeat("a new client of "+addr, func() error { return r.Visit(addr, mt.Options{Secret: alice, Mode: mode}) })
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
	r.T.Cleanup(l.stop)
	return l
}

// settle waits until the clients have done some more, so that each change meets traffic.
func (l *load) settle(t *testing.T) {
	t.Helper()
	goal := l.rounds.Load() + 7
	lab.Eventually(t, "more traffic", func() bool { return l.rounds.Load() >= goal || t.Failed() })
}
