package panel

import (
	"maps"
	"net/netip"
	"sync"
	"time"
)

const (
	freeTries   = 3
	longestWait = time.Minute
	forgetTries = 15 * time.Minute
	maxGuessers = 4096
)

// throttle makes an address wait after wrong tokens, twice as long each time. An IPv6 /64 counts
// as one address, and so do all those beyond maxGuessers.
type throttle struct {
	mu     sync.Mutex
	failed map[netip.Prefix]failures
}

type failures struct {
	count int
	until time.Time
}

// try returns how long from must still wait. If that is 0, it has called fits, and accepted is the result.
func (t *throttle) try(from netip.Addr, now time.Time, fits func() bool) (accepted bool, wait time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.failed == nil {
		t.failed = map[netip.Prefix]failures{}
	}
	maps.DeleteFunc(t.failed, func(_ netip.Prefix, f failures) bool { return now.Sub(f.until) > forgetTries })
	from = from.Unmap()
	key, _ := from.Prefix(min(from.BitLen(), 64)) // the length suits the family
	if _, known := t.failed[key]; !known && len(t.failed) >= maxGuessers {
		key = netip.Prefix{}
	}
	f := t.failed[key]
	if now.Before(f.until) {
		return false, f.until.Sub(now)
	}
	if fits() {
		delete(t.failed, key)
		return true, 0
	}
	f.count, f.until = f.count+1, now
	if f.count >= freeTries {
		f.until = now.Add(min(2*time.Second<<min(f.count-freeTries, 10), longestWait))
	}
	t.failed[key] = f
	return false, 0
}
