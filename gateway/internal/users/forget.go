package users

import (
	"hash/maphash"
)

// This file frees the memory of removed names. Their totals and tombstones stay in
// the store, and are read again when the name is next used. All of it needs db.mu.

// forgottenBits sizes a Bloom filter of 1 MiB. A false hit costs one query.
const forgottenBits = 1 << 23

// removedNames is what is kept about the accounts that have no user.
type removedNames struct {
	vacant    []*account // they may have no user; some may repeat
	forgotten []uint64   // the filter; nil until a name is forgotten
	unread    []*account // made again, but the store has yet to give their rows
}

var forgottenSeed = maphash.MakeSeed()

func forgottenBit(name string) (word int, bit uint64) {
	n := maphash.String(forgottenSeed, name) % forgottenBits
	return int(n / 64), 1 << (n % 64)
}

func (r *removedNames) add(name string) {
	if r.forgotten == nil {
		r.forgotten = make([]uint64, forgottenBits/64)
	}
	word, bit := forgottenBit(name)
	r.forgotten[word] |= bit
}

func (r *removedNames) mayHave(name string) bool {
	if r.forgotten == nil {
		return false
	}
	word, bit := forgottenBit(name)
	return r.forgotten[word]&bit != 0
}

// mayBeStored reports whether the store may have rows for a name that memory lacks.
func (t *table) mayBeStored(name string) bool { return t.partial.Load() || t.removed.mayHave(name) }

// account returns the name's account, making one if need be.
func (t *table) account(name string) *account {
	a := t.accounts.named(name)
	if a != nil {
		return a
	}
	a = new(account)
	t.tracker.Init(&a.Account, name)
	t.accounts.add(a)
	t.removed.vacant = append(t.removed.vacant, a)
	if !t.mayBeStored(name) {
		return a
	}
	if err := t.reload(a); err != nil {
		t.removed.unread = append(t.removed.unread, a) // the next write reports it
	}
	return a
}

// known returns the name's account, or nil if the name has never been used.
func (t *table) known(name string) *account {
	if a := t.accounts.named(name); a != nil || !t.mayBeStored(name) {
		return a
	}
	return t.account(name)
}

func (t *table) reload(a *account) error {
	users, totals, err := t.store.Name(a.Name())
	if err != nil {
		return err
	}
	now := t.now()
	for _, row := range totals {
		t.applyTotals(row, now)
	}
	for _, row := range users {
		if !row.Deleted && !t.partial.Load() { // another process has just written it, and follow brings it
			continue
		}
		if old := a.layers[row.Layer]; old == nil || old.Deleted && old.Version < row.Version {
			t.applyUser(row, now)
		}
	}
	return nil
}

// reloadUnread must succeed before a write, which could otherwise replace totals that it has not seen.
func (t *table) reloadUnread() error {
	for r := &t.removed; len(r.unread) > 0; r.unread = r.unread[1:] {
		if err := t.reload(r.unread[0]); err != nil {
			return err
		}
	}
	return nil
}

// forgetRemoved drops the accounts that have no user, and nothing that the store lacks.
func (t *table) forgetRemoved() {
	r := &t.removed
	if len(r.vacant) == 0 || len(r.unread) > 0 {
		return
	}
	var waiting []*account
	gone := 0
	for _, a := range r.vacant {
		switch {
		case a.User() != nil || t.accounts.peek(a.Name()) != a:
		case a.inUse():
			waiting = append(waiting, a)
		default:
			t.accounts.drop(a)
			r.add(a.Name())
			gone++
		}
	}
	r.vacant = waiting
	t.accounts.shrink()
	t.noteBulkRead(gone)
}

func (a *account) inUse() bool { return a.InUse() || a.unsaved || a.adopted() != nil }
