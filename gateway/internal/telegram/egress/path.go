package egress

import (
	"context"
	"errors"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/telegram"
)

const (
	// A path is probed after probeEvery while it is up. While it is down, the pause doubles from
	// minProbeGap to retryEvery. Clients can bring a probe forward, but not to under minProbeGap.
	probeEvery  = 30 * time.Second
	retryEvery  = 10 * time.Second
	minProbeGap = 2 * time.Second

	// These bound AnswerWait.
	minAnswerWait = 500 * time.Millisecond
	maxAnswerWait = 3 * time.Second
)

// State is what our own probes have found of one way to one DC.
type State uint8

// The states. A single way is never probed, and stays Unknown.
const (
	Unknown State = iota
	Up
	Down
)

// A Path is one way to one DC. It is safe for concurrent use.
type Path struct {
	*member
	dc int

	verdict  atomic.Pointer[verdict]
	answered atomic.Int64 // when the DC last answered a client or a probe, since epoch
	doubt    chan struct{}
}

// A verdict is the result of the latest probe. It never changes.
type verdict struct {
	state State
	err   error
	took  time.Duration // by the latest probe that was answered
}

var epoch = time.Now()

func newPath(m *member, dc int) *Path {
	p := &Path{member: m, dc: dc, doubt: make(chan struct{}, 1)}
	p.verdict.Store(new(verdict))
	return p
}

// State returns the result of the latest probe.
func (p *Path) State() State { return p.verdict.Load().state }

// Addresses returns the DC's addresses, in the order learnt on this way.
func (p *Path) Addresses() telegram.Route { return p.table.Route(p.dc) }

// AnswerWait is how long a connection, and then an answer, may take before the next way is tried.
// A probe takes two round trips, so this allows four.
func (p *Path) AnswerWait() time.Duration {
	return min(max(2*p.verdict.Load().took, minAnswerWait), maxAnswerWait)
}

// Answered records that the DC has answered through this way.
func (p *Path) Answered() { p.answered.Store(int64(time.Since(epoch))) }

// AnsweredSince reports whether the DC has answered anyone through this way after t.
func (p *Path) AnsweredSince(t time.Time) bool {
	answered := p.answered.Load()
	return answered != 0 && time.Duration(answered) > t.Sub(epoch)
}

// Doubt says that a client has had no answer since t. That may be the client's own doing, so all
// that follows is a probe, and not even that if the DC has answered another.
func (p *Path) Doubt(t time.Time) {
	if p.AnsweredSince(t) {
		return
	}
	select {
	case p.doubt <- struct{}{}:
	default:
	}
}

// Took counts a client that stays on this way.
func (p *Path) Took() { p.clients.Add(1) }

// Missed counts a client that this way did not serve in time.
func (p *Path) Missed() { p.misses.Add(1) }

// watch probes the path until ctx ends.
func (p *Path) watch(ctx context.Context, s *Set) {
	retry := minProbeGap
	for {
		began := time.Now()
		err := s.probe(ctx, p)
		if ctx.Err() != nil {
			return
		}
		if !outOfResources(err) { // clients can cause that, and it says nothing about the way
			s.record(p, err, time.Since(began))
		}
		pause := probeEvery
		if err == nil {
			retry = minProbeGap
		} else {
			pause, retry = retry, min(2*retry, retryEvery)
		}
		sleep(ctx, minProbeGap, nil)
		sleep(ctx, pause-minProbeGap, p.doubt)
		if ctx.Err() != nil {
			return
		}
	}
}

func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(d):
	}
}

func outOfResources(err error) bool {
	return errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOBUFS) || errors.Is(err, unix.ENOMEM)
}

// probe succeeds if any of the DC's addresses answers.
func probe(ctx context.Context, p *Path) error {
	route := p.Addresses()
	_, addr, err := telegram.First(ctx, p.Way.Reachable(route.Addrs), telegram.Stagger, func(ctx context.Context, addr netip.AddrPort) (struct{}, error) {
		return struct{}{}, telegram.Probe(ctx, p.Way.Dial, route.DC, addr)
	}, func(struct{}) {})
	if err != nil {
		return OneLine(err)
	}
	if a := route.Connected(addr); a != nil {
		a.Answered()
	}
	return nil
}
