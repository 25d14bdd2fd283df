package users

import (
	"time"

	"mmgate/gateway/internal/users/store"
)

// quotaChange sets how much of a user's quota is used. Totals and history stay as they are.
type quotaChange struct {
	user  *store.User // as the plan leaves them
	since int64       // Unix microsecond from which used is counted; 0 if unknown
	used  int64

	// afresh discards what was used so far, whatever the clocks say. Without it the
	// count only rises, unless since is later than the last reset. So a repeat changes nothing.
	afresh bool
}

// resetQuota plans that the user's quota starts afresh now.
func (p *plan) resetQuota(u *store.User) {
	p.quotas = append(p.quotas, quotaChange{user: u, since: p.now.UnixMicro(), afresh: true})
}

// hasUsage reports whether anything has been counted for the name.
func (a *Account) hasUsage() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.totals) > 0 || a.live != nil
}

// rows returns the totals that the change rewrites.
func (q quotaChange) rows(a *Account, origin string, now time.Time) []store.Totals {
	own := q.row(a, origin, now)
	if own == nil {
		return nil
	}
	rows := []store.Totals{*own}
	if !q.afresh || a.dir.inFleet.Load() { // in a fleet the box that a backup came from may still write its row
		return rows
	}
	// A restored row that is ahead of the clock would count again when the clock caught up.
	for _, row := range a.totals {
		if row.Mine && row.Slot != own.Slot && dayOfMicros(row.Since) > store.DayOf(now) {
			row.Version++
			row.Since, row.Used = 0, 0
			rows = append(rows, row)
		}
	}
	return rows
}

// row returns the next version of this store's totals for the account, or nil if they stay.
func (q quotaChange) row(a *Account, origin string, now time.Time) *store.Totals {
	a.mu.Lock()
	defer a.mu.Unlock()
	since, add := q.since, q.used
	if start := periodStart(q.user, now); since < start {
		if since != 0 { // used in a period that has ended
			add = 0
		}
		since = start
	}
	// An export gives the last reset in whole seconds.
	last := a.sum(now).since
	later := since/microsPerSecond - last/microsPerSecond
	switch {
	case q.afresh:
		since = a.nextReset(q.user, since, now)
	case later > 0:
	case later < 0 && q.since != 0, add <= a.used(now):
		return nil
	default:
		since, add = last, add-a.used(now)
	}
	row := a.nextTotals(q.user, origin, since, now)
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
	return since
}

const microsPerSecond = int64(time.Second / time.Microsecond)

// periodStart returns the Unix microsecond at which the user's present quota period began.
func periodStart(u *store.User, now time.Time) int64 { return u.Period.Start(now) * microsPerSecond }
