package users

import (
	"hash/maphash"
	"maps"
	"slices"
)

// This file frees the memory of removed names. Their totals and tombstones stay in
// the store, and are read again when the name is next used. All of it needs Directory.mu.

// forgottenBits sizes a Bloom filter of 1 MiB. A false hit costs one query.
const forgottenBits = 1 << 23

// removedNames is what is kept about the accounts that have no user.
type removedNames struct {
	vacant    []*Account // they may have no user; some may repeat
	forgotten []uint64   // the filter; nil until a name is forgotten
	unread    []*Account // made again, but the store has yet to give their rows
	deleted   int        // from byName since it was made
}

func forgottenBit(name string) (word int, bit uint64) {
	n := maphash.String(shardSeed, name) % forgottenBits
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
func (d *Directory) mayBeStored(name string) bool { return d.partial.Load() || d.removed.mayHave(name) }

// account returns the name's account, making one if need be.
func (d *Directory) account(name string) *Account {
	a := d.byName[name]
	if a != nil {
		return a
	}
	a = &Account{dir: d, name: name}
	d.names.Lock()
	d.byName[name] = a
	d.names.Unlock()
	d.removed.vacant = append(d.removed.vacant, a)
	if !d.mayBeStored(name) {
		return a
	}
	if err := d.recall(a); err != nil {
		d.removed.unread = append(d.removed.unread, a) // the next write reports it
	}
	return a
}

// known returns the name's account, or nil if the name has never been used.
func (d *Directory) known(name string) *Account {
	if a := d.byName[name]; a != nil || !d.mayBeStored(name) {
		return a
	}
	return d.account(name)
}

func (d *Directory) recall(a *Account) error {
	users, totals, err := d.store.Name(a.name)
	if err != nil {
		return err
	}
	now := d.now()
	for _, row := range totals {
		d.applyTotals(row, now)
	}
	for _, row := range users {
		if !row.Deleted && !d.partial.Load() { // another process has just written it, and follow brings it
			continue
		}
		if old := a.layers[row.Layer]; old == nil || old.Deleted && old.Version < row.Version {
			d.applyUser(row, now)
		}
	}
	return nil
}

// recallUnread must succeed before a write, which could otherwise replace totals that it has not seen.
func (d *Directory) recallUnread() error {
	for r := &d.removed; len(r.unread) > 0; r.unread = r.unread[1:] {
		if err := d.recall(r.unread[0]); err != nil {
			return err
		}
	}
	return nil
}

// forgetRemoved drops the accounts that have no user, and nothing that the store lacks.
func (d *Directory) forgetRemoved() {
	r := &d.removed
	if len(r.vacant) == 0 || len(r.unread) > 0 || d.StoreError() != nil {
		return
	}
	var waiting, gone []*Account
	for _, a := range r.vacant {
		switch {
		case a.user.Load() != nil || d.byName[a.name] != a:
		case a.inUse():
			waiting = append(waiting, a)
		default:
			gone = append(gone, a)
		}
	}
	r.vacant = waiting
	for batch := range slices.Chunk(gone, batchSize) {
		d.names.Lock()
		for _, a := range batch {
			delete(d.byName, a.name)
			r.add(a.name)
		}
		d.names.Unlock()
	}
	// A map never shrinks by itself.
	if r.deleted += len(gone); r.deleted > len(d.byName) {
		smaller := maps.Collect(maps.All(d.byName))
		d.names.Lock()
		d.byName, r.deleted = smaller, 0
		d.names.Unlock()
		d.secrets.shrink()
	}
	d.litter(len(gone))
}

func (a *Account) inUse() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.live != nil || len(a.peers) > 0 || a.unsaved || a.adopted() != nil
}
