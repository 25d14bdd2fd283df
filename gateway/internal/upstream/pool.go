package upstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"mmgate/balancer"
	"mmgate/gateway/internal/tlsconfig"
	"mmgate/transparent"
)

// Pool is one running pool. It keeps its identity across reloads.
//
// After each Pick or PickAnyway that returns a backend, dial its Target, report
// Succeeded or DialFailed, and Release the backend when the connection ends.
type Pool struct {
	set      *Set
	name     string
	log      *slog.Logger
	balancer balancer.Pool
	tls      atomic.Pointer[tlsconfig.Dialer] // the spec's, for a read without the lock
	timeouts atomic.Int64                     // the members' timedOut together, so that a success rarely takes the lock

	mu           sync.Mutex // a loop takes it only around failures
	spec         *Spec
	hosts        hosts
	members      map[*balancer.Backend]*member
	drainedNames map[string]bool // "host:port" entries, whose future addresses are drained too
	stopResolver context.CancelFunc
}

// member is what the pool knows about a backend beyond the balancer's state.
type member struct {
	entries    []string // the config's entries that resolve to it
	host       string   // of the first of them that is a name
	dialError  error    // of the latest failed dial for a client
	probeError error    // nil after a good probe
	probed     bool     // at least once
	streak     int      // probes in a row that differ from the verdict
	check      Check
	stopProbes context.CancelFunc
	unconfirmed
}

func newPool(s *Set, name string) *Pool {
	return &Pool{
		set: s, name: name, log: s.opts.Log.With("pool", name),
		spec: &Spec{}, drainedNames: map[string]bool{}, stopResolver: func() {},
	}
}

// Name returns the pool's name.
func (p *Pool) Name() string { return p.name }

// Pick returns a healthy backend that r has not had yet, or nil.
func (p *Pool) Pick(r *balancer.Request) *balancer.Backend { return p.balancer.Pick(r) }

// PickAnyway is Pick, but returns a backend that looks dead when no other is left.
func (p *Pool) PickAnyway(r *balancer.Request) *balancer.Backend { return p.balancer.PickAnyway(r) }

// Take is Pick for one given backend, whatever its state. It returns nil if the pool lacks it.
func (p *Pool) Take(t balancer.Target) *balancer.Backend { return p.balancer.Take(t) }

// TLSConfig returns the config for one connection to b, or nil if the pool's backends do not speak TLS.
func (p *Pool) TLSConfig(b *balancer.Backend) *tls.Config {
	dialer := p.tls.Load()
	if dialer == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	host := ""
	if m := p.members[b]; m != nil {
		host = m.host
	}
	return dialer.Config(host, b.Target())
}

// Succeeded records that a client got through to b.
func (p *Pool) Succeeded(b *balancer.Backend) {
	p.forgetTimeouts(b)
	p.succeeded(b)
}

func (p *Pool) succeeded(b *balancer.Backend) {
	if b.Succeeded() {
		p.log.Info("backend is up", "backend", b.Target().String())
	}
}

// failed counts a failure against b. The caller holds the lock.
func (p *Pool) failed(b *balancer.Backend, err error) {
	if m := p.members[b]; m != nil {
		m.dialError = err
	}
	if b.Failed() {
		p.log.Warn("backend is down", "backend", b.Target().String(), "found_by", "clients", "error", err)
	}
}

// Addrs returns the pool's network addresses.
func (p *Pool) Addrs() []netip.AddrPort {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.spec.addrs(p.hosts)
}

func (p *Pool) bind() transparent.Bind {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.spec.Bind
}

func (p *Pool) knownHosts() hosts {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.hosts
}

func (p *Pool) configure(spec *Spec, hosts hosts) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopResolver()
	p.spec = spec
	p.tls.Store(spec.TLS)
	p.setHosts(hosts)
	maps.DeleteFunc(p.drainedNames, func(name string, _ bool) bool {
		return !slices.ContainsFunc(spec.Backends, func(e Entry) bool { return e.String() == name })
	})
	p.rebuild()
	if len(hosts) > 0 && spec.ResolveInterval > 0 {
		p.stopResolver = p.set.spawn(func(ctx context.Context) { p.keepResolving(ctx, spec) })
	}
}

func (p *Pool) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopResolver()
	for _, m := range p.members {
		m.stopProbes()
	}
}

// rebuild gives the balancer the backends that spec and hosts amount to. The
// caller holds the lock.
func (p *Pool) rebuild() {
	var settings []balancer.Settings
	entries, hostNames := map[balancer.Target][]string{}, map[balancer.Target]string{}
	for _, e := range p.spec.Backends {
		for _, t := range e.targets(p.hosts) {
			entries[t] = append(entries[t], e.String())
			hostNames[t] = cmp.Or(hostNames[t], e.Host)
			settings = append(settings, balancer.Settings{
				Target: t, Name: e.ringName(), Weight: e.Weight, Backup: e.Backup,
				MaxConns: e.MaxConns, MaxFails: e.MaxFails, FailTimeout: e.FailTimeout,
			})
		}
	}
	p.balancer.Set(p.spec.Policy, settings)

	gone := p.members
	p.members = map[*balancer.Backend]*member{}
	for _, b := range p.balancer.Backends() {
		m, names := gone[b], entries[b.Target()]
		delete(gone, b)
		if m == nil {
			m = &member{stopProbes: func() {}}
			b.SetDrained(slices.ContainsFunc(names, func(name string) bool { return p.drainedNames[name] }))
		}
		m.entries, m.host, p.members[b] = names, hostNames[b.Target()], m
		p.setCheck(b, m)
	}
	for _, m := range gone {
		p.timeouts.Add(-int64(len(m.timedOut)))
		m.stopProbes()
	}
}

// setCheck leaves the probes of an unchanged check running, so that reloads in
// quick succession cannot keep a verdict from being reached.
func (p *Pool) setCheck(b *balancer.Backend, m *member) {
	check := p.spec.Check
	check.Bind, check.TLS, check.Host = p.spec.Bind, p.spec.TLS, m.host
	if m.check.equal(check) {
		return
	}
	m.stopProbes()
	m.check, m.streak = check, 0
	if check.Kind == Passive {
		m.probeError = nil
		b.SetHealthy(true)
		return
	}
	m.stopProbes = p.set.spawn(func(ctx context.Context) { p.keepProbing(ctx, b, check) })
}
