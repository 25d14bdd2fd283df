package presence

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"mmgate/gateway/internal/users/store"
)

// Tracker holds the state that all accounts of one process share.
//
// Calls that change an account's record, stored totals or peers must not overlap: the
// caller serializes them under the lock of its store. All others may come from any goroutine.
type Tracker struct {
	now func() time.Time

	online    onlineSet
	connected atomic.Int64 // how many online accounts have a connection
	queues    [queueCount]queue
	nextSweep atomic.Int64 // Unix second at which an online user expires, or the day ends
	resets    resetDays
	sightings sightings
	kicks     kicks
	rounds    sync.WaitGroup

	peered  map[*Account]struct{} // the accounts that have peers
	inFleet atomic.Bool
	toFleet outbox
	upgrade upgrade
}

// NewTracker returns a Tracker that reads the wall clock from now.
func NewTracker(now func() time.Time) *Tracker {
	t := &Tracker{now: now, peered: map[*Account]struct{}{}}
	t.resets = resetDays{all: map[store.Day]struct{}{}, noticed: map[store.Day]store.Day{}, reviewed: -1}
	return t
}

// Init prepares a zero Account, which callers embed to save an allocation for each user.
func (t *Tracker) Init(a *Account, name string) { a.tracker, a.name = t, name }

// InitWith is Init for an account whose record is u and whose totals have been seen before, by SetTotals or NoteResets.
func (t *Tracker) InitWith(a *Account, name string, u *store.User, totals []store.Totals) {
	a.tracker, a.name, a.totals = t, name, totals
	a.user.Store(u)
}

// NoteResets takes note of totals that no Account holds yet.
func (t *Tracker) NoteResets(totals []store.Totals) {
	for i := range totals {
		t.resets.add(dayOfMicros(totals[i].Since))
	}
}

// SetInFleet says whether other edges share the users' limits.
func (t *Tracker) SetInFleet(on bool) {
	t.inFleet.Store(on)
	t.enforceAll(t.now())
}

// InFleet returns what SetInFleet last set.
func (t *Tracker) InFleet() bool { return t.inFleet.Load() }

// Connected returns the number of users with a connection in this process.
func (t *Tracker) Connected() int { return int(t.connected.Load()) }

// Wait returns once no user's connections are being checked.
func (t *Tracker) Wait() { t.rounds.Wait() }

func (t *Tracker) enforceAll(now time.Time) { t.online.each(func(a *Account) { a.enforce(now) }) }

// sweepEvery is how often the wall clock is compared with the next expiry.
const sweepEvery = 200 * time.Millisecond

// Run cuts users when they expire, and starts quotas afresh at midnight. It
// goes by the wall clock, which may jump, and never waits for the store.
func (t *Tracker) Run(ctx context.Context) {
	ticker := time.NewTicker(sweepEvery)
	defer ticker.Stop()
	var swept store.Day
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if now := t.now(); now.Unix() >= t.nextSweep.Load() || store.DayOf(now) != swept {
			swept = store.DayOf(now)
			t.nextSweep.Store((swept + 1).Start().Unix())
			t.enforceAll(now)
		}
	}
}

// sweepBy makes sure that online users are looked at once the Unix second has come.
func (t *Tracker) sweepBy(second int64) {
	for next := t.nextSweep.Load(); second < next; next = t.nextSweep.Load() {
		t.nextSweep.CompareAndSwap(next, second)
	}
}
