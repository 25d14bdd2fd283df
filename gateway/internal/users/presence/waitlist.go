package presence

import (
	"net/netip"
	"slices"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
)

const (
	// maxWaiters is how many of one user's newcomers may wait at a time: two devices' worth.
	maxWaiters = 16

	// maxWait ends a wait that no round has ended, before the client would give up.
	maxWait = 8 * time.Second
)

// Newcomer is a connection that can wait for a place.
type Newcomer interface {
	Cutter

	// Retry makes the connection call AdmitOrWait again. Any goroutine may call it. It must not block.
	Retry(*Account)
}

// waitlist is the newcomers who wait while a user's connections are checked. It exists
// for as long as its goroutine runs rounds, and is guarded by the account's lock.
type waitlist struct {
	waiters []*waiter
	round   *round // the one under way
	asked   bool   // another edge has newcomers, and waits for our report
}

type waiter struct {
	lease    *Lease
	newcomer Newcomer
	client   netip.Addr
	since    time.Duration
	inRound  bool // it was there when the present round began
	woken    bool
}

// AdmitOrWait is Admit for a connection that can wait. If only the user's other connections
// are in its way, they are checked, and n.Retry is called once there is a place or there will
// be none. The caller must Release the lease of a connection that ends while it waits.
func (a *Account) AdmitOrWait(l *Lease, client netip.Addr, secret mtproto.Secret, n Newcomer) (why reason.Reason, waits bool) {
	client = client.Unmap()
	now := a.tracker.now()
	a.mu.Lock()
	defer a.mu.Unlock()
	why = a.refusal(client, secret, now)
	if (why == reason.UserConns || why == reason.UserAddresses) && a.conns() > 0 {
		waits = a.wait(l, client, n)
	}
	if !waits {
		a.stopWaiting(l)
		a.finishAdmit(l, client, n, why, now)
	}
	return why, waits
}

// wait lists the newcomer, unless the list is full or its wait is over. The caller holds mu.
func (a *Account) wait(l *Lease, client netip.Addr, n Newcomer) bool {
	if l.waitsAt() != nil {
		list := a.waitlist
		if list == nil {
			return false
		}
		i := slices.IndexFunc(list.waiters, func(w *waiter) bool { return w.lease == l })
		if i >= 0 {
			list.waiters[i].woken = false // another took the place that it was woken for
		}
		return i >= 0
	}
	list := a.openWaitlist()
	if len(list.waiters) == maxWaiters {
		return false
	}
	l.needExtra().waitsAt = a
	list.waiters = append(list.waiters, &waiter{lease: l, newcomer: n, client: client, since: monotonic()})
	return true
}

// stopWaiting takes the lease off the list, if it is there. The caller holds mu.
func (a *Account) stopWaiting(l *Lease) {
	l.freeExtra() // a lease that waits has no turns yet
	if list := a.waitlist; list != nil {
		list.waiters = slices.DeleteFunc(list.waiters, func(w *waiter) bool { return w.lease == l })
	}
}

// openWaitlist returns the account's list, and makes sure that a round follows. The caller holds mu.
func (a *Account) openWaitlist() *waitlist {
	if a.waitlist == nil {
		a.waitlist = new(waitlist)
		a.tracker.rounds.Go(func() { runRounds(a) })
	}
	return a.waitlist
}

// wakeWaiters has the newcomers for whom there is a place try again. The caller holds mu.
func (a *Account) wakeWaiters() {
	if a.waitlist == nil {
		return
	}
	u := a.user.Load()
	for _, w := range a.waitlist.waiters {
		if !w.woken && (u == nil || a.limitReached(u, w.client) == reason.None) {
			w.woken = true
			w.newcomer.Retry(a)
		}
	}
}

// dismiss gives some newcomers their last try. The caller holds a.mu.
func (list *waitlist) dismiss(a *Account, over func(*waiter) bool) {
	var rest []*waiter
	for _, w := range list.waiters {
		if !over(w) {
			rest = append(rest, w)
		} else if !w.woken {
			w.newcomer.Retry(a)
		}
	}
	list.waiters = rest
}
