package users

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/users/audit"
	"mmgate/gateway/internal/users/compact"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// Adopting a file user gives their record to the store. Their FromFile row becomes a
// tombstone that still holds the entry, so the entry is ignored for as long as a source
// lists it, and an edit to it can be told and passed on to the store's record.

// adopted returns the entry that the store has taken over, or nil.
func (a *account) adopted() *store.User {
	if row := a.layers[store.FromFile]; row != nil && row.Deleted && row.Restored {
		return row
	}
	return nil
}

func adoptedRow(entry record.User) store.User {
	return store.User{User: entry, Layer: store.FromFile, Deleted: true, Restored: true}
}

// Adoption says which file users leave their sources.
type Adoption struct {
	Files   []string // those whose Source is one of these; none for all
	Discard bool     // remove them, instead of giving them to the store
	IfMatch string
}

// FileSources returns the files, the config among them, that users now come from.
func (d *Directory) FileSources() []string {
	d.db.mu.Lock()
	defer d.db.mu.Unlock()
	sources := map[string]bool{}
	for a := range d.table.accounts.peekAll(func(r compact.Record) bool { return r.HasRow(store.FromFile) && !sources[r.File()] }) {
		if u := cmp.Or(a.record(store.FromFile), a.adopted()); u != nil {
			sources[u.Source] = true
		}
	}
	return slices.Sorted(maps.Keys(sources))
}

// Adopt moves file users into the store, or in a fleet into the fleet, and
// returns how many. They keep their secrets, limits, usage and connections.
func (d *Directory) Adopt(ctx context.Context, which Adoption) (int, error) {
	counts, err := d.editor.change(audit.WithVia(ctx, api.ViaAdoption), which.IfMatch, func(p *plan) error {
		var chosen []*account
		for a := range d.table.accounts.peekAll(func(r compact.Record) bool { return r.HasUser(store.FromFile) }) {
			if u := a.record(store.FromFile); u != nil && (len(which.Files) == 0 || slices.Contains(which.Files, u.Source)) {
				chosen = append(chosen, d.table.account(a.Name())) // a may be a copy
			}
		}
		slices.SortFunc(chosen, func(a, b *account) int { return strings.Compare(a.Name(), b.Name()) })
		for _, a := range chosen {
			if !which.Discard {
				if err := p.takeOver(a); err != nil {
					return err
				}
			}
			// This row comes second, so that no process sees the name without a user.
			p.rows = append(p.rows, adoptedRow(a.record(store.FromFile).User))
		}
		p.counts.Updated = len(chosen)
		return nil
	})
	if err == nil && d.tracker.InFleet() {
		d.watcher.Invalidate() // a file may have changed while Redis was awaited
	}
	return counts.Updated, err
}

// takeOver plans the store's record of a file user, with the limits that are in force.
func (p *plan) takeOver(a *account) error {
	u := a.merged()
	if hidden := a.hidden(); hidden != nil {
		return refuse(ErrExists, "user %q has one secret in %s and another in %s, so nothing was adopted; "+
			"rename the user in that file, or delete them from it", a.Name(), u.Source, describe(hidden))
	}
	row := store.User{User: u.User, Layer: p.layer}
	row.Source = ""
	old := a.stored()
	if old != nil {
		row.Layer, row.Extra, row.Domain = old.Layer, old.Extra, old.Domain // a file gives no domain
	}
	if old == nil || old.Restored || old.User != row.User {
		p.rows = append(p.rows, p.stamp(row))
	}
	if row.Layer == store.Shared {
		p.joined = append(p.joined, a)
	}
	return nil
}

// passOnEdits changes the store's records of adopted users as their entries have been
// changed, so that a bot which still writes the file is obeyed.
func (d *Directory) passOnEdits(ctx context.Context) error {
	d.db.mu.Lock()
	due := len(d.fileLayer.edits) > 0 && d.processes.self.Serving && !d.processes.following
	d.db.mu.Unlock()
	if !due {
		return nil
	}
	counts, err := d.editor.change(audit.WithVia(ctx, api.ViaFile), "", func(p *plan) error {
		// Those that the last call passed on are dropped here, where they are seen to be done.
		d.fileLayer.edits = slices.DeleteFunc(d.fileLayer.edits, func(entry record.User) bool {
			was := d.table.account(entry.Name).adopted()
			return was == nil || was.User == entry
		})
		for _, entry := range d.fileLayer.edits {
			a := d.table.accounts.named(entry.Name)
			if old := a.stored(); old != nil {
				row := *old
				copyEdits(&row.User, &a.adopted().User, &entry)
				if row.User != old.User {
					p.rows = append(p.rows, p.stamp(row))
					p.counts.Updated++
				}
			}
			p.rows = append(p.rows, adoptedRow(entry))
		}
		return nil
	})
	if counts.Updated > 0 {
		d.log.Info("edits to adopted users in the user files were applied to the store", "users", counts.Updated)
	}
	return err
}

// copyEdits gives u each setting of a user file that differs between was and is.
func copyEdits(u, was, is *record.User) {
	copyEdit(&u.Secret, was.Secret, is.Secret)
	copyEdit(&u.Expires, was.Expires, is.Expires)
	copyEdit(&u.MaxConns, was.MaxConns, is.MaxConns)
	copyEdit(&u.Quota, was.Quota, is.Quota)
}

func copyEdit[T comparable](to *T, was, is T) {
	if was != is {
		*to = is
	}
}

// runEdits passes on edits until ctx ends.
func (d *Directory) runEdits(ctx context.Context) {
	const retryAfter = 10 * time.Second
	for wait := 2 * tick; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		wait = 2 * tick
		if err := d.passOnEdits(ctx); err != nil && ctx.Err() == nil {
			wait = retryAfter
			d.log.Error("edits to adopted users in the user files are not in force yet", "error", err)
		}
	}
}
