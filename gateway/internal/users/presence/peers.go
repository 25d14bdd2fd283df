package presence

import (
	"net/netip"
	"slices"
	"strings"
	"time"
)

// peer is what one user has open at another edge.
type peer struct {
	member string // "PROCESS.EDGE"
	older  bool   // its connections stay when the user is past a limit
	tag    int64
	conns  int
	addrs  []netip.Addr
}

// others yields the peers that hold connections of this very user. The caller holds mu.
func (a *Account) others(yield func(*peer) bool) {
	for i := range a.peers {
		if p := &a.peers[i]; a.Owns(p.tag, false) && !yield(p) {
			return
		}
	}
}

// atOlderEdges returns the connections and addresses that go before those here. While an edge is
// upgraded, both of its processes may report the same connections, so only the larger figure counts.
// The caller holds mu.
func (a *Account) atOlderEdges() (conns int64, addrs map[netip.Addr]bool) {
	addrs = map[netip.Addr]bool{}
	byEdge := map[string]int{}
	for p := range a.others {
		if !p.older {
			continue
		}
		_, edge, _ := strings.Cut(p.member, ".")
		byEdge[edge] = max(byEdge[edge], p.conns)
		for _, addr := range p.addrs {
			addrs[AddressOf(addr)] = true
		}
	}
	for _, n := range byEdge {
		conns += int64(n)
	}
	return conns, addrs
}

func (t *Tracker) putPeer(a *Account, p peer, now time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.peers = slices.DeleteFunc(a.peers, func(old peer) bool { return old.member == p.member })
	if p.conns > 0 {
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
