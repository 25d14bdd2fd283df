package presence

import (
	"net/netip"
	"sync"

	"mmgate/gateway/internal/reason"
)

// SavedLease is what a lease takes to the new process in an upgrade. It holds no usage: each
// process bills the bytes that it has moved. The reader may be of another release, so only add fields.
type SavedLease struct {
	Name   string // "" if the connection is no user's
	Secret int64  // the SecretTag of the secret that let it in
	Worker string
	Cut    bool // it was cut, and its loop had yet to close it
}

// Save describes the lease and leaves it in force. Release it once the connection has gone.
func (l *Lease) Save() SavedLease {
	a := l.Account()
	if a == nil {
		return SavedLease{}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	s := SavedLease{Name: a.name, Cut: l.cutter == nil}
	if u := a.user.Load(); u != nil {
		s.Secret = SecretTag(u) // a change of secret cuts, so an uncut connection has the present one
	}
	if l.counter != nil {
		s.Worker = l.counter.worker
	}
	return s
}

// Resume is Admit for a connection that the old process admitted. The connection keeps its place
// under the connection and address limits, and is not counted as a new one.
func (a *Account) Resume(l *Lease, s SavedLease, client netip.Addr, cutter Cutter) reason.Reason {
	client = client.Unmap()
	now := a.tracker.now()
	a.mu.Lock()
	defer a.mu.Unlock()
	u := a.user.Load()
	why := a.status(u, now)
	switch {
	case why != reason.None:
	case SecretTag(u) != s.Secret:
		why = reason.SecretChanged
	case a.tracker.upgrade.wasKicked(a):
		why = reason.Kicked
	case s.Cut:
		why = reason.Displaced
	}
	if why != reason.None {
		a.remember(now, why, client, wasCut)
		return why
	}
	if a.live == nil {
		a.goLive(now)
	}
	*l = Lease{live: a.live, counter: a.live.counterFor(s.Worker), cutter: cutter, client: client.As16()}
	a.live.linkOldest(l)
	return reason.None
}

// TrimAll cuts the connections that are past a limit. While connections were still
// arriving from the old process, this one may have let in too many new ones.
func (t *Tracker) TrimAll() {
	now := t.now()
	t.online.each(func(a *Account) {
		if u := a.user.Load(); u != nil {
			a.trim(u, now)
		}
	})
}

// upgrade remembers the kicks during an upgrade, which also apply to the connections that have yet to arrive.
type upgrade struct {
	mu     sync.Mutex
	kicked map[string]bool // nil unless another process runs on the store
}

// SetUpgrading says whether another process runs on the store.
func (t *Tracker) SetUpgrading(on bool) {
	u := &t.upgrade
	u.mu.Lock()
	defer u.mu.Unlock()
	if !on {
		u.kicked = nil
	} else if u.kicked == nil {
		u.kicked = map[string]bool{}
	}
}

func (u *upgrade) noteKick(a *Account) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.kicked != nil {
		u.kicked[a.name] = true
	}
}

func (u *upgrade) wasKicked(a *Account) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.kicked[a.name]
}
