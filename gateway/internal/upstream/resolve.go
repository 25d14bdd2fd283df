package upstream

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	lookupTimeout = 5 * time.Second
	retryInterval = 2 * time.Second // while a name has no address at all
	maxHostAddrs  = 64
)

// hosts holds what is known of each host name. It is replaced, never changed.
type hosts map[string]host

type host struct {
	addrs []netip.Addr // the last good answer, sorted
	err   error        // of the latest lookup
}

// lookup resolves every name of specs, all at once. The answers are keyed by DNS.question.
func (s *Set) lookup(ctx context.Context, specs ...Spec) hosts {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	answers, asked := hosts{}, map[string]bool{}
	var mu sync.Mutex
	var wg sync.WaitGroup
	for _, spec := range specs {
		for _, e := range spec.Backends {
			question := spec.DNS.question(e.Host)
			if e.Host == "" || asked[question] {
				continue
			}
			asked[question] = true
			wg.Go(func() {
				answer := s.lookupHost(ctx, spec.DNS, e.Host)
				mu.Lock()
				defer mu.Unlock()
				answers[question] = answer
			})
		}
	}
	wg.Wait()
	return answers
}

func (s *Set) lookupHost(ctx context.Context, dns DNS, name string) host {
	lookup := dns.Lookup
	if dns.isSystem() {
		lookup = s.opts.Lookup
	}
	found, err := lookup(ctx, name)
	if err != nil {
		return host{err: err}
	}
	var addrs []netip.Addr
	for _, ip := range found {
		// Filtering resolvers answer 0.0.0.0, and a dial to that reaches localhost.
		if ip = ip.Unmap(); !ip.IsUnspecified() && !ip.IsMulticast() {
			addrs = append(addrs, ip)
		}
	}
	if len(addrs) == 0 {
		return host{err: fmt.Errorf("lookup %s: no usable address", name)}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	addrs = slices.Compact(addrs)
	return host{addrs: addrs[:min(len(addrs), maxHostAddrs)]}
}

// updated returns the answers for spec's names. Where a lookup failed, the
// addresses are h's.
func (h hosts) updated(spec *Spec, answers hosts) hosts {
	next := hosts{}
	for _, e := range spec.Backends {
		if answer, ok := answers[spec.DNS.question(e.Host)]; ok {
			answer.addrs = spec.reachable(answer.addrs)
			if answer.err == nil && len(answer.addrs) == 0 {
				answer.err = fmt.Errorf("%s has no address of the family of the pool's from", e.Host)
			}
			if answer.err != nil {
				answer.addrs = spec.reachable(h[e.Host].addrs)
			}
			next[e.Host] = answer
		}
	}
	return next
}

// reachable returns those of addrs that the pool has a source address for.
func (s *Spec) reachable(addrs []netip.Addr) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(addrs), func(ip netip.Addr) bool { return !s.Bind.Reaches(ip) })
}

// setHosts logs what has changed, and reports whether any address has. The
// caller holds the lock.
func (p *Pool) setHosts(next hosts) (moved bool) {
	for name, now := range next {
		was, known := p.hosts[name]
		same := slices.Equal(was.addrs, now.addrs)
		moved = moved || !same
		switch {
		case now.err != nil && was.err == nil:
			p.log.Warn("cannot resolve a backend", "host", name, "addresses_kept", len(now.addrs), "error", now.err)
		case now.err == nil && known && (!same || was.err != nil):
			p.log.Info("backend resolved", "host", name, "addresses", now.addrs)
		}
	}
	p.hosts = next
	return moved
}

func (p *Pool) keepResolving(ctx context.Context, spec *Spec) {
	for {
		wait := spec.ResolveInterval
		for _, h := range p.knownHosts() {
			if len(h.addrs) == 0 {
				wait = min(wait, retryInterval)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
			p.refresh(ctx, spec)
		}
	}
}

func (p *Pool) refresh(ctx context.Context, spec *Spec) {
	answers := p.set.lookup(ctx, *spec)
	moved := false
	p.unlessStopped(ctx, func() { moved = p.setHosts(p.hosts.updated(spec, answers)) })
	if !moved {
		return
	}
	if tell := p.set.opts.Resolved; tell != nil {
		tell(p.name, p.Addrs())
	}
	p.unlessStopped(ctx, p.rebuild)
}

// unlessStopped runs change under the lock. Jobs are stopped under it too, so
// the late result of one cannot overwrite what a reload has set.
func (p *Pool) unlessStopped(ctx context.Context, change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if ctx.Err() == nil {
		change()
	}
}
