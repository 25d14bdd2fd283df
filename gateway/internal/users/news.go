package users

import "net/netip"

// News is what one user has open at one edge. The JSON names are the fleet's format.
type News struct {
	Name  string       `json:"name"`
	Tag   int64        `json:"tag,omitzero"`
	Conns int          `json:"conns,omitzero"`
	Addrs []netip.Addr `json:"addrs,omitempty"` // only for a user with an address limit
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
		if u := a.user.Load(); u != nil && lv.conns > 0 {
			n.Tag, n.Conns, n.Addrs = tagOf(u), lv.conns, lv.limitedClients()
		}
		list = append(list, n)
		a.retire()
		a.mu.Unlock()
	}
	return list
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
			d.putPeer(d.account(n.Name), peer{member: member, senior: senior, tag: n.Tag, conns: n.Conns, addrs: n.Addrs}, now)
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
