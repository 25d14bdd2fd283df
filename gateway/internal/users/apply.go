package users

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"time"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// This file brings rows into memory. All of it needs Directory.mu.

// follow applies what other processes have written.
func (d *Directory) follow() error {
	c, err := d.store.Changes(d.cursor)
	if err == nil {
		d.apply(c)
	}
	return err
}

// write runs fn in a transaction, with memory up to date. fn must leave memory
// as it is, and the caller applies what was written once write has succeeded.
// On a full disk fn runs again, in room from the store's reserve.
func (d *Directory) write(fn func(*store.Tx) error) error {
	return d.transact(func(fn func(*store.Tx) error) (int64, error) { return d.store.WriteUsingReserve(d.urgency(), fn) }, fn)
}

// transact is write, through one of the store's ways of writing.
func (d *Directory) transact(write func(func(*store.Tx) error) (int64, error), fn func(*store.Tx) error) error {
	var refused error
	rev, err := write(func(tx *store.Tx) error {
		c, err := tx.Changes(d.cursor)
		if err != nil {
			return err
		}
		d.apply(c)
		if err := d.recallUnread(); err != nil {
			return err
		}
		if refused = fn(tx); refused != nil {
			return refused
		}
		if len(d.removed.unread) > 0 {
			return fmt.Errorf("store %s: the earlier usage of user %q cannot be read", d.store.Path(), d.removed.unread[0].name)
		}
		return nil
	})
	if refused != nil && errors.Is(err, refused) {
		return refused
	}
	d.reportStore(err)
	if err != nil {
		return &Error{Kind: ErrStore, cause: err}
	}
	d.cursor = rev
	return nil
}

func (d *Directory) apply(c *store.Changes) {
	if c == nil {
		return
	}
	now := d.now()
	d.cursor = c.Rev
	d.applyProcesses(c.Processes)
	for i := range c.Totals {
		d.shareRate(&c.Totals[i])
		d.applyTotals(c.Totals[i], now)
	}
	for i := range c.Users {
		if u := c.Users[i]; u.Layer == store.Listed {
			d.applyListed(u, now)
		} else {
			d.applyUser(u, now)
		}
	}
	for i := range c.Presence {
		d.applyPresence(&c.Presence[i], now)
	}
	d.secrets.publish()
}

func (d *Directory) applyTotals(row store.Totals, now time.Time) {
	a := d.account(row.Name)
	row.Name = a.name
	a.mu.Lock()
	defer a.mu.Unlock()
	a.putTotals(row)
	a.enforce(now)
}

// slot returns the account's row with the slot, or nil.
func (a *Account) slot(slot string) *store.Totals {
	if i := slices.IndexFunc(a.totals, func(row store.Totals) bool { return row.Slot == slot }); i >= 0 {
		return &a.totals[i]
	}
	return nil
}

func (a *Account) putTotals(row store.Totals) {
	a.dir.resets.add(dayOfMicros(row.Since))
	if old := a.slot(row.Slot); old == nil {
		a.totals = append(a.totals, row)
	} else if row.Version >= old.Version {
		*old = row
	}
}

// applyUser puts a record or a tombstone in its layer, and acts on the change.
func (d *Directory) applyUser(row store.User, now time.Time) *Account {
	a := d.account(row.Name)
	if old := a.layers[row.Layer]; old != nil && row.Layer == store.Shared && old.Version > row.Version {
		return a
	}
	row.Name = a.name
	a.mu.Lock()
	a.layers[row.Layer] = &row
	a.mu.Unlock()
	if a.record(store.Own) != nil {
		d.unjoined.Store(true)
	}

	old := a.user.Load()
	hadTwins := old != nil && d.secrets.twins[old.Secret] != nil
	d.settle(a, now)
	u := a.user.Load()
	if hadTwins {
		d.settleTwins(a, old, now)
	}
	if u == nil {
		d.removed.vacant = append(d.removed.vacant, a)
	} else if d.secrets.twins[u.Secret] != nil {
		d.settleTwins(a, u, now)
	}
	if hidden := a.hidden(); hidden != nil && !d.box.loading {
		d.log.Warn("two users have one name", "user", a.name, "serving", describe(u), "hidden", describe(hidden))
	}
	return a
}

func describe(u *store.User) string {
	switch u.Layer {
	case store.Listed:
		return u.Source
	case store.Own:
		return "this box's store"
	default:
		return "the fleet"
	}
}

func (d *Directory) replace(a *Account, old, u *store.User, now time.Time) {
	if old != nil {
		d.secrets.remove(old.Secret, a)
		d.count.Add(-1)
		d.revision.Store(d.revision.Load() ^ hash(&old.User))
	}
	a.user.Store(u)
	if u != nil {
		d.secrets.add(u.Secret, a)
		d.count.Add(1)
		d.revision.Store(d.revision.Load() ^ hash(&u.User))
	}
	if a.live == nil {
		return
	}
	if old != nil && u != nil && old.Secret != u.Secret {
		a.live.cutAll(reason.SecretChanged, now)
	}
	a.enforce(now)
	if u != nil {
		a.trim(u, now)
	}
	a.live.announce()
}

// Revision names the present set of users and their settings. Edges that have
// the same users have the same revision.
func (d *Directory) Revision() string { return fmt.Sprintf("%016x", d.revision.Load()) }

func hash(u *record.User) uint64 {
	b := make([]byte, 0, 128)
	b = append(append(b, u.Secret[:]...), u.AdTag[:]...)
	b = append(b, byte(u.Period))
	if u.Disabled {
		b[len(b)-1] |= 0x80
	}
	for _, n := range [...]int64{u.Expires, u.RateUp, u.RateDown, bound(u.MaxConns), bound(u.MaxAddrs), bound(u.Quota)} {
		b = binary.AppendVarint(b, n)
	}
	if u.Note != "" { // so that a user with no note hashes as in the first release
		b = append(binary.AppendVarint(b, int64(len(u.Note))), u.Note...)
	}
	h := fnv.New64a()
	_, _ = h.Write(append(b, u.Name...)) // never fails
	return h.Sum64()
}

func bound(l record.Limit) int64 {
	if n, ok := l.Get(); ok {
		return n
	}
	return -1
}
