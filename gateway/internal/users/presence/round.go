package presence

import (
	"net/netip"
	"time"

	"mmgate/gateway/internal/liveness"
	"mmgate/gateway/internal/reason"
)

const (
	// probeInterval is the least time between two rounds that probe one user's connections, since a
	// probe wakes a phone's radio. The rounds between them find only what has reset or half closed.
	probeInterval = 10 * time.Second

	// A round's steps are further apart the more connections it looks at, which bounds its share of the CPU.
	stepEvery   = 100 * time.Millisecond
	stepPerConn = 200 * time.Microsecond

	reportWait = 5 * time.Second  // for other edges; an earlier release never answers
	roundLimit = 10 * time.Second // for this process's loops

	maxReported = 64 // holders in one report
)

// Inspector is a Cutter whose socket can be checked. Any other keeps its place.
type Inspector interface {
	// Inspect calls check.Step on the socket's own loop. It must not block or call the lease.
	Inspect(check *liveness.Check)
}

// round checks all of one user's connections once, and then gives the newcomers their answer.
//
// Each edge checks its own connections, and cuts the dead ones. The edge where the
// newcomers wait asks the others for a report on the rest, and chooses who yields.
// Its methods need the account's lock.
type round struct {
	account  *Account
	started  time.Duration
	checks   map[*Lease]*liveness.Check
	vanished map[netip.Addr]bool // addresses with a dead connection
	reports  map[string][]Holder // by member; nil if no others were asked
}

// runRounds runs rounds for as long as someone waits for one.
func runRounds(a *Account) {
	for {
		r := beginRound(a)
		if r == nil {
			return
		}
		for done := false; !done; {
			time.Sleep(stepEvery + time.Duration(len(r.checks))*stepPerConn)
			a.mu.Lock()
			var report *Message
			report, done = r.step()
			a.mu.Unlock()
			if report != nil {
				a.tracker.send(*report)
			}
		}
	}
}

// beginRound takes the account's lock. It returns nil, and closes the list, if nobody waits.
func beginRound(a *Account) *round {
	a.mu.Lock()
	defer a.mu.Unlock()
	list := a.waitlist
	if len(list.waiters) == 0 && !list.asked {
		a.waitlist = nil
		return nil
	}
	r := &round{account: a, started: monotonic(), checks: map[*Lease]*liveness.Check{}, vanished: map[netip.Addr]bool{}}
	list.round = r
	for _, w := range list.waiters {
		w.inRound = true
	}
	if lv := a.live; lv != nil && lv.conns > 0 {
		probe := r.started >= lv.nextProbe
		if probe {
			lv.nextProbe = r.started + probeInterval
		}
		for l := range a.leases {
			if _, ok := l.cutter.(Inspector); ok {
				r.checks[l] = &liveness.Check{Probe: probe}
			}
		}
		r.inspect()
	}
	if len(list.waiters) > 0 && r.unreported() {
		r.reports = map[string][]Holder{}
		a.tracker.send(a.message(kindCheck))
	}
	return r
}

// step returns our report once another edge is owed one, and whether the round is over.
func (r *round) step() (report *Message, done bool) {
	a, now := r.account, monotonic()
	list := a.waitlist
	list.dismiss(a, func(w *waiter) bool { return now-w.since >= maxWait })
	pending := r.inspect()
	if pending && now-r.started < roundLimit {
		return nil, false
	}
	holders := r.holders()
	if list.asked {
		list.asked = false
		m, ranked := a.message(kindReport), holders.Ranked()
		m.Holders = ranked[:min(len(ranked), maxReported)]
		report = &m
	}
	if r.reports != nil && len(list.waiters) > 0 && r.unreported() && now-r.started < reportWait {
		return report, false
	}
	r.addReports(holders)
	r.decide(holders)
	return report, true
}

