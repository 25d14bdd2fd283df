package presence

import (
	"slices"
	"time"

	"mmgate/gateway/internal/users/store"
)

const (
	// FlushEvery is how often usage should be written to the store.
	FlushEvery = 3 * time.Second

	// batchSize is the most accounts in one transaction, so that a change never waits long.
	batchSize = 1000
)

// WriteFunc runs fn in a transaction of the store, perhaps more than once.
type WriteFunc func(fn func(*store.Tx) error) error

// Batch is the accounts whose usage is written in one transaction.
type Batch struct {
	tracker  *Tracker
	queue    Queue
	accounts []*live
	entries  []flushEntry
}

// Flush empties a queue in batches. save calls Put in a transaction, and Commit once that
// has succeeded. After an error, the accounts that were not saved are queued again.
func (t *Tracker) Flush(which Queue, save func(*Batch) error) (err error) {
	for batch := range slices.Chunk(t.queues[which].take(), batchSize) {
		if err == nil {
			err = save(&Batch{tracker: t, queue: which, accounts: batch})
		}
		if err != nil {
			for _, lv := range batch {
				lv.account.mu.Lock()
				lv.dequeued(which)
				lv.enqueue(Dirty)
				lv.account.mu.Unlock()
			}
		}
	}
	return err
}

// Put writes the batch's unsaved usage. wasShared reports whether a name that has no
// user any more was the fleet's, so that its last bytes are billed to the fleet's user.
func (b *Batch) Put(tx *store.Tx, wasShared func(name string) bool) {
	now := b.tracker.now()
	b.entries = make([]flushEntry, len(b.accounts))
	for i, lv := range b.accounts {
		e := &b.entries[i]
		e.collect(lv, b.queue, tx.Origin(), now)
		if e.totals != nil {
			if lv.account.User() == nil && wasShared(e.totals.Name) {
				e.totals.Tag |= SharedBit
			}
			tx.PutTotals(e.totals)
		}
		for j, c := range e.counters {
			tx.AddUsage(&store.Usage{Day: store.DayOf(now), Name: e.totals.Name, Worker: c.worker, Slot: e.totals.Slot, Traffic: e.traffic[j]})
		}
	}
}

// Commit marks what Put wrote as saved.
func (b *Batch) Commit() {
	now := b.tracker.now()
	for i := range b.entries {
		b.entries[i].commit(now)
	}
}

// flushEntry is what one flush writes for one account.
type flushEntry struct {
	live     *live
	totals   *store.Totals
	counters []*counter
	traffic  []store.Traffic // of each counter
	upTo     int64           // the point of spent that it reaches
}

func (e *flushEntry) collect(lv *live, which Queue, origin string, now time.Time) {
	a := lv.account
	a.mu.Lock()
	defer a.mu.Unlock()
	lv.flushing = true
	lv.dequeued(which)
	a.enforce(now)

	var total store.Traffic
	for _, b := range lv.counters {
		if t := b.unsaved(); t != (store.Traffic{}) {
			e.counters, e.traffic, total = append(e.counters, b), append(e.traffic, t), total.Plus(t)
		}
	}
	e.live, e.upTo = lv, lv.saved+total.Bytes()
	if len(e.counters) > 0 {
		u := a.user.Load()
		e.totals = a.nextTotals(u, origin, lv.since, now)
		e.totals.Traffic = e.totals.Plus(total)
		if a.lastReset(u, e.totals, now) == lv.since {
			e.totals.Used += max(e.upTo-lv.counted(), 0)
		}
	}
}

func (e *flushEntry) commit(now time.Time) {
	lv, a := e.live, e.live.account
	a.mu.Lock()
	defer a.mu.Unlock()
	for i, b := range e.counters {
		b.saved = b.saved.Plus(e.traffic[i])
	}
	if e.totals != nil {
		a.putTotals(*e.totals)
	}
	lv.saved, lv.flushing = e.upTo, false
	if at := monotonic(); at-lv.marks[1].at >= time.Second {
		lv.marks = [2]mark{lv.marks[1], {at, e.upTo}}
	}
	a.enforce(now)
	a.goOffline()
}
