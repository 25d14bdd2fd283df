package upstream

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"mmgate/balancer"
	"mmgate/transparent"
)

// This file decides, for TCP and UDP alike, which failures count against a backend.
//
// A dial from a client's address can fail because of that address alone: the backend's host has banned
// it, or routes its replies elsewhere. So such a failure counts only once a control dial, from our own
// address, has failed too.

const (
	controlTimeoutTCP = 1500 * time.Millisecond // allows one lost SYN
	controlTimeoutTLS = 3 * time.Second         // and a handshake
	controlTimeoutUDP = 4 * time.Second         // ARP takes 3 s to give up on a host

	confirmedFor = time.Second      // after a failed control dial, failures need no other
	ignoredFor   = 10 * time.Second // after a good one, those of the same clients are ignored
	maxIgnored   = 64               // clients for each backend

	// misroutedAfter is how many different clients must time out, with no success between them, to show
	// that a backend on another host sends no client's replies back through us.
	misroutedAfter = 3
)

// A Failure is a dial that did not work, or a datagram that drew an ICMP error.
type Failure struct {
	Err  error
	From netip.Addr // the client's address, if the dial was transparent
	UDP  bool
}

// OutOfResources reports a failure that is ours, and that would recur with any other backend.
func (f Failure) OutOfResources() bool {
	return isAny(f.Err, syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM, syscall.ENOSPC) ||
		f.UDP && errors.Is(f.Err, syscall.EAGAIN) // every port of ip_local_port_range is taken
}

// Local reports a failure that arose in this host or from the client's address, and so says nothing
// about the destination.
func (f Failure) Local() bool {
	return f.OutOfResources() || isAny(f.Err,
		transparent.ErrFamily, transparent.ErrSource, transparent.ErrBind,
		syscall.EINVAL,                            // a source that cannot leave this host
		syscall.EADDRNOTAVAIL, syscall.EADDRINUSE, // no free port
		syscall.EPERM, // no capability, or our own firewall
	)
}

func isAny(err error, targets ...error) bool {
	return err != nil && slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// unconfirmed is what is known about one backend's failed transparent dials.
type unconfirmed struct {
	pending   int       // failures that wait for the control dial
	waiting   []Failure // the first maxIgnored of them
	suspected int       // how many of them the balancer has been told of

	confirmed time.Time                // when a control dial last failed
	ignored   map[netip.Addr]time.Time // until when
	timedOut  []netip.Addr             // ignored clients that got no answer, since the last success
}

// DialFailed holds a failure against b if it is b's fault. It neither blocks nor releases b.
func (p *Pool) DialFailed(b *balancer.Backend, f Failure) {
	if f.Local() {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	m, now := p.members[b], time.Now()
	switch {
	case m == nil || !f.From.IsValid() || now.Sub(m.confirmed) < confirmedFor || len(m.timedOut) >= misroutedAfter:
		p.failed(b, f.Err)
	case now.After(m.ignored[f.From]):
		p.confirmLater(b, m, f)
	}
}

// confirmLater holds a failure back until the backend's one control dial ends. The caller holds the lock.
func (p *Pool) confirmLater(b *balancer.Backend, m *member, f Failure) {
	if len(m.waiting) < maxIgnored {
		m.waiting = append(m.waiting, f)
	}
	if !f.UDP { // a healthy backend settles this within a round trip; in UDP it may just stay silent
		m.suspected++
		b.SetSuspected(m.suspected)
	}
	m.pending++
	if m.pending == 1 {
		check := p.controlCheck(m, f.UDP)
		go func() { p.finishControlDial(b, m, Failure{Err: Probe(p.set.ctx, b.Target(), check, nil), UDP: f.UDP}) }()
	}
}

// finishControlDial counts or ignores the failures that waited for a control dial.
func (p *Pool) finishControlDial(b *balancer.Backend, m *member, control Failure) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.members[b] != m: // a reload has removed it
	case control.Err == nil:
		p.ignoreFailures(b, m)
	case !control.Local():
		m.confirmed = time.Now()
		for range m.pending {
			p.failed(b, m.waiting[0].Err)
		}
	}
	m.pending, m.waiting, m.suspected = 0, nil, 0
	b.SetSuspected(0)
}

var errMisrouted = errors.New("it answers the gateway's own address but not clients' addresses; route its replies through this host")

// ignoreFailures handles the failures of a backend that answered the control dial. The caller holds the lock.
func (p *Pool) ignoreFailures(b *balancer.Backend, m *member) {
	now := time.Now()
	if m.ignored == nil {
		m.ignored = map[netip.Addr]time.Time{}
	}
	maps.DeleteFunc(m.ignored, func(_ netip.Addr, until time.Time) bool { return now.After(until) })
	for _, f := range m.waiting {
		if len(m.ignored) < maxIgnored {
			m.ignored[f.From] = now.Add(ignoredFor)
		}
		// Replies from loopback depend on our own routing, so their loss is not the backend's fault.
		unanswered := errors.Is(f.Err, syscall.ETIMEDOUT) && !b.Target().Addr.Addr().IsLoopback()
		if unanswered && !slices.Contains(m.timedOut, f.From) {
			m.timedOut = append(m.timedOut, f.From)
			p.timeouts.Add(1)
		}
	}
	if len(m.timedOut) >= misroutedAfter {
		p.failed(b, errMisrouted)
		return
	}
	f := m.waiting[0]
	p.log.Warn("a backend fails a client's address but not the gateway's; check its firewall and its route to that client",
		"backend", b.Target().String(), "client", f.From, "error", f.Err)
	if !f.UDP { // that client may have used up the one trial dial of a backend that was out
		p.succeeded(b)
	}
}

// forgetTimeouts records that b's replies to some client do come back.
func (p *Pool) forgetTimeouts(b *balancer.Backend) {
	if p.timeouts.Load() == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if m := p.members[b]; m != nil {
		p.timeouts.Add(-int64(len(m.timedOut)))
		m.timedOut = nil
	}
}

// controlCheck says how a backend is tried from our own address. In UDP that is an empty datagram, and
// only an ICMP error is a failure. The caller holds the lock.
func (p *Pool) controlCheck(m *member, udp bool) Check {
	switch {
	case udp:
		return Check{Kind: UDP, Timeout: controlTimeoutUDP}
	case p.spec.TLS != nil: // a bad certificate is the backend's fault
		return Check{Timeout: controlTimeoutTLS, TLS: p.spec.TLS, Host: m.host, Header: p.spec.Check.Header}
	}
	return Check{Timeout: controlTimeoutTCP}
}
