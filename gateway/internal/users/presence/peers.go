package presence

import (
	"net/netip"
	"slices"
	"time"
)

// peer is what one user has open in another process or at another edge.
type peer struct {
	member  string
	older   bool // its connections stay when the user is past a limit
	sibling bool
	tag     int64
	conns   int
	addrs   []netip.Addr
	held    int64
}

// others yields the peers that hold connections of this very user. The caller holds mu.
func (a *Account) others(yield func(*peer) bool) {
	for i := range a.peers {
		if p := &a.peers[i]; (p.sibling || a.Owns(p.tag, false)) && !yield(p) {
			return
		}
	}
}

func (t *Tracker) putPeer(a *Account, p peer, now time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.peers = slices.DeleteFunc(a.peers, func(old peer) bool { return old.member == p.member })
	if p.conns > 0 || p.held > 0 {
		a.peers = append(a.peers, p)
	}
	t.peersChanged(a, now)
}

func (t *Tracker) dropPeers(gone func(peer) bool) {
	now := t.now()
	for a := range t.peered {
		a.mu.Lock()
		before := len(a.peers)
		if a.peers = slices.DeleteFunc(a.peers, gone); len(a.peers) != before {
			t.peersChanged(a, now)
		}
		a.mu.Unlock()
	}
}

func (t *Tracker) peersChanged(a *Account, now time.Time) {
	if len(a.peers) == 0 {
		a.peers = nil
		delete(t.peered, a)
	} else {
		t.peered[a] = struct{}{}
	}
	a.enforce(now)
	if u := a.user.Load(); u != nil {
		a.trim(u, now)
	}
	a.wakeWaiters()
}
