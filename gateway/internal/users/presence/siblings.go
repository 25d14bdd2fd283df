package presence

import (
	"strconv"
	"sync/atomic"
	"time"

	"mmgate/gateway/internal/users/store"
)

// This file shares limits with siblings: the other processes on the same store, during an upgrade.
//
// They divide the rest of a quota through the store. With each flush a process takes a grant,
// part of what nobody holds, and spends no more than that grant plus grantSlack until the next.
// So each overshoots by at most grantSlack, however they are scheduled.
const (
	grantSlack = 128_000 // lets an idle connection send without waiting for the store
	grantShare = 4       // a grant is this fraction of what is free
	maxGrant   = 256 << 20
)

// Siblings is the part of a Tracker that deals with the other processes on its store.
type Siblings struct {
	// Process is this process's ID in the store. BeforeReport should flush the Urgent queue, so that a
	// sibling learns of the connections that have ended before it reads a report. Set both before any Admit.
	Process      int64
	BeforeReport func()

	tracker  *Tracker
	present  atomic.Bool
	granting atomic.Bool
	wake     chan struct{}
	outbox   outbox
}

// Siblings returns the tracker's side of sharing a store.
func (t *Tracker) Siblings() *Siblings { return &t.siblings }

// Present reports whether other processes use the store.
func (s *Siblings) Present() bool { return s.present.Load() }

// SetPresent says whether other processes use the store. If so, all that is open here is queued for them.
func (s *Siblings) SetPresent(on bool) {
	s.present.Store(on)
	if on {
		s.tracker.online.each(func(a *Account) { a.live.enqueue(Urgent) })
	}
}

// Granting reports whether quota is divided through the store.
func (s *Siblings) Granting() bool { return s.granting.Load() }

// SetGranting starts or stops dividing quota through the store.
func (s *Siblings) SetGranting(on bool) {
	was := s.granting.Swap(on)
	if was != on {
		s.tracker.enforceAll(s.tracker.now())
	}
}

// GrantNeeded receives when a connection waits for quota, which a flush of the Urgent queue brings.
func (s *Siblings) GrantNeeded() <-chan struct{} { return s.wake }

func (s *Siblings) requestGrant() {
	if s.Granting() {
		select {
		case s.wake <- struct{}{}:
		default:
		}
	}
}

// TakeMessages returns what is to be sent to the siblings.
func (s *Siblings) TakeMessages() []Message { return s.outbox.take() }

// Receive acts on a sibling's message about an account.
func (s *Siblings) Receive(a *Account, process int64, m Message) { a.receive(memberOf(process), m) }

// Put takes in what a sibling has open for an account.
func (s *Siblings) Put(a *Account, p *store.Presence, now time.Time) {
	older := s.Process == 0 || p.Process < s.Process
	s.tracker.putPeer(a, peer{member: memberOf(p.Process), older: older, sibling: true, conns: p.Conns, addrs: p.Addrs, held: p.Held}, now)
}

// Drop stops counting the connections of a process that has ended.
func (s *Siblings) Drop(process int64) {
	member := memberOf(process)
	s.tracker.dropPeers(func(p peer) bool { return p.member == member })
}

// ChargeRates counts what a sibling has just billed against the user's rates here. Call it before SetTotals.
func (s *Siblings) ChargeRates(a *Account, row *store.Totals) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if moved := row.Traffic; a.live != nil {
		if old := a.slot(row.Slot); old != nil {
			moved = moved.Minus(old.Traffic)
		}
		a.live.limiter[up].charge(moved.Up)
		a.live.limiter[down].charge(moved.Down)
	}
}

// siblingRow returns what the siblings must know of an online account. The caller holds mu.
func (a *Account) siblingRow(upTo int64, now time.Time) store.Presence {
	lv := a.live
	return store.Presence{Process: a.tracker.siblings.Process, Name: a.name, Conns: lv.conns, Addrs: lv.limitedClients(), Held: a.grant(upTo, now)}
}

// withinGrant lowers a ceiling and an alarm to what this process has been granted. The caller holds mu.
func (a *Account) withinGrant(ceiling, alarm int64) (int64, int64) {
	lv := a.live
	ceiling = min(ceiling, min(lv.granted, lv.end-a.heldElsewhere())+grantSlack)
	return ceiling, min(alarm, lv.saved+max((ceiling-lv.saved)/2, 1))
}

// grant decides how much this process holds beyond upTo, the point that is being
// flushed. The caller holds mu and the store's write lock.
func (a *Account) grant(upTo int64, now time.Time) int64 {
	lv, u := a.live, a.user.Load()
	if u == nil || u.Quota.IsZero() {
		return 0
	}
	var grant int64
	if lv.conns > 0 && upTo > lv.saved {
		grant = min(max(lv.end-upTo-a.heldElsewhere(), 0)/grantShare, maxGrant)
	}
	// Give up the old grant first. What was spent under it meanwhile stays held.
	lv.granted = min(lv.granted, upTo+grant)
	a.budget(u, now)
	return max(grant, lv.reserved.Load()+lv.spent.Load()-upTo-grantSlack)
}

func (a *Account) heldElsewhere() (held int64) {
	for i := range a.peers {
		held += a.peers[i].held
	}
	return held
}

func memberOf(process int64) string { return strconv.FormatInt(process, 10) }
