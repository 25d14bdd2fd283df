package presence

import (
	"encoding/json"
	"sync"
	"time"

	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// A clock that has jumped ahead and back leaves totals whose last reset lies in the
// future. Such a row counts in the quota period in which that was first noticed, and so
// gives way at the next boundary. The row itself is not corrected, because the same
// picture arises while the clock is wrongly behind.

const futureResetsNote = "future resets"

// resetDays knows the days on which quotas were reset, and which of them are yet to come.
type resetDays struct {
	mu       sync.Mutex
	all      map[store.Day]struct{}
	noticed  map[store.Day]store.Day // for each that is in the future, the day that this was first seen
	reviewed store.Day               // noticed is complete for this day; -1 if for none
	unsaved  bool
}

func dayOfMicros(micros int64) store.Day { return store.DayOf(time.UnixMicro(micros)) }

func (r *resetDays) add(day store.Day) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, ok := r.all[day]; !ok {
		r.all[day], r.reviewed = struct{}{}, -1
	}
}

// noticedOn returns the day on which a day after today was first seen to be in the future.
func (r *resetDays) noticedOn(day, today store.Day) store.Day {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.review(today)
	if noticed, ok := r.noticed[day]; ok {
		return noticed
	}
	return today
}

func (r *resetDays) review(today store.Day) {
	if r.reviewed == today {
		return
	}
	r.reviewed = today
	for day := range r.all {
		switch noticed, known := r.noticed[day]; {
		case day > today && (!known || noticed > today):
			r.noticed[day], r.unsaved = today, true
		case day <= today && known:
			delete(r.noticed, day)
			r.unsaved = true
		}
	}
}

// takeUnsaved returns the note that the store should have, or "" if it has it.
func (r *resetDays) takeUnsaved(today store.Day) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.review(today)
	if !r.unsaved {
		return ""
	}
	r.unsaved = false
	note, _ := json.Marshal(r.noticed) // numbers always encode
	return string(note)
}

// SaveResetDays lets a restart know when a jump was noticed.
func (t *Tracker) SaveResetDays(write WriteFunc) error {
	note := t.resets.takeUnsaved(store.DayOf(t.now()))
	if note == "" {
		return nil
	}
	err := write(func(tx *store.Tx) error {
		tx.SetNote(futureResetsNote, note)
		return nil
	})
	if err != nil {
		t.resets.mu.Lock()
		t.resets.unsaved = true
		t.resets.mu.Unlock()
	}
	return err
}

// lastReset returns the Unix microsecond from which the row's used bytes count for u, who may be nil.
// The caller holds mu.
func (a *Account) lastReset(u *store.User, row *store.Totals, now time.Time) int64 {
	if u == nil || u.Period == record.Never || dayOfMicros(row.Since) <= store.DayOf(now) {
		return row.Since
	}
	for i := range a.totals {
		if other := &a.totals[i]; other.Since > row.Since && a.Owns(other.Tag, other.Mine) {
			return 0 // a later reset has replaced it
		}
	}
	noticed := a.tracker.resets.noticedOn(dayOfMicros(row.Since), store.DayOf(now))
	start := periodStart(u, noticed.Start())
	// The fraction of a second keeps a reset by command apart from the one before it.
	if fraction := row.Since % microsPerSecond; fraction != 0 {
		return start + fraction
	}
	return start + a.replacedFraction(start, now)
}

// replacedFraction returns the fraction of a second of a reset by command that a period's start in the
// future has replaced, or 0. Without it, what that command discarded would count again. The caller holds mu.
func (a *Account) replacedFraction(start int64, now time.Time) (fraction int64) {
	for i := range a.totals {
		row := &a.totals[i]
		rewritten := row.Since/microsPerSecond == start/microsPerSecond // with a result of lastReset
		if (rewritten || dayOfMicros(row.Since) > store.DayOf(now)) && a.Owns(row.Tag, row.Mine) {
			fraction = max(fraction, row.Since%microsPerSecond)
		}
	}
	return fraction
}

// LoadResetDays reads the note that SaveResetDays wrote.
func (t *Tracker) LoadResetDays(s *store.Store) error {
	note, err := s.Note(futureResetsNote)
	if err != nil || note == "" {
		return err
	}
	return json.Unmarshal([]byte(note), &t.resets.noticed)
}