// inspect advances the checks and cuts the dead. It reports whether a verdict, or the end of a cut connection, is still to come.
func (r *round) inspect() (pending bool) {
	a := r.account
	now := a.tracker.now()
	alive := map[netip.Addr]bool{}
	for l := range a.leases {
		switch r.verdict(l) {
		case liveness.Pending:
			pending = true
			if conn, ok := l.cutter.(Inspector); ok {
				conn.Inspect(r.checks[l])
			}
		case liveness.Dead:
			r.vanished[l.address()] = true
			fallthrough
		case liveness.Reset:
			pending = true
			l.cut(reason.Displaced, now)
		case liveness.Alive:
			alive[l.address()] = true
		case liveness.Unknown, liveness.HalfClosed, liveness.Silent:
		}
	}
	if pending {
		return true
	}
	// A connection whose window is closed cannot be probed, so it goes by the others from its address.
	for l := range a.leases {
		if r.vanished[l.address()] && !alive[l.address()] && r.verdict(l) == liveness.Unknown {
			pending = true
			l.cut(reason.Displaced, now)
		}
	}
	return pending
}

// verdict is Pending for a connection that is on its way out, and Alive for one that came during the round.
func (r *round) verdict(l *Lease) liveness.Verdict {
	check := r.checks[l]
	switch {
	case l.cutter == nil:
		return liveness.Pending
	case check == nil:
		return liveness.Alive
	}
	verdict, _ := check.Result()
	return verdict
}

// holders sums up this process's connections.
func (r *round) holders() Holders {
	all := Holders{}
	for l := range r.account.leases {
		h, verdict := Holder{Address: l.address()}, r.verdict(l)
		l.halfClosed = verdict == liveness.HalfClosed
		switch {
		case l.halfClosed:
			h.HalfClosed = 1
		case verdict == liveness.Silent:
			_, h.Silence = r.checks[l].Result()
		default:
			h.Kept = true
		}
		all.Add(h)
	}
	return all
}

// unreported says whether another edge holds connections and has not reported on them.
func (r *round) unreported() bool {
	for p := range r.account.others {
		if _, ok := r.reports[p.member]; !ok && p.conns > 0 {
			return true
		}
	}
	return false
}

// addReports adds the other edges' connections. Those of one that has not answered are kept.
func (r *round) addReports(all Holders) {
	for p := range r.account.others {
		holders, answered := r.reports[p.member]
		for _, h := range holders {
			all.Add(h)
		}
		if !answered {
			for _, addr := range p.addrs {
				all.Add(Holder{Address: AddressOf(addr), Kept: true})
			}
		}
	}
}

// decide has someone yield to the round's newcomers, who then wait for the next round, or dismisses them.
func (r *round) decide(holders Holders) {
	a := r.account
	list, u := a.waitlist, a.user.Load()
	var need Need
	for _, w := range list.waiters {
		if !w.inRound || u == nil || a.limitReached(u, w.client) == reason.None {
			continue
		}
		need.Conns++
		if need.Conns == 1 {
			need.Address, need.NewAddress = AddressOf(w.client), a.addressesFull(u, w.client)
		}
	}
	yield, ok := holders.Choose(need)
	if !ok || need.Conns == 0 {
		list.dismiss(a, func(w *waiter) bool { return w.inRound })
		return
	}
	m := a.message(kindYield)
	m.Yield = a.yield(yield)
	if r.reports != nil && (yield.HalfClosed == 0 || m.Yield.HalfClosed > 0) {
		a.tracker.send(m)
	}
}

// yield cuts the connections here that y names, and returns what is left of it for other edges. The caller holds mu.
func (a *Account) yield(y Yield) Yield {
	now, whole := a.tracker.now(), y.HalfClosed == 0
	for l := range a.leases {
		switch {
		case l.address() != y.Address:
		case whole:
			l.cut(reason.Displaced, now)
		case l.halfClosed && y.HalfClosed > 0:
			y.HalfClosed--
			l.cut(reason.Displaced, now)
		}
	}
	return y
}
