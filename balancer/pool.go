// Package balancer chooses a backend for each client, and keeps track of which
// backends are healthy. It opens no socket: the caller dials, and says how that
// went.
//
// Pools and backends are safe for concurrent use.
package balancer

import (
	"net/netip"
	"slices"
	"sync"
	"time"
)

// Policy is how a pool shares out clients. Each heeds the backends' weights.
type Policy string

// The policies. Any other value means LeastConn.
const (
	LeastConn  Policy = "least-conn"
	RoundRobin Policy = "round-robin"
	HashIP     Policy = "hash-ip"   // consistent: a change of backends moves few clients
	HashUser   Policy = "hash-user" // likewise; by address for a client with no user
)

// Target is where a backend listens, and its identity within a pool.
type Target struct {
	Addr netip.AddrPort
	Path string // a unix socket, in place of Addr
}

// String returns "ip:port" or "unix:/path".
func (t Target) String() string {
	if t.Path != "" {
		return "unix:" + t.Path
	}
	return t.Addr.String()
}

// Settings describes one backend.
type Settings struct {
	Target Target
	// Name places the backend on the ring of a hash policy: "host:port", or empty for Target's own
	// text. Backends of one name share its place and its weight, as a host name's addresses do in nginx.
	Name     string
	Weight   int  // less than 1 means 1
	Backup   bool // used only when no other can take the client
	MaxConns int  // 0: no limit

	// After MaxFails failures, with no FailTimeout of success between them, the
	// backend is left alone for FailTimeout. Then one client tries it.
	MaxFails    int // 0: failures never take it out
	FailTimeout time.Duration
}

// Pool is a set of backends. The zero Pool is empty and ready for Set.
type Pool struct {
	mu       sync.Mutex // also guards the backends' settings and health; never held over a call out
	policy   Policy
	backends []*Backend
	ring     ring
	best     []*Backend // scratch for Pick
	key      []byte     // likewise
}

// Set replaces the policy and the backends. A backend whose target stays keeps
// its counters, its health and whether it is drained. A target listed twice is
// one backend, with the first entry's settings and the weight of both.
func (p *Pool) Set(policy Policy, backends []Settings) {
	listed := backends
	backends = merge(listed)
	var points ring
	if policy == HashIP || policy == HashUser {
		points = newRing(listed, backends)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	old := make(map[Target]*Backend, len(p.backends))
	for _, b := range p.backends {
		old[b.target] = b
	}
	next, taken := make([]*Backend, len(backends)), bitset{}
	for i, s := range backends {
		if next[i] = old[s.Target]; next[i] != nil {
			taken.add(next[i].id)
		}
	}
	id := 0
	for i, s := range backends {
		if next[i] == nil {
			for taken.has(id) {
				id++
			}
			taken.add(id)
			next[i] = &Backend{pool: p, target: s.Target, id: id}
		}
		next[i].settings = s
	}
	if !slices.Equal(next, p.backends) {
		for _, b := range next {
			b.credit = 0
		}
	}
	p.policy, p.backends, p.ring, p.best = policy, next, points, make([]*Backend, 0, len(next))
}

func merge(backends []Settings) []Settings {
	merged, index := make([]Settings, 0, len(backends)), map[Target]int{}
	for _, s := range backends {
		s.Weight = max(s.Weight, 1)
		if i, seen := index[s.Target]; !seen {
			index[s.Target] = len(merged)
			merged = append(merged, s)
		} else if merged[i].Backup == s.Backup {
			merged[i].Weight += s.Weight
		} else if merged[i].Backup {
			merged[i] = s
		}
	}
	return merged
}

// Backends returns the backends, in the order given to Set.
func (p *Pool) Backends() []*Backend {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.backends)
}
