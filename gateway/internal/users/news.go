package users

import "net/netip"

// News is what one user has open at one edge. The JSON names are the fleet's format.
type News struct {
	Name  string       `json:"name"`
	Tag   int64        `json:"tag,omitzero"`
	Conns int          `json:"conns,omitzero"`
	Addrs []netip.Addr `json:"addrs,omitempty"` // only for a user with an address limit

	// Bytes moved since the last news. Only for a user with a rate limit and connections at other edges.
	Up   int64 `json:"up,omitzero"`
	Down int64 `json:"down,omitzero"`
}

// TakeNews returns the users whose connections have changed since the last call, or all who are online.
func (d *Directory) TakeNews(all bool) (list []News) {
	if all {
		d.online.each(func(a *Account) { a.live.enqueue(news) })
	}
	for _, lv := range d.queues[news].take() {
		a := lv.account
		a.mu.Lock()
		lv.dequeued(news)
		n := News{Name: a.name}
		if u := a.user.Load(); u != nil {
			n.Tag, n.Conns, n.Addrs = tagOf(u), lv.conns, lv.limitedClients()
			n.Up, n.Down = lv.untold(up), lv.untold(down)
		}
		list = append(list, n)
		a.retire()
		a.mu.Unlock()
	}
	return list
}

// untold returns the bytes that other edges should count against a rate, and takes them for told.
func (lv *live) untold(dir int) int64 {
	var total int64
	for _, b := range lv.bills {
		total += b.bytes[dir].Load()
	}
	n := total - lv.told[dir]
	lv.told[dir] = total
	if lv.pace[dir].rate.Load() == 0 || !lv.spread.Load() {
		return 0
	}
	return n
}

// noticeSpread starts or stops the sharing of an online user's rates with other edges. The caller holds mu.
func (a *Account) noticeSpread() {
	spread := false
	for p := range a.others {
		spread = spread || !p.onBox
	}
	if lv := a.live; lv.spread.Load() != spread {
		lv.spread.Store(spread)
		lv.untold(up) // what moved before is no other edge's concern
		lv.untold(down)
	}
}

// chargeRates counts what another edge has moved against the user's rates here.
func (a *Account) chargeRates(n *News) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if lv := a.live; lv != nil && (n.Up > 0 || n.Down > 0) && a.owns(n.Tag, false) {
		lv.pace[up].charge(n.Up)
		lv.pace[down].charge(n.Down)
	}
}

// Hear takes in another edge's news, which if whole replaces all that it has said.
// When a user is past a limit, the connections of a senior edge stay.
func (d *Directory) Hear(member string, senior, whole bool, list []News) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.now()
	if whole {
		named := make(map[*Account]bool, len(list))
		for _, n := range list {
			named[d.byName[n.Name]] = true
		}
		for a := range d.box.peered {
			if !named[a] {
				d.putPeer(a, peer{member: member}, now)
			}
		}
	}
	for _, n := range list {
		if n.Conns > 0 || d.byName[n.Name] != nil {
			a := d.account(n.Name)
			d.putPeer(a, peer{member: member, senior: senior, tag: n.Tag, conns: n.Conns, addrs: n.Addrs}, now)
			a.chargeRates(&n)
		}
	}
}

// ForgetEdges stops counting the connections of the members that are gone.
func (d *Directory) ForgetEdges(gone func(member string) bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.dropPeers(func(p peer) bool { return !p.onBox && gone(p.member) })
}

// Process returns this process's ID in the store. Later processes have higher ones.
func (d *Directory) Process() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.box.self.ID
}

// Succeeded reports whether a newer process serves from the same store.
func (d *Directory) Succeeded() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.box.following
}
