package middle

import (
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	firstRedial = 100 * time.Millisecond
	lastRedial  = 10 * time.Second
)

// A keeper holds one DC's links up.
type keeper struct {
	pool      *Pool
	dc        int
	wake      chan struct{}
	slots     atomic.Uint32
	waitUntil atomic.Int64 // since started

	// guarded by pool.mu
	servers    []netip.AddrPort // none: the DC is not wanted
	suspects   map[netip.AddrPort]time.Time
	idleLimits idleLimits
	links      [MaxLinks]*Link // those that take new clients; only the Carrier keeps a retired one
	fault      *Fault          // why there is no link, if there is none
	diedYoung  bool
}

func (p *Pool) startKeeper(dc int) *keeper {
	k := &keeper{pool: p, dc: dc, wake: make(chan struct{}, 1), suspects: map[netip.AddrPort]time.Time{}, idleLimits: idleLimits{}}
	p.running.Go(k.run)
	return k
}

func (k *keeper) setServers(servers []netip.AddrPort) {
	if slices.Equal(servers, k.servers) {
		return
	}
	if k.servers == nil {
		k.expectLink()
	}
	k.servers = servers
	maps.DeleteFunc(k.suspects, func(s netip.AddrPort, _ time.Time) bool { return !slices.Contains(servers, s) })
	maps.DeleteFunc(k.idleLimits, func(s netip.AddrPort, _ idleLimit) bool { return !slices.Contains(servers, s) })
	signal(k.wake)
}

func (k *keeper) expectLink() {
	k.fault = errStarting
	k.waitUntil.Store(int64(time.Since(started) + Patience))
}

// publish shows Find which slots take clients.
func (k *keeper) publish() {
	var slots uint32
	for i, l := range k.links {
		if l != nil {
			slots |= 1 << i
		}
	}
	if slots == 0 && k.slots.Load() != 0 {
		k.expectLink()
	}
	k.slots.Store(slots)
}

func (k *keeper) run() {
	ctx := k.pool.ctx
	var pause time.Duration // before the next dial; 0 while all is well
	for ctx.Err() == nil {
		plan, needed := k.plan()
		if !needed {
			return
		}
		if plan.diedYoung {
			pause = longer(pause)
			sleep(ctx, pause, nil)
			continue
		}
		if len(plan.slots) == 0 {
			quiet := time.Now()
			sleep(ctx, time.Hour, k.wake)
			if time.Since(quiet) > minLinkAge {
				pause = 0
			}
			continue
		}
		if plan.failing {
			plan.slots = plan.slots[:1]
		}
		if !k.fill(plan) {
			pause = longer(pause)
			sleep(ctx, pause, k.wake)
		}
	}
}

func longer(pause time.Duration) time.Duration {
	return min(max(pause*3/2+rand.N(pause/2+1), firstRedial), lastRedial) // jitter
}

// A plan is one round of dialling.
type plan struct {
	slots     []int
	dialer    *dialer
	failing   bool
	diedYoung bool
}

// plan retires links that are not wanted and says which slots to fill. False
// means that the keeper has left the pool.
func (k *keeper) plan() (p plan, needed bool) {
	pool := k.pool
	pool.mu.Lock()
	defer pool.mu.Unlock()
	p.slots = k.prune()
	if k.servers == nil {
		delete(pool.keepers, k.dc)
		return p, false
	}
	p.dialer = pool.sources.dialer(pool.opts)
	p.failing = k.fault != errStarting
	p.diedYoung, k.diedYoung = k.diedYoung, false
	return p, true
}

// prune retires the links that are not wanted, and returns the slots to dial: those that are
// empty, and those whose link has been idle for too long.
func (k *keeper) prune() (slots []int) {
	for slot, l := range k.links {
		wanted := k.servers != nil && slot < k.pool.opts.Links
		if l != nil && (!wanted || !slices.Contains(k.servers, l.Server)) {
			k.pool.carrier.Retire(l)
			k.links[slot], l = nil, nil
		}
		if wanted && (l == nil || l.stale) {
			slots = append(slots, slot)
		}
	}
	k.publish()
	return slots
}

// fill dials the plan's slots side by side, and reports whether all came up.
func (k *keeper) fill(p plan) bool {
	var wg sync.WaitGroup
	errs := make([]error, len(p.slots))
	for i, slot := range p.slots {
		wg.Go(func() { errs[i] = k.open(p.dialer, slot) })
	}
	wg.Wait()
	i := slices.IndexFunc(errs, func(err error) bool { return err != nil })
	if i < 0 || k.pool.ctx.Err() != nil {
		return true
	}
	k.pool.mu.Lock()
	defer k.pool.mu.Unlock()
	k.fault = faultOf(errs[i])
	if k.slots.Load() == 0 {
		k.waitUntil.Store(0)
		k.pool.report()
		for _, f := range k.pool.feeds {
			if f != nil {
				signal(f.recheck)
			}
		}
	}
	return false
}
