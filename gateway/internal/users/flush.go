package users

import (
	"context"
	"errors"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"mmgate/gateway/internal/users/store"
)

const (
	tick       = 100 * time.Millisecond // how often other processes' changes are looked for
	flushEvery = 3 * time.Second

	// batchSize is the most accounts in one transaction, so that a change never waits long.
	batchSize = 1000
)

// keepStore follows the store and flushes to it.
func (d *Directory) keepStore(ctx context.Context) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	flushed := time.Now()
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.wake:
		case <-ticker.C:
			d.poll()
		}
		// A failure has been reported, and the accounts are queued again.
		if time.Since(flushed) >= flushEvery {
			flushed = time.Now()
			_ = d.flushUsage()
			d.tendReserve()
		} else if d.StoreError() == nil {
			d.flushUrgent()
		}
	}
}

func (d *Directory) flushUrgent() {
	d.flushing.Lock()
	defer d.flushing.Unlock()
	d.mu.Lock()
	greeting := d.box.greeting
	d.mu.Unlock()
	if d.flushQueue(urgent) == nil && greeting {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.box.greeting = false
		d.tendBox()
	}
}

func (d *Directory) poll() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.follow(); err != nil {
		d.reportStore(err)
	}
	d.tendBox()
	d.forgetRemoved()
	if d.StoreError() == nil {
		_ = d.saveResetDays() // reported, and tried again once the store works
	}
	if d.StoreError() == nil && d.owesListed() {
		_ = d.saveListed() // reported, and tried again once the store works
	} else if d.untidy {
		d.untidy = false
		d.done.Go(debug.FreeOSMemory)
	}
}

// litter notes that so many users were read at once. That takes several times the
// memory that they keep, which a quiet process would be slow to give back. The caller holds mu.
func (d *Directory) litter(users int) {
	const many = 10_000
	d.untidy = d.untidy || users >= many
}

// keepTime cuts users when they expire, and starts quotas afresh at midnight. It
// goes by the wall clock, which may jump, and never waits for the store.
func (d *Directory) keepTime(ctx context.Context) {
	ticker := time.NewTicker(2 * tick)
	defer ticker.Stop()
	var swept store.Day
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if now := d.now(); now.Unix() >= d.nextSweep.Load() || store.DayOf(now) != swept {
			swept = store.DayOf(now)
			d.nextSweep.Store((swept + 1).Start().Unix())
			d.online.each(func(a *Account) { a.enforce(now) })
		}
	}
}

// sweepBy makes sure that online users are looked at once the Unix second has come.
func (d *Directory) sweepBy(second int64) {
	for next := d.nextSweep.Load(); second < next && !d.nextSweep.CompareAndSwap(next, second); {
		next = d.nextSweep.Load()
	}
}

// Flush writes all that has been counted or listed so far to the store. What fails to be
// written stays in memory for the next flush.
func (d *Directory) Flush() error {
	err := d.flushUsage()
	for owes := true; owes && err == nil; {
		d.mu.Lock()
		if owes = d.owesListed(); owes {
			err = d.saveListed()
		}
		d.mu.Unlock()
	}
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.saveResetDays()
}

func (d *Directory) flushUsage() error {
	d.flushing.Lock()
	defer d.flushing.Unlock()
	err := errors.Join(d.flushQueue(dirty), d.flushQueue(urgent))

	d.mu.Lock()
	defer d.mu.Unlock()
	if err == nil && d.StoreError() != nil {
		// Nothing else may be written for a long time, so find out whether it works again.
		err = d.write(func(tx *store.Tx) error {
			tx.SetNote("probe", d.now().String())
			return nil
		})
	}
	return err
}

func (d *Directory) flushQueue(which int) (err error) {
	for batch := range slices.Chunk(d.queues[which].take(), batchSize) {
		if err == nil {
			err = d.flush(batch, which)
		}
		if err != nil {
			for _, lv := range batch {
				lv.account.mu.Lock()
				lv.dequeued(which)
				lv.enqueue(dirty)
				lv.account.mu.Unlock()
			}
		}
	}
	return err
}

