package limit

import (
	"math"
	"net/netip"
	"sync"
	"time"
)

const (
	// budgetGeneration bounds a Budget: it remembers at least this many addresses, and at most twice
	// as many. One that is forgotten starts again with a full allowance.
	budgetGeneration = 1 << 15

	// budgetStep is the least that is worth waking a connection for.
	budgetStep = 4096
)

// Budget bounds the bytes of each address, and for IPv6 of each /64, over all its connections. An
// address may move an hour's allowance at once, and earns it back evenly over an hour. The zero
// value is ready, and it is safe for concurrent use.
type Budget struct {
	mu            sync.Mutex
	recent, older map[key]time.Duration // when each address has its full allowance again
}

// Allowance is one address's part of a Budget. The times given to it must come from one monotonic clock.
type Allowance struct {
	budget  *Budget
	key     key
	perHour float64
}

// For returns the allowance of ip. The bound comes with each call, so one Budget serves across reloads.
func (b *Budget) For(ip netip.Addr, perHour int64) *Allowance {
	return &Allowance{budget: b, key: keyOf(ip), perHour: float64(perHour)}
}

// Allow returns how many of want bytes may move now, or 0 and how long to wait.
func (a *Allowance) Allow(want int, now time.Duration) (n int, wait time.Duration) {
	left := a.left(now)
	if lack := min(float64(want), budgetStep, a.perHour) - left; lack > 0 {
		return 0, a.timeToEarn(lack)
	}
	return int(min(float64(want), left)), 0
}

// Overdrawn reports that the address is more than a minute's worth over its allowance, which bytes
// that were spent without a call of Allow can cause.
func (a *Allowance) Overdrawn(now time.Duration) bool { return a.left(now) < -a.perHour/60 }

// Spend records that n bytes moved. More than was allowed is owed.
func (a *Allowance) Spend(n int, now time.Duration) {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	full := b.fullAt(a.key, now) + a.timeToEarn(float64(n))
	if b.recent == nil || len(b.recent) >= budgetGeneration {
		b.recent, b.older = map[key]time.Duration{}, b.recent
	}
	b.recent[a.key] = full
}

func (a *Allowance) left(now time.Duration) float64 {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	return a.perHour * (1 - (a.budget.fullAt(a.key, now) - now).Hours())
}

func (a *Allowance) timeToEarn(bytes float64) time.Duration {
	return time.Duration(math.Ceil(bytes / a.perHour * float64(time.Hour)))
}

func (b *Budget) fullAt(k key, now time.Duration) time.Duration {
	return max(now, b.recent[k], b.older[k])
}
