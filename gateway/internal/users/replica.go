package users

import (
	"context"
	"slices"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/users/audit"
	"mmgate/gateway/internal/users/compact"
	"mmgate/gateway/internal/users/presence"
	"mmgate/gateway/internal/users/store"
)

// Replica is the side of a Directory that a fleet keeps in step with the other edges.
type Replica struct {
	env
	db        *db
	table     *table
	editor    *editor
	processes *processes
}

// SetFleet makes changes go through f from now on. With nil, the host runs alone again.
func (r *Replica) SetFleet(f Fleet) {
	r.editor.changing.Lock()
	defer r.editor.changing.Unlock()
	r.editor.fleet = f
	r.tracker.SetInFleet(f != nil)
	r.table.unjoined.Store(true)
	if f == nil {
		r.ForgetEdges(func(string) bool { return true })
		r.tracker.TakeUpdates(false)
	}
}

// Join gives this host's own users to the fleet, with their usage. Those that
// clash with the fleet's stay this host's own. It is cheap when there is nothing to do.
func (r *Replica) Join(ctx context.Context) error {
	for r.table.unjoined.Load() {
		r.table.unjoined.Store(false)
		var joined int
		_, err := r.editor.change(audit.WithVia(ctx, api.ViaFleet), "", func(p *plan) error {
			if p.layer != store.Shared {
				return nil
			}
			for a := range r.table.accounts.peekAll(func(r compact.Record) bool { return r.HasUser(store.Own) }) {
				p.join(a)
				if len(p.joined) == proposalSize {
					r.table.unjoined.Store(true)
					break
				}
			}
			joined = len(p.joined)
			return nil
		})
		if err != nil {
			r.table.unjoined.Store(true)
			return err
		}
		if joined > 0 {
			r.log.Info("this host's users joined the fleet", "users", joined)
		}
	}
	return nil
}

func (p *plan) join(a *account) {
	own, shared := a.record(store.Own), a.record(store.Shared)
	if own == nil || a.top() != own || shared != nil && shared.Secret != own.Secret || p.table.secrets.duplicates[own.Secret] != nil {
		return
	}
	if shared == nil {
		p.rows = append(p.rows, p.stamp(store.User{User: own.User, Layer: store.Shared}))
	} else if shared.User != own.User {
		p.table.log.Warn("the fleet has this user with other settings, and the fleet's now apply", "user", a.Name())
	}
	p.rows = append(p.rows, a.tombstone(own, p.now))
	p.joined = append(p.joined, p.table.account(a.Name())) // a may be a copy
}

// Merge takes in rows from the fleet, where they are newer than those here. They
// apply even if the store fails; merging them again then saves them.
func (r *Replica) Merge(users []store.User, totals []store.Totals, again bool) error {
	r.db.mu.Lock()
	defer r.db.mu.Unlock()
	dropKnown := func() {
		users = slices.DeleteFunc(users, func(row store.User) bool {
			old := r.table.account(row.Name).layers[store.Shared]
			return old != nil && (old.Version > row.Version || old.Version == row.Version && !again)
		})
		totals = slices.DeleteFunc(totals, func(row store.Totals) bool {
			old := r.table.account(row.Name).Slot(row.Slot)
			return old != nil && (old.Version > row.Version || old.Version == row.Version && !again)
		})
		for i := range totals {
			old := r.table.accounts.named(totals[i].Name).Slot(totals[i].Slot)
			totals[i].Mine = old != nil && old.Mine
		}
	}
	dropKnown()
	if len(users)+len(totals) == 0 {
		return nil
	}
	err := r.db.write(func(tx *store.Tx) error {
		dropKnown() // another process of this host may have been first
		r.record(tx, users, totals)
		for i := range users {
			tx.PutUser(&users[i])
		}
		for i := range totals {
			tx.PutTotals(&totals[i])
		}
		return nil
	})
	now := r.now()
	for _, row := range totals {
		r.table.applyTotals(row, now)
	}
	for _, row := range users {
		r.table.applyUser(row, now)
	}
	r.table.secrets.publish()
	return err
}

// SetNote keeps a small value in the store.
func (r *Replica) SetNote(key, value string) error {
	return r.db.lockAndWrite(func(tx *store.Tx) error {
		tx.SetNote(key, value)
		return nil
	})
}

// RenewOrigin makes this host bill under a new origin, and returns it.
func (r *Replica) RenewOrigin() (string, error) {
	r.db.mu.Lock()
	defer r.db.mu.Unlock()
	if err := r.db.write(func(tx *store.Tx) error {
		tx.RenewOrigin()
		return nil
	}); err != nil {
		return "", err
	}
	return r.store.Origin()
}

// Process returns this process's ID in the store. Later processes have higher ones.
func (r *Replica) Process() int64 {
	r.db.mu.Lock()
	defer r.db.mu.Unlock()
	return r.processes.self.ID
}

// Met reports whether the process runs on this store, or did while this one ran.
func (r *Replica) Met(process int64) bool {
	r.db.mu.Lock()
	defer r.db.mu.Unlock()
	return slices.Contains(r.processes.met, process) || r.store.Alive(process)
}

// Succeeded reports whether a newer process serves from the same store.
func (r *Replica) Succeeded() bool {
	r.db.mu.Lock()
	defer r.db.mu.Unlock()
	return r.processes.following
}

// Foreign reports whether the usage in a slot belongs to another user than the one who has the name here.
func (r *Replica) Foreign(name, slot string) bool {
	a := r.table.accounts.peek(name)
	if a == nil || a.User() == nil {
		return false
	}
	row := a.Slot(slot)
	return row != nil && !a.Owns(row.Tag, row.Mine)
}

// ApplyUpdates takes in what another edge has open. See presence.Tracker.ApplyUpdates.
func (r *Replica) ApplyUpdates(member string, older, whole bool, list []presence.Update) {
	r.db.mu.Lock()
	defer r.db.mu.Unlock()
	r.tracker.ApplyUpdates(member, older, whole, list, func(name string, create bool) *presence.Account {
		if create {
			return &r.table.account(name).Account
		}
		return r.table.find(name)
	})
}

// Deliver acts on another edge's messages.
func (r *Replica) Deliver(member string, messages []presence.Message) {
	r.tracker.Deliver(member, messages, r.table.find)
}

// ForgetEdges stops counting the connections of the members that are gone.
func (r *Replica) ForgetEdges(gone func(member string) bool) {
	r.db.mu.Lock()
	defer r.db.mu.Unlock()
	r.tracker.ForgetEdges(gone)
}
