package balancer

import (
	"math"
	"net/netip"
)

// Request is one client's search for a backend in one pool. It remembers the
// backends that it was given, so that none comes twice.
type Request struct {
	Client netip.Addr
	User   string

	// PreferFamily offers backends of the client's address family, backups
	// included, before any other. OnlyFamily offers no other at all. A unix
	// socket is of every family.
	PreferFamily, OnlyFamily bool

	tried bitset
}

// Pick returns a healthy backend that r has not had yet, or nil. The backend
// counts one more connection until its Release. Pick does not allocate for
// pools of up to 64 backends.
func (p *Pool) Pick(r *Request) *Backend { return p.pick(r, false) }

// PickAnyway is Pick for a client with nowhere else to go: when no healthy
// backend is left, it returns one that looks dead. It still returns no backend
// that is drained or full, and no dead one in place of a healthy one that is full.
func (p *Pool) PickAnyway(r *Request) *Backend { return p.pick(r, true) }

// Take is Pick for a connection that already belongs to a backend. It returns
// that one even if it is dead, drained or full, and nil if the pool lacks it.
func (p *Pool) Take(t Target) *Backend {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, b := range p.backends {
		if b.target == t {
			b.total++
			b.active.Add(1)
			return b
		}
	}
	return nil
}

// A backend's rank for a request is the sum of these. Pick chooses among those of the lowest rank.
const (
	rankBackup = 1 << iota
	rankOtherFamily
	rankDead
)

func (p *Pool) pick(r *Request, anyway bool) *Backend {
	p.mu.Lock()
	defer p.mu.Unlock()
	best := p.candidates(r, anyway)
	var b *Backend
	switch {
	case len(best) == 0:
		return nil
	case len(best) == 1:
		b = best[0]
	case p.policy == RoundRobin:
		b = rotate(best)
	case p.policy == HashIP || p.policy == HashUser:
		b = p.hash(r, best[0].rank)
	default:
		b = rotate(leastBusy(best))
	}
	r.tried.add(b.id)
	b.take()
	return b
}

// candidates returns the backends of the best rank that can take r, and leaves
// each backend's rank for hash.
func (p *Pool) candidates(r *Request, anyway bool) []*Backend {
	best, lowest := p.best[:0], math.MaxInt
	for _, b := range p.backends {
		b.rank = -1
		other := b.target.Path == "" && r.Client.IsValid() && b.target.Addr.Addr().Is4() != r.Client.Unmap().Is4()
		if b.drained || r.tried.has(b.id) || other && r.OnlyFamily {
			continue
		}
		dead := b.looksDead()
		if b.full() {
			anyway = anyway && dead
			continue
		}
		b.rank = 0
		if b.settings.Backup {
			b.rank += rankBackup
		}
		if other && r.PreferFamily {
			b.rank += rankOtherFamily
		}
		if dead {
			b.rank += rankDead
		}
		if b.rank < lowest {
			best, lowest = best[:0], b.rank
		}
		if b.rank == lowest {
			best = append(best, b)
		}
	}
	if lowest >= rankDead && !anyway {
		return nil
	}
	return best
}

// leastBusy keeps the backends with the fewest connections for their weight.
func leastBusy(backends []*Backend) []*Backend {
	least := backends[:0]
	var active, weight int64
	for _, b := range backends {
		a, w := b.active.Load(), int64(b.settings.Weight)
		if len(least) == 0 || a*weight < active*w {
			least, active, weight = least[:0], a, w
		}
		if a*weight == active*w {
			least = append(least, b)
		}
	}
	return least
}

// rotate is smooth weighted round-robin: weights 5, 1 and 1 give a a b a c a a.
func rotate(backends []*Backend) *Backend {
	richest, total := backends[0], 0
	for _, b := range backends {
		b.credit += b.settings.Weight
		total += b.settings.Weight
		if b.credit > richest.credit {
			richest = b
		}
	}
	richest.credit -= total
	return richest
}

// hash walks the ring from the request's key to the first backend of this rank.
func (p *Pool) hash(r *Request, rank int) *Backend {
	if p.policy == HashUser && r.User != "" {
		p.key = append(p.key[:0], r.User...)
	} else {
		p.key = r.Client.Unmap().AppendTo(p.key[:0])
	}
	return p.ring.pick(p.key, p.backends, rank)
}

// bitset holds the ids of backends, which are small and outlast a Set.
type bitset struct {
	low  uint64
	high map[int]struct{}
}

func (s *bitset) add(id int) {
	if id < 64 {
		s.low |= 1 << id
		return
	}
	if s.high == nil {
		s.high = map[int]struct{}{}
	}
	s.high[id] = struct{}{}
}

func (s *bitset) has(id int) bool {
	if id < 64 {
		return s.low&(1<<id) != 0
	}
	_, ok := s.high[id]
	return ok
}
