package presence

import (
	"net/netip"
)

// Update is what one user has open at one edge. The JSON names are the fleet's format.
type Update struct {
	Name  string       `json:"name"`
	Tag   int64        `json:"tag,omitzero"`
	Conns int          `json:"conns,omitzero"`
	Addrs []netip.Addr `json:"addrs,omitempty"` // only for a user with an address limit

	// Bytes moved since the last update. Only for a user with a rate limit and connections at other edges.
	Up   int64 `json:"up,omitzero"`
	Down int64 `json:"down,omitzero"`
}

// TakeUpdates returns the users whose connections have changed since the last call, or all who are online.
func (t *Tracker) TakeUpdates(all bool) (list []Update) {
	if all {
		t.online.each(func(a *Account) { a.live.enqueue(changed) })
	}
	for _, lv := range t.queues[changed].take() {
		a := lv.account
		a.mu.Lock()
		lv.dequeued(changed)
		n := Update{Name: a.name}
		if u := a.user.Load(); u != nil {
			n.Tag, n.Conns, n.Addrs = TagOf(u), lv.conns, lv.limitedClients()
			n.Up, n.Down = lv.takeUnreported(up), lv.takeUnreported(down)
		}
		list = append(list, n)
		a.goOffline()
		a.mu.Unlock()
	}
	return list
}

// takeUnreported returns the bytes that other edges should count against a rate, and marks them as reported.
func (lv *live) takeUnreported(dir int) int64 {
	var total int64
	for _, b := range lv.counters {
		total += b.bytes[dir].Load()
	}
	n := total - lv.reported[dir]
	lv.reported[dir] = total
	if lv.limiter[dir].rate.Load() == 0 || !lv.elsewhere.Load() {
		return 0
	}
	return n
}

// updateElsewhere starts or stops the sharing of an online user's rates with other edges. The caller holds mu.
func (a *Account) updateElsewhere() {
	elsewhere := false
	for range a.others {
		elsewhere = true
	}
	if lv := a.live; lv.elsewhere.Load() != elsewhere {
		lv.elsewhere.Store(elsewhere)
		lv.takeUnreported(up) // what moved before is no other edge's concern
		lv.takeUnreported(down)
	}
}

// chargeRates counts what another edge has moved against the user's rates here.
func (a *Account) chargeRates(n *Update) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if lv := a.live; lv != nil && (n.Up > 0 || n.Down > 0) && a.Owns(n.Tag, false) {
		lv.limiter[up].charge(n.Up)
		lv.limiter[down].charge(n.Down)
	}
}

// ApplyUpdates takes in another edge's updates, which if whole replace all that it has said. When a user
// is past a limit, the connections of an older edge stay. find returns a name's account, or nil if
// it has none and create is false.
func (t *Tracker) ApplyUpdates(member string, older, whole bool, list []Update, find func(name string, create bool) *Account) {
	now := t.now()
	if whole {
		named := make(map[*Account]bool, len(list))
		for _, n := range list {
			named[find(n.Name, false)] = true
		}
		for a := range t.peered {
			if !named[a] {
				t.putPeer(a, peer{member: member}, now)
			}
		}
	}
	for _, n := range list {
		if a := find(n.Name, n.Conns > 0); a != nil {
			t.putPeer(a, peer{member: member, older: older, tag: n.Tag, conns: n.Conns, addrs: n.Addrs}, now)
			a.chargeRates(&n)
		}
	}
}

// ForgetEdges stops counting the connections of the members that are gone.
func (t *Tracker) ForgetEdges(gone func(member string) bool) {
	t.dropPeers(func(p peer) bool { return gone(p.member) })
}
