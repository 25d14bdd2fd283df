package presence

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"time"

	"mmgate/gateway/internal/users/store"
)

// SharedBit is set in the tag of a user who is in the fleet's own list.
const SharedBit = 1

// TagOf identifies a user among those that other edges may have under the same name.
func TagOf(u *store.User) int64 {
	sum := sha256.Sum256(append([]byte("mmgate user "), u.Secret[:]...))
	tag := int64(binary.BigEndian.Uint64(sum[:])>>1) &^ SharedBit // 63 bits
	if u.Layer == store.Shared {
		tag |= SharedBit
	}
	return tag
}

// Owns reports whether usage or connections with the tag are those of the
// account's present user. mine says that they are this host's.
func (a *Account) Owns(tag int64, mine bool) bool {
	u := a.user.Load()
	switch shared := tag&SharedBit != 0; {
	case u == nil:
		return mine
	case u.Layer == store.Shared && shared, u.Layer != store.Shared && !shared && mine:
		return true
	}
	return tag|SharedBit == TagOf(u)|SharedBit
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
		if !a.Owns(row.Tag, row.Mine) {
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

// slot returns the account's row with the slot, or nil.
func (a *Account) slot(slot string) *store.Totals {
	if i := slices.IndexFunc(a.totals, func(row store.Totals) bool { return row.Slot == slot }); i >= 0 {
		return &a.totals[i]
	}
	return nil
}

func (a *Account) putTotals(row store.Totals) {
	a.tracker.resets.add(dayOfMicros(row.Since))
	if old := a.slot(row.Slot); old == nil {
		a.totals = append(a.totals, row)
	} else if row.Version >= old.Version {
		*old = row
	}
}

// nextTotals returns the next version of this store's own row for the account's user u,
// with the quota started afresh at since if that is later than it was.
func (a *Account) nextTotals(u *store.User, origin string, since int64, now time.Time) *store.Totals {
	row := store.Totals{Name: a.name, Slot: origin, Mine: true}
	if i := slices.IndexFunc(a.totals, func(t store.Totals) bool {
		return strings.HasPrefix(t.Slot, origin) && a.Owns(t.Tag, t.Mine)
	}); i >= 0 {
		row = a.totals[i]
	} else if a.slot(origin) != nil { // an earlier user of the name has it
		row.Slot += "." + strconv.Itoa(len(a.totals))
	}
	row.Version++
	if u != nil {
		row.Tag = TagOf(u)
	}
	if since > a.lastReset(u, &row, now) {
		row.Since, row.Used = since, 0
	}
	return &row
}

// HasUsage reports whether anything has been counted for the name.
func (a *Account) HasUsage() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.totals) > 0 || a.live != nil
}

// Totals returns a copy of the account's stored rows.
func (a *Account) Totals() []store.Totals {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.totals)
}

// Slot returns a copy of the stored row with the slot, or nil.
func (a *Account) Slot(slot string) *store.Totals {
	a.mu.Lock()
	defer a.mu.Unlock()
	if row := a.slot(slot); row != nil {
		return new(*row)
	}
	return nil
}

// SetTotals takes in a stored row, unless a later version is known, and enforces the quota.
func (a *Account) SetTotals(row store.Totals, now time.Time) {
	row.Name = a.name // shares the string's memory
	a.mu.Lock()
	defer a.mu.Unlock()
	a.putTotals(row)
	a.enforce(now)
}
