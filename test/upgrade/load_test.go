package upgrade

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
)

// A load repeats steps in the background until stop. Any error fails the test.
type load struct {
	*rig
	done    chan struct{}
	running sync.WaitGroup
	steps   []*atomic.Int64
	stop    func()
}

func (r *rig) newLoad() *load {
	l := &load{rig: r, done: make(chan struct{})}
	l.stop = sync.OnceFunc(func() {
		close(l.done)
		l.running.Wait()
	})
	r.T.Cleanup(l.stop)
	return l
}

func (l *load) repeat(pause time.Duration, step func(n int) error) {
	steps := new(atomic.Int64)
	l.steps = append(l.steps, steps)
	l.running.Go(func() {
		for n := 0; ; n++ {
			select {
			case <-l.done:
				return
			case <-time.After(pause):
			}
			if err := step(n); err != nil {
				l.T.Error(err)
				return
			}
			steps.Add(1)
		}
	})
}

// keepBusy alternates messages, which the gateway copies, with bursts, which it splices if it can.
func (l *load) keepBusy(s *stream) {
	l.repeat(120*time.Millisecond, func(n int) error { return s.echo([]int{unit, 20 * unit, 5 * unit, 96 << 10}[n%4]) })
}

// keepArriving has clients come and go, some of whom are in their handshake at any time.
func (l *load) keepArriving(paths ...path) {
	l.repeat(50*time.Millisecond, func(n int) error {
		s, err := l.dial(paths[n%len(paths)])
		if err != nil {
			return err
		}
		if err := s.open(3, 20, 30); err != nil {
			return err
		}
		return s.hangUp()
	})
}

// keepFlow sends numbered datagrams, none of which may be lost.
func (l *load) keepFlow() {
	conn := l.Client.DialUDP(lab.Edge4 + ":5353")
	l.repeat(50*time.Millisecond, func(n int) error {
		return errors.Join(conn.SetDeadline(time.Now().Add(lab.Patience)), fake.RoundTrip(conn, fmt.Append(nil, "datagram ", n)))
	})
}

// settle waits until every client has done another step.
func (l *load) settle() {
	l.T.Helper()
	before := make([]int64, len(l.steps))
	for i, steps := range l.steps {
		before[i] = steps.Load()
	}
	for i, steps := range l.steps {
		lab.Eventually(l.T, "more traffic", func() bool { return steps.Load() > before[i] || l.T.Failed() })
	}
	if l.T.Failed() {
		l.T.FailNow()
	}
}
