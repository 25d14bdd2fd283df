package presence

import (
	"net/netip"
	"sync/atomic"
	"time"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users/store"
)

// live is the part of an account that exists only while the user is online.
// Its atomics serve the loops; the rest is guarded by the account's lock.
type live struct {
	account   *Account
	metered   atomic.Bool   // there is a quota or a rate
	queued    atomic.Uint32 // a bit for each queue that holds it
	elsewhere atomic.Bool   // the user has connections at other edges too
	limiter   [2]limiter
	reported  [2]int64 // the other edges have heard of this many bytes

	// Quota is measured along spent, which only grows. See quota.go.
	spent    atomic.Int64
	reserved atomic.Int64 // between Allow and Spend
	end      atomic.Int64 // the quota is spent here; Allow keeps spent+reserved within it
	alarm    atomic.Int64 // Spend calls onAlarm once spent reaches it
	saved    int64        // the store has spent up to here
	before   int64        // up to here was spent before the quota last started afresh
	since    int64        // when that was

	newest   *Lease // the list runs to older ones
	oldest   *Lease
	conns    int
	addrs    map[netip.Addr]addressUse // by AddressOf; only for a user with an address limit
	counters []*counter

	nextProbe time.Duration // see probeInterval
	lastSeen  visit         // spares noteNetwork its work for a client that comes again

	flushing bool // out of its queue, but not yet in the store

	marks [2]mark // at the last two flushes, the older first
}

// addressUse is the connections from what counts as one address.
type addressUse struct {
	conns  int32
	client [16]byte // the latest one's real address
}

// mark is a reading of spent, from which a rate is worked out.
type mark struct {
	at    time.Duration
	spent int64
}

// goLive puts the account online. The caller holds mu.
func (a *Account) goLive(now time.Time) {
	start := mark{at: monotonic()}
	a.live = &live{account: a, marks: [2]mark{start, start}}
	a.tracker.online.add(a.live)
	a.enforce(now)
}

// goOffline takes the account offline if nothing is left to do for it. The caller holds mu.
func (a *Account) goOffline() {
	if lv := a.live; lv != nil && lv.conns == 0 && !lv.flushing && lv.queued.Load() == 0 {
		a.tracker.online.remove(lv)
		a.live = nil
	}
}

func (lv *live) link(l *Lease) {
	l.next = lv.newest
	if l.next != nil {
		l.next.prev = l
	} else {
		lv.oldest = l
	}
	lv.newest = l
	lv.added(l)
}

// linkOldest is link for a connection that is older than all that this process has admitted.
func (lv *live) linkOldest(l *Lease) {
	l.prev = lv.oldest
	if l.prev != nil {
		l.prev.next = l
	} else {
		lv.newest = l
	}
	lv.oldest = l
	lv.added(l)
}

func (lv *live) added(l *Lease) {
	lv.conns++
	if lv.conns == 1 {
		lv.account.tracker.connected.Add(1)
	}
	lv.countAddr(l, 1)
	lv.announce()
}

func (lv *live) unlink(l *Lease) {
	if l.prev != nil {
		l.prev.next = l.next
	} else {
		lv.newest = l.next
	}
	if l.next != nil {
		l.next.prev = l.prev
	} else {
		lv.oldest = l.prev
	}
	lv.conns--
	if lv.conns == 0 {
		lv.account.tracker.connected.Add(-1)
	}
	lv.countAddr(l, -1)
	lv.announce()
	lv.account.wakeWaiters()
}

// countAddr adds one connection to its address, or takes one away.
func (lv *live) countAddr(l *Lease, delta int32) {
	if lv.addrs == nil {
		return
	}
	address := l.address()
	use := lv.addrs[address]
	use.conns += delta
	if delta > 0 {
		use.client = l.client
	}
	if use.conns == 0 {
		delete(lv.addrs, address)
	} else {
		lv.addrs[address] = use
	}
}

// announce has the user's connections told to the other edges.
func (lv *live) announce() {
	lv.enqueue(Dirty)
	if lv.account.tracker.inFleet.Load() {
		lv.enqueue(changed)
	}
}

// clients returns the addresses of the connections here. Some may repeat.
func (lv *live) clients() []netip.Addr {
	if lv.addrs != nil {
		return lv.limitedClients()
	}
	all := make([]netip.Addr, 0, lv.conns)
	for l := lv.newest; l != nil; l = l.next {
		all = append(all, l.addr())
	}
	return all
}

// limitedClients returns the distinct addresses here, if the user has a limit on them. A /64 is
// given by a real address in it, since the previous release compares whole addresses.
func (lv *live) limitedClients() []netip.Addr {
	var all []netip.Addr
	for _, use := range lv.addrs {
		all = append(all, netip.AddrFrom16(use.client).Unmap())
	}
	return all
}

func (lv *live) counterFor(worker string) *counter {
	for _, b := range lv.counters {
		if b.worker == worker {
			return b
		}
	}
	b := &counter{worker: worker}
	lv.counters = append(lv.counters, b)
	return b
}

func (lv *live) cutAll(why reason.Reason, now time.Time) {
	for l := lv.newest; l != nil; l = l.next {
		l.cut(why, now)
	}
}

// enforce brings the user's connections in line with their record, their usage
// and the time. It is called whenever one of them changes. The caller holds mu.
func (a *Account) enforce(now time.Time) {
	lv, u := a.live, a.user.Load()
	if lv == nil {
		return
	}
	if u != nil {
		lv.limiter[up].setRate(u.RateUp)
		lv.limiter[down].setRate(u.RateDown)
		lv.countAddrs(!u.MaxAddrs.IsZero())
		a.updateElsewhere()
		a.budget(u, now)
		lv.metered.Store(u.RateUp != 0 || u.RateDown != 0 || !u.Quota.IsZero())
		if u.Expires > now.Unix() {
			a.tracker.sweepBy(u.Expires)
		}
	}
	if why := a.status(u, now); why != reason.None {
		lv.cutAll(why, now)
	}
}

func (lv *live) countAddrs(on bool) {
	if on == (lv.addrs != nil) {
		return
	}
	lv.addrs = nil
	if on {
		lv.addrs = map[netip.Addr]addressUse{}
		for l := lv.newest; l != nil; l = l.next {
			lv.countAddr(l, 1)
		}
	}
}

// trim cuts the newest connections of a user who is past a limit, because it was
// lowered or because two edges admitted them at the same moment. Every edge
// gives way to the same older peers, so together they cut no more than they
// must. The caller holds mu.
func (a *Account) trim(u *store.User, now time.Time) {
	maxConns, limitConns := u.MaxConns.Get()
	maxAddrs, limitAddrs := u.MaxAddrs.Get()
	if a.live == nil || a.live.newest == nil || !limitConns && !limitAddrs {
		return
	}
	conns, addrs := a.atOlderEdges()
	for l := a.live.oldest; l != nil; l = l.prev {
		switch {
		case l.cutter == nil:
		case limitConns && conns >= maxConns:
			l.cut(reason.UserConns, now)
		case limitAddrs && !addrs[l.address()] && int64(len(addrs)) >= maxAddrs:
			l.cut(reason.UserAddresses, now)
		default:
			conns++
			addrs[l.address()] = true
		}
	}
}
