package middle

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"time"
)

// Middle proxies are reported to close a link that carries no client, after a minute or two and in
// spite of pings. A client that joined the link at that moment would be cut, and links that were
// opened together would all go together. So an idle link is replaced before that.
const (
	defaultMaxIdle = time.Minute
	// A server that closes a link sooner than minIdleClose counts as failing.
	minIdleClose = time.Second
	// idleMemory is how long a server's shorter limit is assumed to hold.
	idleMemory = 10 * time.Minute
)

// An IdleCloseError says that the server closed a link that had no clients.
type IdleCloseError struct{ Idle time.Duration }

func (e IdleCloseError) Error() string {
	return fmt.Sprintf("the server closed it after %v without clients", e.Idle)
}

// idleLimits holds, for each server that has closed an idle link, how long it let the link be.
type idleLimits map[netip.AddrPort]idleLimit

type idleLimit struct {
	limit  time.Duration
	learnt time.Time
}

// learn keeps the longest of the times seen together. A server that restarts closes links of
// every age, and the youngest says nothing about its limit.
func (m idleLimits) learn(server netip.AddrPort, idle time.Duration) {
	if old := m[server]; time.Since(old.learnt) < minIdleClose {
		idle = max(idle, old.limit)
	}
	m[server] = idleLimit{idle, time.Now()}
}

// maxIdle returns how long a new link may be idle. It varies, so that links are not all replaced at once.
func (m idleLimits) maxIdle(server netip.AddrPort) time.Duration {
	most := defaultMaxIdle
	if known := m[server]; time.Since(known.learnt) < idleMemory {
		most = min(most, known.limit*2/3)
	}
	return most - rand.N(most/4)
}
