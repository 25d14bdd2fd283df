package presence

import (
	"time"

	"mmgate/gateway/internal/users/store"
)

// QuotaChange sets how much of a user's quota is used. Totals and history stay as they are.
type QuotaChange struct {
	User  *store.User // as the plan leaves them
	Since int64       // Unix microsecond from which Used is counted; 0 if unknown
	Used  int64

	// Afresh discards what was used so far, whatever the clocks say. Without it the
	// count only rises, unless Since is later than the last reset. So a repeat changes nothing.
	Afresh bool
}

// Rows returns the totals that the change rewrites.
func (q QuotaChange) Rows(a *Account, origin string, now time.Time) []store.Totals {
	own := q.Row(a, origin, now)
	if own == nil {
		return nil
	}
	rows := []store.Totals{*own}
	if !q.Afresh || a.tracker.inFleet.Load() { // in a fleet the host that a backup came from may still write its row
		return rows
	}
	// Restored rows are emptied, since a jump of the clock can make any of them the latest again.
	for _, row := range a.Totals() {
		counts := a.Owns(row.Tag, row.Mine) && (row.Since != 0 || row.Used != 0)
		if row.Mine && row.Slot != own.Slot && (counts || dayOfMicros(row.Since) > store.DayOf(now)) {
			row.Version++
			row.Since, row.Used = 0, 0
			rows = append(rows, row)
		}
	}
	return rows
}

// Row returns the next version of this store's totals for the account, or nil if they stay.
func (q QuotaChange) Row(a *Account, origin string, now time.Time) *store.Totals {
	a.mu.Lock()
	defer a.mu.Unlock()
	since, add := q.Since, q.Used
	if start := periodStart(q.User, now); since < start {
		if since != 0 { // used in a period that has ended
			add = 0
		}
		since = start
	}
	// An export gives the last reset in whole seconds.
	last := a.sum(now).since
	later := since/microsPerSecond - last/microsPerSecond
	switch {
	case q.Afresh:
		since = a.nextReset(q.User, since, now)
	case later > 0:
	case later < 0 && q.Since != 0, add <= a.used(now):
		return nil
	default:
		since, add = last, add-a.used(now)
	}
	row := a.nextTotals(q.User, origin, since, now)
	row.Used += add
	return row
}

// nextReset returns the first moment from since on that is later than every reset so far.
// That is in the future if the last reset is, so that it stays the last when the clock is corrected.
func (a *Account) nextReset(u *store.User, since int64, now time.Time) int64 {
	if a.live != nil {
		since = max(since, a.live.since+1)
	}
	last := periodStart(u, now)
	for i := range a.totals {
		last = max(last, a.lastReset(u, &a.totals[i], now))
	}
	for i := range a.totals {
		if row := &a.totals[i]; a.lastReset(u, row, now) == last {
			since = max(since, row.Since+1)
		}
	}
	// lastReset tells a reset by command from a period's start by its fraction of a second.
	if len(a.totals) > 0 && since%microsPerSecond == 0 {
		since++
	}
	return since
}

// ResetByCommand reports whether the row's quota last started afresh by command, and not with a period.
func ResetByCommand(row *store.Totals) bool { return row.Since%microsPerSecond != 0 }

const microsPerSecond = int64(time.Second / time.Microsecond)

// periodStart returns the Unix microsecond at which the user's present quota period began.
func periodStart(u *store.User, now time.Time) int64 { return u.Period.Start(now) * microsPerSecond }
