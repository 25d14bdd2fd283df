package limit

import (
	"math"
	"net/netip"
	"time"
)

// Take counts a connection that was admitted earlier, whatever the limits are now.
func (l *Limiter) Take(ip netip.Addr) Slot {
	slot, _ := l.Admit(ip, Limits{Conns: math.MaxInt})
	return slot
}

// Save returns the bound, and how long the address needs to earn all of it back.
func (a *Allowance) Save(now time.Duration) (perHour int64, owed time.Duration) {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	return int64(a.perHour), a.budget.fullAt(a.key, now) - now
}

// Restore makes the address owe at least what Save returned, in any process.
func (a *Allowance) Restore(owed, now time.Duration) {
	if _, already := a.Save(now); owed > already {
		a.Spend(int((owed-already).Hours()*a.perHour), now)
	}
}
