package upstream

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
)

// Set is all the pools of a gateway. It lives across reloads.
type Set struct {
	opts    Options
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu    sync.Mutex
	pools map[string]*Pool // nil before the first Commit; replaced, never changed
}

// New returns a Set with no pools.
func New(opts Options) *Set {
	if opts.Log == nil {
		opts.Log = slog.New(slog.DiscardHandler)
	}
	if opts.Lookup == nil {
		opts.Lookup = func(ctx context.Context, host string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		}
	}
	s := &Set{opts: opts}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Close ends all probes and lookups. The pools go on picking.
func (s *Set) Close() {
	s.mu.Lock()
	s.cancel()
	for _, p := range s.pools {
		p.stop()
	}
	s.mu.Unlock()
	s.running.Wait()
}

// Pool returns the pool of that name, or nil.
func (s *Set) Pool(name string) *Pool { return s.current()[name] }

func (s *Set) current() map[string]*Pool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pools
}

func (s *Set) sorted() []*Pool {
	pools := s.current()
	var list []*Pool
	for _, name := range slices.Sorted(maps.Keys(pools)) {
		list = append(list, pools[name])
	}
	return list
}

// Plan is a change that is ready to commit. One that is dropped needs no clean-up.
type Plan struct {
	set   *Set
	pools map[string]*Pool
	specs map[string]*Spec
	hosts map[string]hosts // by pool
}

// Prepare resolves the host names of specs, for 5 s at most, and changes nothing.
//
// A name that does not resolve keeps its last good addresses. At a reload it is
// an error if a pool would be left with no backend because of a new name, which
// is most likely misspelt. At start it is not: DNS may come up after us.
// The same goes for a new source address or interface that this host lacks.
func (s *Set) Prepare(ctx context.Context, specs []Spec) (*Plan, error) {
	current := s.current()
	answers := s.lookup(ctx, specs...)
	plan := &Plan{set: s, pools: map[string]*Pool{}, specs: map[string]*Spec{}, hosts: map[string]hosts{}}
	for _, spec := range specs {
		p := current[spec.Name]
		if p == nil {
			p = newPool(s, spec.Name)
		}
		known := p.knownHosts()
		hosts := known.updated(&spec, answers)
		if current != nil {
			if err := checkReachable(&spec, known, hosts); err != nil {
				return nil, err
			}
		}
		if err := spec.Bind.Check(); err != nil {
			if current != nil && spec.Bind != p.bind() {
				return nil, fmt.Errorf("pool %s: %w", spec.Name, err)
			}
			p.log.Warn("the pool reaches no backend until its from and device are there", "error", err)
		}
		plan.pools[spec.Name], plan.specs[spec.Name], plan.hosts[spec.Name] = p, &spec, hosts
	}
	return plan, nil
}

func checkReachable(spec *Spec, known, hosts hosts) (err error) {
	for _, e := range spec.Backends {
		if len(e.targets(hosts)) > 0 {
			return nil
		}
		if _, old := known[e.Host]; !old {
			err = fmt.Errorf("pool %s would have no backend: %w; correct the name %s, or write its address", spec.Name, hosts[e.Host].err, e.Host)
		}
	}
	return err
}

// Pool returns the pool that will have that name, or nil. One that exists
// already is the same Pool, with its old backends until Commit.
func (p *Plan) Pool(name string) *Pool { return p.pools[name] }

// Addrs returns the network addresses that a pool will have.
func (p *Plan) Addrs(pool string) []netip.AddrPort {
	if spec := p.specs[pool]; spec != nil {
		return spec.addrs(p.hosts[pool])
	}
	return nil
}

// Commit applies the plan. Backends that stay keep their counters, health and
// drain state. A pool that goes keeps picking, unprobed, for whoever holds it.
func (p *Plan) Commit() {
	s := p.set
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, pool := range s.pools {
		if p.pools[name] != pool {
			pool.stop()
		}
	}
	for name, pool := range p.pools {
		pool.configure(p.specs[name], p.hosts[name])
	}
	s.pools = p.pools
}

// spawn runs job until the returned function is called or the Set is closed.
func (s *Set) spawn(job func(context.Context)) context.CancelFunc {
	ctx, cancel := context.WithCancel(s.ctx)
	if ctx.Err() == nil {
		s.running.Go(func() { job(ctx) })
	}
	return cancel
}
