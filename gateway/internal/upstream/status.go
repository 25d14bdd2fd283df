package upstream

import (
	"errors"
	"fmt"
	"slices"

	"mmgate/balancer"
)

// The states of a backend.
const (
	StateUp         = "up"
	StateDown       = "down"
	StateDraining   = "draining" // takes no new client, and still has some
	StateDrained    = "drained"
	StateUnresolved = "unresolved" // a host name with no address yet
)

// Status is one backend at one moment.
type Status struct {
	Pool    string `json:"pool"`
	Addr    string `json:"addr"`  // unique in the pool: "ip:port", "unix:/path", or the entry while unresolved
	Entry   string `json:"entry"` // as the operator wrote it
	State   string `json:"state"`
	Healthy bool   `json:"healthy"`
	Drained bool   `json:"drained"`
	Error   string `json:"error,omitempty"` // what is wrong with it now

	Weight   int  `json:"weight"`
	Backup   bool `json:"backup"`
	MaxConns int  `json:"max_conns"`

	Active    int    `json:"active"`
	Total     uint64 `json:"total"`
	Failures  uint64 `json:"failures"`
	BytesUp   uint64 `json:"bytes_up"`
	BytesDown uint64 `json:"bytes_down"`
}

// Snapshot lists every backend, by the name of its pool and then in the pool's order.
func (s *Set) Snapshot() []Status {
	list := []Status{}
	for _, p := range s.sorted() {
		list = append(list, p.Snapshot()...)
	}
	return list
}

// Snapshot lists the pool's backends.
func (p *Pool) Snapshot() []Status {
	unbound := p.bind().Check() // no backend's fault, so it changes no state
	p.mu.Lock()
	defer p.mu.Unlock()
	var list []Status
	listed := map[string]bool{}
	for _, b := range p.balancer.Backends() {
		s := p.status(b)
		if unbound != nil && b.Target().Path == "" {
			s.Error = unbound.Error()
		}
		list = append(list, s)
		for _, name := range p.members[b].entries {
			listed[name] = true
		}
	}
	for _, e := range p.spec.Backends {
		if name := e.String(); !listed[name] {
			listed[name] = true
			list = append(list, Status{
				Pool: p.name, Addr: name, Entry: name, State: StateUnresolved, Drained: p.drainedNames[name],
				Error: errorText(p.hosts[e.Host].err), Weight: e.Weight, Backup: e.Backup, MaxConns: e.MaxConns,
			})
		}
	}
	return list
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func (p *Pool) status(b *balancer.Backend) Status {
	m, now := p.members[b], b.Status()
	s := Status{
		Pool: p.name, Addr: b.Target().String(), Entry: m.entries[0],
		State: StateUp, Healthy: !now.Down && !now.Failing, Drained: now.Drained,
		Weight: now.Weight, Backup: now.Backup, MaxConns: now.MaxConns,
		Active: now.Active, Total: now.Total, Failures: now.Failures, BytesUp: now.BytesUp, BytesDown: now.BytesDown,
	}
	switch {
	case s.Drained && s.Active > 0:
		s.State = StateDraining
	case s.Drained:
		s.State = StateDrained
	case !s.Healthy:
		s.State = StateDown
	}
	if s.Error = p.explain(m.probeError); now.Failing && !now.Down {
		s.Error = p.explain(m.dialError)
	}
	return s
}

// ErrNotFound means that Drain was given a name that no backend has.
var ErrNotFound = errors.New("no such backend")

// Drain stops sending new clients to a backend, or resumes. backend is a
// Status's Addr or Entry; a host name covers its future addresses too. An empty
// pool means every pool that has the backend. Drain returns those it concerned.
func (s *Set) Drain(pool, backend string, drained bool) ([]Status, error) {
	var touched []Status
	for _, p := range s.sorted() {
		if pool == "" || pool == p.name {
			addrs := p.drain(backend, drained)
			touched = append(touched, slices.DeleteFunc(p.Snapshot(), func(s Status) bool { return !addrs[s.Addr] })...)
		}
	}
	switch {
	case len(touched) > 0:
		return touched, nil
	case pool != "":
		return nil, fmt.Errorf("%w: %q in pool %q; mmgate backend ls lists them", ErrNotFound, backend, pool)
	}
	return nil, fmt.Errorf("%w: %q; mmgate backend ls lists them", ErrNotFound, backend)
}

// drain returns the Addr of each Status that name stands for.
func (p *Pool) drain(name string, drained bool) map[string]bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	addrs := map[string]bool{}
	if slices.ContainsFunc(p.spec.Backends, func(e Entry) bool { return e.Host != "" && e.String() == name }) {
		p.drainedNames[name], addrs[name] = drained, true
	}
	for b, m := range p.members {
		if addr := b.Target().String(); addr == name || slices.Contains(m.entries, name) {
			b.SetDrained(drained)
			addrs[addr] = true
		}
	}
	if len(addrs) > 0 && drained {
		p.log.Info("backend drained", "backend", name)
	} else if len(addrs) > 0 {
		p.log.Info("backend resumed", "backend", name)
	}
	return addrs
}
