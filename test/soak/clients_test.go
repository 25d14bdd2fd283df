package soak

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

// outages counts the starts and ends of the periods in which some clients have no healthy path, so it is odd during one.
type outages struct{ atomic.Int64 }

func (o *outages) during(f func()) {
	o.Add(1)
	defer o.Add(1)
	f()
}

// since returns a function that reports whether an outage has overlapped the time from now until its call.
func (o *outages) since() func() bool {
	then := o.Load()
	return func() bool { return then%2 == 1 || o.Load() != then }
}

// A client is an open connection.
type client struct {
	exchange func() error // moves and checks some bytes
	leave    func()       // may be nil
}

// A kind of client opens its connections in one way.
type kind struct {
	name, addr string
	open       func(*rig, net.Conn, *rand.Rand) (client, error)
	reopens    bool // an upgrade closes its connections, for the app to open new ones
}

var errLost = errors.New("the connection was lost")

func (*rig) telegramClient(conn net.Conn, random *rand.Rand) (client, error) {
	c, err := mt.Handshake(conn, mt.Options{
		Secret: mt.Secret(random.IntN(users)), Mode: mt.Modes[random.IntN(len(mt.Modes))], HelloSize: 517 + 1300*random.IntN(2),
	})
	return client{exchange: func() error { return someTraffic(c, random) }}, err
}

func someTraffic(c *mt.Conn, random *rand.Rand) error {
	return []func(int) error{c.Echo, c.Download, c.Upload}[random.IntN(3)](1 << (6 + random.IntN(12)))
}

func (*rig) plainClient(conn net.Conn, random *rand.Rand) (client, error) {
	return client{exchange: func() error { return fake.RoundTrip(conn, mt.Pattern(1+random.IntN(1<<18))) }}, nil
}

var kinds = []kind{
	{name: "direct", addr: lab.Edge4 + ":443", open: (*rig).telegramClient},
	{name: "workers", addr: lab.Addr(lab.Edge6, 444), open: (*rig).telegramClient},
	{name: "workers", addr: lab.Edge4 + ":445", open: (*rig).telegramClient},
	{name: "plain", addr: lab.Edge4 + ":2222", open: (*rig).plainClient},
	{name: "TLS", addr: lab.Edge4 + ":2223", open: (*rig).tlsClient},
	{name: "hop", addr: lab.Edge4 + ":446", open: (*rig).telegramClient, reopens: true},
	{name: "site", addr: lab.Edge4 + ":443", open: (*rig).visitor, reopens: true},
	{name: "WEB", addr: lab.Edge4 + ":443", open: (*rig).webClient, reopens: true},
}

// startClients starts two clients of each kind: one that keeps reconnecting, and one that stays.
func (w *rig) startClients() (stop func()) {
	done := make(chan struct{})
	var running sync.WaitGroup
	for i, k := range kinds {
		for _, exchanges := range []int{2, 1 << 30} {
			random := rand.New(rand.NewPCG(uint64(i), uint64(exchanges)))
			running.Go(func() {
				for !w.T.Failed() && !isClosed(done) {
					time.Sleep(pause)
					if err := w.visit(k, random, exchanges, done); err != nil {
						w.T.Errorf("a %s client of %s, while %v: %v", k.name, k.addr, w.fault.Load(), err)
					}
				}
			})
		}
	}
	return sync.OnceFunc(func() {
		close(done)
		running.Wait()
	})
}

// pause comes before each connection and each exchange.
const pause = 10 * time.Millisecond

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// visit is one connection. It returns an error for a wrong byte, and for a loss that no outage explains.
func (w *rig) visit(k kind, random *rand.Rand, exchanges int, done <-chan struct{}) error {
	workerDied, noRoom, upgraded := w.workerDies.since(), w.noDescriptors.since(), w.upgrades.since()
	established := false
	err := func() error {
		conn, err := w.Client.TryDial("tcp", "", k.addr)
		if err != nil {
			return err
		}
		defer conn.Close()
		c, err := k.open(w, conn, random)
		if c.leave != nil {
			defer c.leave()
		}
		for i := 0; err == nil && i < exchanges && !isClosed(done); i++ {
			time.Sleep(pause)
			diedMeanwhile := w.workerDies.since()
			if err = errors.Join(conn.SetDeadline(time.Now().Add(lab.Patience)), c.exchange()); err == nil {
				established, workerDied = true, diedMeanwhile // its worker has outlived any earlier outage
				w.exchanges.Add(1)
			}
		}
		return err
	}()
	_, failed := errors.AsType[*net.OpError](err)
	switch lost := failed || errors.Is(err, errLost) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF); {
	case err == nil:
		return nil
	case !lost:
		return fmt.Errorf("wrong bytes: %w", err)
	case k.name == "workers" && workerDied(), k.reopens && upgraded(),
		(!established || k.name == "site") && noRoom(): // the site opens a file for each request
		w.expectedLosses.Add(1)
		return nil
	default:
		return fmt.Errorf("lost: %w", err)
	}
}
