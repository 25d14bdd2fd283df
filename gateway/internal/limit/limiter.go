package limit

import (
	"hash/maphash"
	"net/netip"
	"sync"
	"time"
)

const (
	shards         = 64
	generationSize = 1024
	// maxRated bounds the addresses whose rate a Limiter remembers. Past it the
	// least recent are forgotten, and start again with a full allowance.
	maxRated = shards * 2 * generationSize
)

// Limits says what one address may have. Zero is no limit.
type Limits struct {
	Conns int // at a time
	Rate  int // new connections a second; that many may come at once
}

// Verdict is a Limiter's answer.
type Verdict uint8

// The verdicts.
const (
	Admitted Verdict = iota
	TooMany          // past Limits.Conns
	TooFast          // past Limits.Rate
)

// Limiter counts connections by address, and for IPv6 by /64, which one
// subscriber holds whole. It is safe for concurrent use. The limits come with
// each call, so one Limiter serves a listener across reloads.
type Limiter struct {
	start  time.Time
	seed   maphash.Seed
	shards [shards]shard
}

// key is an IPv4 address, or the /64 of an IPv6 one.
type key [16]byte

func keyOf(ip netip.Addr) key {
	k := key(ip.As16())
	if !ip.Unmap().Is4() {
		clear(k[8:])
	}
	return k
}

type shard struct {
	mu   sync.Mutex
	open map[key]*counter // only addresses with a connection

	// When each address has its full allowance again, which is at most a second
	// after its last connection. So the older generation can be dropped whole,
	// with no sweep.
	recent, older map[key]time.Duration
	rotated       time.Duration
}

type counter struct {
	shard *shard
	key   key
	conns int
}

// Slot is one admitted connection's place. The zero Slot holds nothing.
type Slot struct{ counter *counter }

// NewLimiter returns a Limiter that has seen nobody.
func NewLimiter() *Limiter { return &Limiter{start: time.Now(), seed: maphash.MakeSeed()} }

// Admit judges a new connection from ip. Release the slot when the connection
// ends. A refusal takes no slot and none of the address's rate.
func (l *Limiter) Admit(ip netip.Addr, limits Limits) (Slot, Verdict) {
	if limits == (Limits{}) {
		return Slot{}, Admitted
	}
	k := keyOf(ip)
	s := &l.shards[maphash.Comparable(l.seed, k)%shards]
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.open[k]
	if limits.Conns > 0 && h != nil && h.conns >= limits.Conns {
		return Slot{}, TooMany
	}
	if limits.Rate > 0 {
		allowed := s.spend(k, limits.Rate, time.Since(l.start))
		if !allowed {
			return Slot{}, TooFast
		}
	}
	if limits.Conns <= 0 {
		return Slot{}, Admitted
	}
	if h == nil {
		if s.open == nil {
			s.open = map[key]*counter{}
		}
		h = &counter{shard: s, key: k}
		s.open[k] = h
	}
	h.conns++
	return Slot{h}, Admitted
}

// spend takes one connection from an address's allowance, if it has one left.
func (s *shard) spend(k key, rate int, now time.Duration) bool {
	full := max(now, s.recent[k], s.older[k])
	next := full + time.Second/time.Duration(rate)
	ok := next <= now+time.Second
	if ok {
		full = next
	}
	if s.recent == nil || len(s.recent) >= generationSize || now-s.rotated >= time.Second {
		s.recent, s.older, s.rotated = s.older, s.recent, now
		if clear(s.recent); s.recent == nil {
			s.recent = map[key]time.Duration{}
		}
	}
	s.recent[k] = full // after a refusal too, so that a flood of other addresses cannot evict an offender
	return ok
}

// Release gives the place back. A second call does nothing.
func (s *Slot) Release() {
	h := s.counter
	if h == nil {
		return
	}
	s.counter = nil
	h.shard.mu.Lock()
	defer h.shard.mu.Unlock()
	if h.conns--; h.conns == 0 {
		delete(h.shard.open, h.key)
	}
}