// entry is what one flush writes for one account.
type entry struct {
	live     *live
	totals   *store.Totals
	bills    []*bill
	traffic  []store.Traffic // of each bill
	upTo     int64           // the point of spent that it reaches
	presence store.Presence
}

func (d *Directory) flush(batch []*live, which int) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	entries := make([]entry, len(batch))
	err := d.write(func(tx *store.Tx) error {
		now := d.now()
		for i, lv := range batch {
			e := &entries[i]
			*e = entry{}
			e.collect(lv, which, tx.Origin(), now)
			if e.totals != nil {
				tx.PutTotals(e.totals)
			}
			for j, b := range e.bills {
				tx.AddUsage(&store.Usage{Day: store.DayOf(now), Name: e.totals.Name, Worker: b.worker, Slot: e.totals.Slot, Traffic: e.traffic[j]})
			}
			if d.sharing.Load() {
				e.presence.Process = d.box.self.ID
				tx.PutPresence(&e.presence)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	now := d.now()
	for i := range entries {
		entries[i].commit(now)
	}
	return nil
}

func (e *entry) collect(lv *live, which int, origin string, now time.Time) {
	a := lv.account
	a.mu.Lock()
	defer a.mu.Unlock()
	lv.flushing = true
	lv.dequeued(which)
	a.enforce(now)

	var total store.Traffic
	for _, b := range lv.bills {
		if t := b.unsaved(); t != (store.Traffic{}) {
			e.bills, e.traffic, total = append(e.bills, b), append(e.traffic, t), total.Plus(t)
		}
	}
	e.live, e.upTo = lv, lv.saved+total.Bytes()
	if len(e.bills) > 0 {
		u := a.user.Load()
		e.totals = a.nextTotals(u, origin, lv.since, now)
		e.totals.Traffic = e.totals.Plus(total)
		if a.lastReset(u, e.totals, now) == lv.since {
			e.totals.Used += max(e.upTo-lv.counted(), 0)
		}
	}
	if a.dir.sharing.Load() {
		e.presence = store.Presence{Name: a.name, Conns: lv.conns, Addrs: lv.limitedClients(), Held: a.grant(e.upTo, now)}
	}
}

// nextTotals returns the next version of this store's own row for the account's user u,
// with the quota started afresh at since if that is later than it was.
func (a *Account) nextTotals(u *store.User, origin string, since int64, now time.Time) *store.Totals {
	row := store.Totals{Name: a.name, Slot: origin, Mine: true}
	if i := slices.IndexFunc(a.totals, func(t store.Totals) bool {
		return strings.HasPrefix(t.Slot, origin) && a.owns(t.Tag, t.Mine)
	}); i >= 0 {
		row = a.totals[i]
	} else if a.slot(origin) != nil { // an earlier user of the name has it
		row.Slot += "." + strconv.Itoa(len(a.totals))
	}
	row.Version++
	if u != nil {
		row.Tag = tagOf(u)
	} else if a.layers[store.Shared] != nil {
		row.Tag |= sharedBit
	}
	if since > a.lastReset(u, &row, now) {
		row.Since, row.Used = since, 0
	}
	return &row
}

func (e *entry) commit(now time.Time) {
	lv, a := e.live, e.live.account
	a.mu.Lock()
	defer a.mu.Unlock()
	for i, b := range e.bills {
		b.saved = b.saved.Plus(e.traffic[i])
	}
	if e.totals != nil {
		a.putTotals(*e.totals)
	}
	lv.saved, lv.granted, lv.flushing = e.upTo, e.upTo+e.presence.Held, false
	if at := monotonic(); at-lv.marks[1].at >= time.Second {
		lv.marks = [2]mark{lv.marks[1], {at, e.upTo}}
	}
	if e.presence.Held > 0 {
		lv.enqueue(dirty) // to give the grant back if it goes unused
	}
	a.enforce(now)
	a.retire()
}
