package mask

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"mmgate/gateway/internal/mtproto"
)

const (
	refreshEvery = 10 * time.Minute
	firstRetry   = time.Second // doubles up to lastRetry; also the least time between two rounds
	lastRetry    = time.Minute
)

// ErrLoop means that a mask site is the gateway itself.
var ErrLoop = errors.New("it leads back to this gateway; set mtproto.mask to the web server's own address")

// Status is what is known about one site.
type Status struct {
	Domain  string
	Target  string           // host:port, or a socket's path
	Addrs   []netip.AddrPort // where visitors go, best first
	Shape   mtproto.Shape    // a common one until Learnt is set
	Learnt  time.Time        // when Shape was last measured
	Checked time.Time        // when the last round of lookup and probes ended
	Err     error            // why that round learnt nothing
	IsLocal bool             // visitors go to the gateway's own site
}

// siteState is immutable once published.
type siteState struct {
	Status
	measured mtproto.Suite // the suite under which Shape.Flight was measured
	ecdsa    bool          // the flight holds a signature whose length varies
}

type settings struct {
	Target
	group   mtproto.Group
	own     []netip.AddrPort
	primary bool
}

// Site is one domain's mask. The fields of its Target are readable.
type Site struct {
	settings
	known  atomic.Pointer[siteState]
	probes [maxAddrs]atomic.Pointer[sentProbe] // the latest to each address

	reprobe chan struct{}
	changed chan struct{} // unlike reprobe, it also cuts a pause short
	tried   chan struct{} // closed after the first round
	stop    context.CancelFunc
}

func newSite(set settings, inherited *siteState, stop context.CancelFunc) *Site {
	s := &Site{settings: set, reprobe: make(chan struct{}, 1), changed: make(chan struct{}, 1), tried: make(chan struct{}), stop: stop}
	// The sizes that Telegram's own proxy uses for a site it cannot measure.
	shape := mtproto.Shape{Group: mtproto.X25519, KeyShareFirst: true, Flight: 2500 + rand.IntN(1120)}
	k := siteState{Status: Status{Domain: set.Domain, Target: set.address(), Shape: shape}, measured: mtproto.AES128}
	if inherited != nil {
		k = *inherited
	}
	if addr, err := netip.ParseAddr(set.Host); err == nil {
		k.Addrs = []netip.AddrPort{netip.AddrPortFrom(addr.Unmap(), set.Port)}
	}
	k.Addrs = withoutOwn(k.Addrs, set.own)
	k.IsLocal = k.IsLocal || set.alwaysLocal()
	s.known.Store(&k)
	return s
}

func (t Target) exists() bool { return t.Host != "" || t.Unix != "" || t.Local }

func (t Target) alwaysLocal() bool { return t.Local && t.Host == "" }

func (t Target) address() string {
	if t.alwaysLocal() {
		return "of the gateway itself"
	}
	if t.Unix != "" {
		return t.Unix
	}
	return net.JoinHostPort(t.Host, strconv.Itoa(int(t.Port)))
}

// Primary reports whether this is the first target's site.
func (s *Site) Primary() bool { return s.primary }

// Usable reports whether there is anywhere to send a visitor: the gateway's own site, Unix, or else Addrs.
func (s *Site) Usable() bool { return s.IsLocal() || s.Unix != "" || len(s.Addrs()) > 0 }

// IsLocal reports whether visitors go to the gateway's own site.
func (s *Site) IsLocal() bool { return s.known.Load().IsLocal }

// Addrs returns the site's addresses, those that answered the last probe first. Do not change the slice.
func (s *Site) Addrs() []netip.AddrPort { return s.known.Load().Addrs }

// Failed tells the site that a visitor could not be connected, or may be going round in circles,
// so that it is looked up and probed again soon.
func (s *Site) Failed() { signal(s.reprobe) }

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Shape returns the shape in which the site would answer this offer.
func (s *Site) Shape(offer mtproto.Offer) mtproto.Shape {
	k := s.known.Load()
	shape := k.Shape
	if s.group != 0 {
		shape.Group = s.group
	}
	shape.Flight += finishedLen(shape.Fit(offer).Suite) - finishedLen(k.measured)
	if k.ecdsa {
		shape.Flight += rand.IntN(2) - rand.IntN(2) // each of its two numbers may need a leading zero
	}
	return shape.Fit(offer)
}

// finishedLen is the size of the hash that ends a server's flight.
func finishedLen(suite mtproto.Suite) int {
	if suite == mtproto.AES256 {
		return 48
	}
	return 32
}

// watch keeps the site's state fresh until ctx ends.
func (s *Site) watch(ctx context.Context, m *Mask) {
	tried := sync.OnceFunc(func() { close(s.tried) })
	defer tried()
	for pause := firstRetry; s.exists(); pause = min(2*pause, lastRetry) {
		before := s.known.Load()
		k := s.refresh(ctx, m, *before)
		if ctx.Err() != nil {
			return
		}
		s.known.Store(&k)
		if !k.IsLocal { // our own site fails only for lack of a certificate, which is reported elsewhere
			s.report(m, before.Err, k.Err)
		}
		tried()
		if before.Err != nil && k.Err == nil {
			pause = firstRetry
		}
		// The pause comes first and grows, so that visitors' failures cannot make us hammer the site.
		changed := s.sleep(ctx, pause, nil)
		if k.Err == nil && !changed {
			began := time.Now()
			s.sleep(ctx, refreshEvery+rand.N(refreshEvery/2), s.reprobe)
			if time.Since(began) > lastRetry {
				pause = firstRetry
			}
		}
		if ctx.Err() != nil {
			return
		}
	}
}

func (s *Site) report(m *Mask, before, now error) {
	switch {
	case now != nil && (before == nil || errors.Is(now, ErrLoop) != errors.Is(before, ErrLoop)):
		m.log.Warn("cannot learn from the mask site; users are still served", "domain", s.Domain, "err", now)
	case now == nil && before != nil:
		m.log.Info("the mask site answers again", "domain", s.Domain)
	}
}

// sleep reports whether it ended because the site has changed.
func (s *Site) sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) (changed bool) {
	select {
	case <-s.changed:
		return true
	case <-time.After(d):
	case <-wake:
	case <-ctx.Done():
	}
	return false
}

// refresh looks the site up and probes it. Whatever cannot be found out stays as it is in k.
func (s *Site) refresh(ctx context.Context, m *Mask, k siteState) siteState {
	var best probeResult
	switch {
	case s.alwaysLocal():
	case s.Unix != "":
		best = s.probe(ctx, 0, dialer("unix", s.Unix))
	default:
		k.Addrs, best = s.probeHost(ctx, m, k.Addrs)
	}
	if errors.Is(k.Err, ErrLoop) && errors.Is(best.err, os.ErrDeadlineExceeded) {
		k.Addrs, best.err = nil, ErrLoop // a gateway too busy to see its probe has not fixed the loop
	}
	k.IsLocal = s.alwaysLocal() || s.Local && (errors.Is(best.err, ErrLoop) || k.IsLocal && best.err != nil)
	if k.IsLocal && m.DialLocal != nil {
		best = s.probe(ctx, 0, func(context.Context) (net.Conn, error) { return m.DialLocal() })
	}
	k.Checked, k.Err = time.Now(), nil
	if best.err != nil {
		k.Err = fmt.Errorf("mask site %s: %w", k.Target, best.err)
	} else {
		k.Shape, k.measured, k.ecdsa, k.Learnt = best.shape, best.measured, best.ecdsa, k.Checked
	}
	return k
}
