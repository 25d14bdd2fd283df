package presence

import (
	"math"
	"time"

	"mmgate/gateway/internal/users/store"
)

// Within a process a quota is exact: Allow reserves bytes before they move. Edges of a fleet
// never wait for each other. They flush more often as a user nears the end of the quota.
const (
	urgentShare = 16 // in a fleet, flush at once on spending this fraction of what is left

	unlimited = math.MaxInt64

	// MaxUsed is the most bytes that a quota can count without overflow.
	MaxUsed = unlimited / 2
)

// used returns the bytes that count against the quota now. The caller holds mu.
func (a *Account) used(now time.Time) int64 {
	s, lv := a.sum(now), a.live
	if u := a.user.Load(); u != nil && lv != nil && lv.since != s.since {
		a.budget(u, now) // the period has just turned, and a new connection must not wait for the sweep
	}
	if lv != nil && lv.since == s.since {
		return s.used + max(lv.spent.Load()-lv.counted(), 0)
	}
	return s.used
}

// counted is the point from which spent adds to the store's count of used bytes.
func (lv *live) counted() int64 { return max(lv.saved, lv.before) }

// budget works out how far the loops may spend. The caller holds mu.
func (a *Account) budget(u *store.User, now time.Time) {
	lv, s := a.live, a.sum(now)
	if s.since != lv.since {
		lv.since, lv.before = s.since, lv.spent.Load()
	}
	end, alarm := int64(unlimited), int64(unlimited)
	if quota, ok := u.Quota.Get(); ok {
		left := min(quota, MaxUsed) - s.used
		end = lv.counted() + left
		alarm = end
		if a.tracker.inFleet.Load() {
			alarm = min(alarm, lv.counted()+max(left/urgentShare, 1))
		}
	}
	lv.end.Store(end)
	lv.alarm.Store(alarm)
}

// reserve sets aside as much of want as the quota has room for.
func (lv *live) reserve(want int) int {
	// Spend adds to spent before it takes from reserved, and this reads them in the
	// other order, so bytes on their way are seen twice rather than not at all.
	others := lv.reserved.Add(int64(want)) - int64(want)
	room := lv.end.Load() - lv.spent.Load() - others
	if room >= int64(want) {
		return want
	}
	room = max(room, 0)
	lv.reserved.Add(room - int64(want))
	return int(room)
}

// onAlarm acts on a spend that reached the alarm: the quota is spent, or others should hear of it now.
func (lv *live) onAlarm() {
	a := lv.account
	now := a.tracker.now()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.enforce(now)
	if end := lv.end.Load(); lv.spent.Load() < end {
		lv.alarm.Store(end) // until the flush
	}
	lv.enqueue(Urgent)
}
