package resolver

import (
	"hash/maphash"
	"sync"
	"time"
)

const (
	budgetShare = 20                     // a twentieth of each worker's core
	budgetBurst = 500 * time.Millisecond // the most that is saved up
	repeatFor   = time.Minute            // how long a prefix counts as having had a scan
)

// budget is a token bucket of CPU time for trying users with a domain under some other name.
// A scan is paid for in advance, and may overdraw it. A prefix that has just had a scan in vain
// gets only the upper half, so that a flood from a few networks leaves the rest to other clients.
type budget struct {
	workers int

	mu      sync.Mutex
	balance time.Duration
	updated time.Time
	recent  [4096]recentScan // by the prefix's hash; a collision only forgets one
}

type recentScan struct {
	prefix place
	at     time.Time
}

func newBudget(workers int, now time.Time) *budget {
	return &budget{workers: workers, balance: budgetBurst, updated: now}
}

func (b *budget) recentFor(prefix place) *recentScan {
	return &b.recent[maphash.Comparable(hashSeed, prefix)%uint64(len(b.recent))]
}

// take reports whether a client from prefix may have a scan of that cost, and if so pays for it.
func (b *budget) take(prefix place, cost time.Duration, now time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if now.After(b.updated) {
		earned := now.Sub(b.updated) / budgetShare * time.Duration(b.workers)
		b.balance, b.updated = min(b.balance+earned, budgetBurst), now
	}
	var reserve time.Duration
	recent := b.recentFor(prefix)
	if recent.prefix == prefix && now.Sub(recent.at) < repeatFor {
		reserve, recent.at = budgetBurst/2, now
	}
	if b.balance <= reserve {
		return false
	}
	b.balance -= cost
	*recent = recentScan{prefix, now}
	return true
}

// refund gives back what a scan did not use. One that found a user does not count against its prefix.
func (b *budget) refund(prefix place, unused time.Duration, found bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.balance = min(b.balance+unused, budgetBurst)
	if recent := b.recentFor(prefix); found && recent.prefix == prefix {
		*recent = recentScan{}
	}
}
