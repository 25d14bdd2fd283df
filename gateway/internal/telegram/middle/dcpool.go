package middle

import (
	"context"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"mmgate/gateway/internal/telegram/egress"
)

const (
	firstRedial = 100 * time.Millisecond
	lastRedial  = 10 * time.Second
)

// A dcPool dials and replaces one DC's links.
type dcPool struct {
	pool      *Pool
	dc        int
	wake      chan struct{}
	slots     atomic.Uint32
	waitUntil atomic.Int64 // since started

	// guarded by pool.mu
	servers    []netip.AddrPort // none: the DC is not wanted
	failedAt   map[netip.AddrPort]time.Time
	idleLimits idleLimits
	links      [MaxLinks]*Link // those that take new clients; only the Carrier keeps a retired one
	fault      *Fault          // why there is no link, if there is none
	diedEarly  bool
	ways       []egress.Way       // by which links are dialled
	lastWay    egress.Way         // that of the latest link
	stopDials  context.CancelFunc // ends the round of dialling under way; may be nil
}

func (p *Pool) startDCPool(dc int) *dcPool {
	dp := &dcPool{pool: p, dc: dc, wake: make(chan struct{}, 1), failedAt: map[netip.AddrPort]time.Time{}, idleLimits: idleLimits{}}
	p.running.Go(dp.run)
	return dp
}

func (dp *dcPool) setServers(servers []netip.AddrPort) {
	if slices.Equal(servers, dp.servers) {
		return
	}
	if dp.servers == nil {
		dp.expectLink()
	}
	dp.servers = servers
	maps.DeleteFunc(dp.failedAt, func(s netip.AddrPort, _ time.Time) bool { return !slices.Contains(servers, s) })
	maps.DeleteFunc(dp.idleLimits, func(s netip.AddrPort, _ idleLimit) bool { return !slices.Contains(servers, s) })
	signal(dp.wake)
}

func (dp *dcPool) expectLink() {
	dp.fault = errStarting
	dp.waitUntil.Store(int64(time.Since(started) + LinkWait))
}

// publish shows Find which slots take clients.
func (dp *dcPool) publish() {
	var slots uint32
	for i, l := range dp.links {
		if l != nil {
			slots |= 1 << i
		}
	}
	if slots == 0 && dp.slots.Load() != 0 {
		dp.expectLink()
	}
	dp.slots.Store(slots)
}

func (dp *dcPool) run() {
	ctx := dp.pool.ctx
	var pause time.Duration // before the next dial; 0 while all is well
	for ctx.Err() == nil {
		round, stop := context.WithCancel(ctx)
		plan, needed := dp.plan(stop)
		filled := !needed || plan.diedEarly || dp.fill(round, plan)
		stop()
		if !needed {
			return
		}
		if plan.diedEarly {
			pause = backoff(pause)
			sleep(ctx, pause, nil)
			continue
		}
		if len(plan.slots) == 0 {
			quiet := time.Now()
			sleep(ctx, time.Hour, dp.wake)
			if time.Since(quiet) > minLinkAge {
				pause = 0
			}
			continue
		}
		if !filled {
			pause = backoff(pause)
			sleep(ctx, pause, dp.wake)
		}
	}
}

func backoff(pause time.Duration) time.Duration {
	return min(max(pause*3/2+rand.N(pause/2+1), firstRedial), lastRedial) // jitter
}

// A plan is one round of dialling.
type plan struct {
	slots     []int
	dialer    *dialer
	ways      []egress.Way
	diedEarly bool
}

// plan retires links that are not wanted and says which slots to fill. False
// means that the dcPool has left the pool.
func (dp *dcPool) plan(stopDials context.CancelFunc) (p plan, needed bool) {
	pool := dp.pool
	pool.mu.Lock()
	defer pool.mu.Unlock()
	p.slots = dp.prune()
	if dp.servers == nil {
		delete(pool.dcPools, dp.dc)
		return p, false
	}
	p.dialer = pool.sources.dialer(pool.opts)
	dp.ways, dp.stopDials = pool.opts.linkWays(dp.dc), stopDials
	p.ways = slices.Clone(dp.ways)
	if i := slices.Index(p.ways, dp.lastWay); i > 0 && dp.slots.Load() != 0 {
		p.ways[0], p.ways[i] = p.ways[i], p.ways[0]
	}
	if failing := dp.fault != errStarting; failing && len(p.slots) > 0 {
		p.slots = p.slots[:1]
	}
	p.diedEarly, dp.diedEarly = dp.diedEarly, false
	return p, true
}

// prune retires the links that are not wanted, and returns the slots to dial: those that are
// empty, and those whose link has been idle for too long.
func (dp *dcPool) prune() (slots []int) {
	for slot, l := range dp.links {
		wanted := dp.servers != nil && slot < dp.pool.opts.Links
		if l != nil && (!wanted || !dp.wants(l)) {
			dp.pool.carrier.Retire(l)
			dp.links[slot], l = nil, nil
		}
		if wanted && (l == nil || l.stale) {
			slots = append(slots, slot)
		}
	}
	dp.publish()
	return slots
}

// wants reports whether l's server and way out are still in use.
func (dp *dcPool) wants(l *Link) bool {
	return slices.Contains(dp.servers, l.Server) && dp.pool.opts.keepsLinks(dp.dc, l.Way)
}

// fill dials the plan's slots side by side, and reports whether none failed.
func (dp *dcPool) fill(ctx context.Context, p plan) bool {
	var wg sync.WaitGroup
	errs := make([]error, len(p.slots))
	for i, slot := range p.slots {
		wg.Go(func() { errs[i] = dp.open(ctx, p, slot) })
	}
	wg.Wait()
	i := slices.IndexFunc(errs, func(err error) bool { return err != nil })
	dp.pool.mu.Lock()
	defer dp.pool.mu.Unlock()
	if i < 0 || ctx.Err() != nil {
		return true
	}
	dp.fault = faultOf(errs[i])
	if dp.slots.Load() == 0 {
		dp.waitUntil.Store(0)
		dp.pool.report()
		for _, f := range dp.pool.feeds {
			if f != nil {
				signal(f.recheck)
			}
		}
	}
	return false
}
