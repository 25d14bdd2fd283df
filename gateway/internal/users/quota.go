package users

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"time"

	"mmgate/gateway/internal/users/store"
)

// Within a process a quota is exact: Allow reserves bytes before they move.
//
// Processes that share a store hand the rest of a quota out through it. With
// each flush a process takes a grant, part of what nobody holds, and it spends
// no more than that grant and its float until the next. So they overshoot by at
// most one float each, however they are scheduled.
//
// Edges of a fleet never wait for each other. They flush the sooner, the nearer
// a user is to the end of the quota.
const (
	float = 128_000 // lets an idle connection speak without waiting for the store

	grantShare = 4 // a grant is this fraction of what is free
	maxGrant   = 256 << 20

	urgentShare = 16 // in a fleet, flush at once on spending this fraction of what is left

	unlimited = math.MaxInt64
)

// sharedBit is set in the tag of a user who is in the fleet's own list.
const sharedBit = 1

// tagOf identifies a user among those that other edges may have under the same name.
func tagOf(u *store.User) int64 {
	sum := sha256.Sum256(append([]byte("mmgate user "), u.Secret[:]...))
	tag := int64(binary.BigEndian.Uint64(sum[:])>>1) &^ sharedBit // 63 bits
	if u.Layer == store.Shared {
		tag |= sharedBit
	}
	return tag
}

// owns reports whether usage or connections with the tag are those of the
// account's present user. mine says that they are this box's.
func (a *Account) owns(tag int64, mine bool) bool {
	u := a.user.Load()
	switch shared := tag&sharedBit != 0; {
	case u == nil:
		return mine
	case u.Layer == store.Shared && shared, u.Layer != store.Shared && !shared && mine:
		return true
	}
	return tag|sharedBit == tagOf(u)|sharedBit
}

// sum is an account's usage over all edges, as far as it is in the store.
type sum struct {
	store.Traffic
	since int64 // Unix microsecond at which the quota last started afresh
	used  int64
}

func (a *Account) sum(now time.Time) (s sum) {
	u := a.user.Load()
	if u != nil {
		s.since = periodStart(u, now)
	}
	for i := range a.totals {
		row := &a.totals[i]
		if !a.owns(row.Tag, row.Mine) {
			continue
		}
		s.Traffic = s.Plus(row.Traffic)
		since := a.lastReset(u, row, now)
		if since > s.since {
			s.since, s.used = since, 0
		}
		if since == s.since {
			s.used += row.Used
		}
	}
	return s
}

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
	ceiling, alarm := int64(unlimited), int64(unlimited)
	lv.end = unlimited
	if quota, ok := u.Quota.Get(); ok {
		left := min(quota, unlimited/2) - s.used
		lv.end = lv.counted() + left
		ceiling, alarm = lv.end, lv.end
		if a.dir.inFleet.Load() {
			alarm = min(alarm, lv.counted()+max(left/urgentShare, 1))
		}
		if a.dir.rationing.Load() {
			ceiling = min(ceiling, min(lv.granted, lv.end-a.heldElsewhere())+float)
			alarm = min(alarm, lv.saved+max((ceiling-lv.saved)/2, 1))
		}
	}
	lv.ceiling.Store(ceiling)
	lv.alarm.Store(alarm)
}

func (a *Account) heldElsewhere() (held int64) {
	for i := range a.peers {
		held += a.peers[i].held
	}
	return held
}

// reserve sets aside as much of want as the quota has room for.
func (lv *live) reserve(want int) int {
	// Spend adds to spent before it takes from reserved, and this reads them in the
	// other order, so bytes on their way are seen twice rather than not at all.
	others := lv.reserved.Add(int64(want)) - int64(want)
	room := lv.ceiling.Load() - lv.spent.Load() - others
	if room >= int64(want) {
		return want
	}
	room = max(room, 0)
	lv.reserved.Add(room - int64(want))
	if d := lv.account.dir; room == 0 && d.rationing.Load() && lv.queued.Load()&(1<<urgent) == 0 {
		lv.enqueue(urgent)
	}
	return int(room)
}

// ring acts on a spend that reached the alarm: the quota is spent, or others should hear of it now.
func (lv *live) ring() {
	a := lv.account
	now := a.dir.now()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.enforce(now)
	if lv.spent.Load() < lv.end {
		lv.alarm.Store(lv.end) // until the flush
	}
	lv.enqueue(urgent)
	if a.dir.rationing.Load() {
		select {
		case a.dir.wake <- struct{}{}:
		default:
		}
	}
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
	return max(grant, lv.reserved.Load()+lv.spent.Load()-upTo-float)
}
