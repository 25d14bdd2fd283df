package bench

import (
	"cmp"
	"math"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"mmgate/test/internal/mt"
)

const (
	messageSize = 200
	clientNet   = "10.0.0.0/8"
)

// An addressBook hands out addresses of clientNet, each in a /24 of its own
// until those run out.
type addressBook struct{ used atomic.Uint32 }

func (b *addressBook) next() (serial int, addr string) {
	n := b.used.Add(1)
	return int(n), netip.AddrFrom4([4]byte{10, byte(n), byte(n >> 8), byte(1 + n>>16)}).String()
}

// newcomer is a user at an address that the proxy has not seen. Even a few
// newcomers are spread evenly over the table, as steps of the golden ratio are.
func (p *proxy) newcomer(mode mt.Mode) caller {
	serial, from := p.addresses.next()
	_, place := math.Modf(float64(serial) * math.Phi)
	return caller{from: from, user: int(place * float64(p.users)), mode: mode}
}

// together runs fn in n goroutines, and returns the first error.
func together(n int, fn func(i int) error) error {
	var group sync.WaitGroup
	failures := make([]error, n)
	for i := range n {
		group.Go(func() { failures[i] = fn(i) })
	}
	group.Wait()
	return cmp.Or(failures...)
}

// spread does count jobs, width at a time.
func spread(count, width int, job func(i int) error) error {
	return together(width, func(lane int) error {
		for i := lane; i < count; i += width {
			if err := job(i); err != nil {
				return err
			}
		}
		return nil
	})
}

// repeat does step in each of width lanes, at least once and until the time is
// up. It returns the number of steps.
func repeat(width int, span time.Duration, step func(lane int) error) (float64, error) {
	var steps atomic.Int64
	end := time.Now().Add(span)
	err := together(width, func(lane int) error {
		for first := true; first || time.Now().Before(end); first = false {
			if err := step(lane); err != nil {
				return err
			}
			steps.Add(1)
		}
		return nil
	})
	return float64(steps.Load()), err
}

// steady measures one step of a load that runs for a window, after a warm-up.
func (p *proxy) steady(width int, step func(lane int) error) (cost, error) {
	if _, err := repeat(width, p.window/10, step); err != nil {
		return cost{}, err
	}
	return p.measure(func() (float64, error) { return repeat(width, p.window, step) })
}

// connect opens a session and proves it with one echo.
func (p *proxy) connect(c caller, size int) (session, error) {
	s, err := p.dial(c)
	if err != nil {
		return nil, err
	}
	if err := s.Echo(size); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// visit is a short connection: connect, one echo, close.
func (p *proxy) visit(c caller) error {
	s, err := p.connect(c, messageSize)
	if err != nil {
		return err
	}
	return s.Close()
}

type sessions []session

// open makes count sessions that have each echoed size bytes. The caller closes
// them, also after an error.
func (p *proxy) open(count, size int) (sessions, error) {
	const dcs = 5 // one address has too few ports for 100,000 connections
	all := make(sessions, count)
	return all, spread(count, 8, func(i int) (err error) {
		c := p.newcomer(mt.TLS)
		if count > 20_000 {
			c.dc = 1 + i%dcs
		}
		all[i], err = p.connect(c, size)
		return err
	})
}

func (all sessions) close() {
	for _, s := range all {
		if s != nil {
			s.Close()
		}
	}
}

// held measures one step on connections that stay open.
func (p *proxy) held(width int, step func(session) error) (cost, error) {
	all, err := p.open(width, messageSize)
	defer all.close()
	if err != nil {
		return cost{}, err
	}
	return p.steady(width, func(lane int) error { return step(all[lane]) })
}

func roundTrips(p *proxy) ([]float64, error) {
	return perStep(p.held(50, func(s session) error { return s.Echo(messageSize) }))
}

func newcomers(mode mt.Mode) func(*proxy) ([]float64, error) {
	return func(p *proxy) ([]float64, error) {
		return perStep(p.steady(8, func(int) error { return p.visit(p.newcomer(mode)) }))
	}
}

// returningUsers are users who come back from the same address: up to 2,500 of them,
// or as many as the proxy first lets in within two windows.
func returningUsers(p *proxy) ([]float64, error) {
	if p.known == nil {
		for end := time.Now().Add(2 * p.window); len(p.known) < 8 || len(p.known) < manyUsers && time.Now().Before(end); {
			c := p.newcomer(mt.TLS)
			if err := p.visit(c); err != nil {
				return nil, err
			}
			p.known = append(p.known, c)
		}
	}
	var turn atomic.Int64
	return perStep(p.steady(8, func(int) error { return p.visit(p.known[int(turn.Add(1))%len(p.known)]) }))
}

// burst gives µs for each of 2,000 connections that start at once.
func burst(p *proxy) ([]float64, error) {
	const count = 2000
	c, err := p.measure(func() (float64, error) {
		return count, together(count, func(int) error { return p.visit(p.newcomer(mt.TLS)) })
	})
	return perStep(c, err)
}

// idle gives the KB and descriptors that each of count sessions adds.
func idle(count, echoed int) func(*proxy) ([]float64, error) {
	return func(p *proxy) ([]float64, error) {
		all, figures, err := p.growth(count, echoed)
		all.close()
		return figures, err
	}
}

func (p *proxy) growth(count, echoed int) (sessions, []float64, error) {
	// A few connections first bring the code into memory.
	first, err := p.open(16, echoed)
	if err != nil {
		return first, nil, err
	}
	p.settle()
	rss, fds := p.process.RSS(), p.process.FDs()
	all, err := p.open(count, echoed)
	p.settle()
	n := float64(count)
	kilobytes, descriptors := float64(p.process.RSS()-rss)/1e3/n, float64(p.process.FDs()-fds)/n
	return append(all, first...), []float64{kilobytes, math.Round(descriptors*10) / 10}, err
}
