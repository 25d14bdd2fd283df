package users

import (
	"context"
	"errors"
	"slices"

	"mmgate/gateway/internal/users/store"
)

// proposalSize is the most records that go to the fleet in one step.
const proposalSize = 2000

// ErrStale is a Fleet's answer when another edge changed a user first.
var ErrStale = errors.New("another edge made a change first")

// Fleet is the authority on shared users.
type Fleet interface {
	// CatchUp hands every change so far to Merge, and returns a mark for Propose.
	CatchUp(ctx context.Context) (mark int64, err error)

	// Propose stores the rows and returns the next mark, or ErrStale if any user has changed since mark.
	Propose(ctx context.Context, mark int64, rows []store.User) (int64, error)
}

// SetFleet makes changes go through f from now on. With nil, the box runs alone again.
func (d *Directory) SetFleet(f Fleet) {
	d.changing.Lock()
	defer d.changing.Unlock()
	d.fleet = f
	d.inFleet.Store(f != nil)
	d.unjoined.Store(true)
	if f == nil {
		d.ForgetEdges(func(string) bool { return true })
		d.TakeNews(false)
	}
	now := d.now()
	d.online.each(func(a *Account) { a.enforce(now) })
}

// changeFleet makes one attempt at a change. Redis is never awaited under mu.
func (d *Directory) changeFleet(ctx context.Context, draft func() (*plan, error)) error {
	mark, err := d.fleet.CatchUp(ctx)
	if err != nil {
		return refuse(ErrFleet, "nothing was changed, since the fleet's Redis cannot be reached; try again when mmgate fleet status works: %w", err)
	}
	if err := d.StoreError(); err != nil {
		return &Error{Kind: ErrStore, cause: err}
	}
	p, err := d.draftNow(draft)
	if err != nil {
		return err
	}
	shared := slices.DeleteFunc(slices.Clone(p.rows), func(u store.User) bool { return u.Layer != store.Shared })
	if err := d.propose(ctx, mark, shared); err != nil {
		return err
	}
	if len(p.rows) == 0 && len(p.quotas) == 0 && p.receipt == nil {
		return nil
	}
	return d.carryOut(func() (*plan, error) { return p, nil })
}

// propose sends rows to the fleet in steps. It returns ErrStale only while none
// has been taken, since planning again after that would extend some users twice.
func (d *Directory) propose(ctx context.Context, mark int64, rows []store.User) error {
	bases := d.sharedVersions(rows)
	for sent := 0; sent < len(rows); {
		step := rows[sent:min(sent+proposalSize, len(rows))]
		next, err := d.fleet.Propose(ctx, mark, step)
		switch {
		case err == nil:
			sent += len(step)
		case errors.Is(err, ErrStale) && sent == 0:
			return err
		case errors.Is(err, ErrStale):
			next, err = d.fleet.CatchUp(ctx)
			if !slices.Equal(d.sharedVersions(rows[sent:]), bases[sent:]) {
				return refuse(ErrFleet, "another edge changed some of the same users meanwhile, so only the %d before %q were changed", sent, rows[sent].Name)
			}
		}
		if err != nil {
			return refuse(ErrFleet, "the fleet's Redis did not confirm the change; look whether it was made once mmgate fleet status works: %w", err)
		}
		mark = next
	}
	return nil
}

// sharedVersions returns the version of the fleet's present record for each row's name.
func (d *Directory) sharedVersions(rows []store.User) []int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	versions := make([]int64, len(rows))
	for i := range rows {
		if a := d.known(rows[i].Name); a != nil && a.layers[store.Shared] != nil {
			versions[i] = a.layers[store.Shared].Version
		}
	}
	return versions
}

func (d *Directory) draftNow(draft func() (*plan, error)) (*plan, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.follow(); err != nil {
		return nil, &Error{Kind: ErrStore, cause: err}
	}
	return draft()
}

// Join gives this box's own users to the fleet, with their usage. Those that
// clash with the fleet's stay this box's own. It is cheap when there is nothing to do.
func (d *Directory) Join(ctx context.Context) error {
	for d.unjoined.Swap(false) {
		var joined int
		_, err := d.change(ctx, "", func(p *plan) error {
			if p.layer != store.Shared {
				return nil
			}
			for _, a := range d.byName {
				if p.join(a); len(p.joined) == proposalSize {
					d.unjoined.Store(true)
					break
				}
			}
			joined = len(p.joined)
			return nil
		})
		if err != nil {
			d.unjoined.Store(true)
			return err
		}
		if joined > 0 {
			d.log.Info("this box's users joined the fleet", "users", joined)
		}
	}
	return nil
}

func (p *plan) join(a *Account) {
	own, shared := a.record(store.Own), a.record(store.Shared)
	if own == nil || a.top() != own || shared != nil && shared.Secret != own.Secret || p.dir.secrets.twins[own.Secret] != nil {
		return
	}
	if shared == nil {
		p.rows = append(p.rows, p.stamp(store.User{User: own.User, Layer: store.Shared}))
	} else if shared.User != own.User {
		p.dir.log.Warn("the fleet has this user with other settings, and the fleet's now apply", "user", a.name)
	}
	p.rows = append(p.rows, a.tombstone(own, p.now))
	p.joined = append(p.joined, a)
}

// Merge takes in rows from the fleet, where they are newer than those here. They
// apply even if the store fails; merging them again then saves them.
func (d *Directory) Merge(users []store.User, totals []store.Totals, again bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	sift := func() {
		users = slices.DeleteFunc(users, func(row store.User) bool {
			old := d.account(row.Name).layers[store.Shared]
			return old != nil && (old.Version > row.Version || old.Version == row.Version && !again)
		})
		totals = slices.DeleteFunc(totals, func(row store.Totals) bool {
			old := d.account(row.Name).slot(row.Slot)
			return old != nil && (old.Version > row.Version || old.Version == row.Version && !again)
		})
		for i := range totals {
			old := d.byName[totals[i].Name].slot(totals[i].Slot)
			totals[i].Mine = old != nil && old.Mine
		}
	}
	if sift(); len(users)+len(totals) == 0 {
		return nil
	}
	err := d.write(func(tx *store.Tx) error {
		sift() // another process of this box may have been first
		for i := range users {
			tx.PutUser(&users[i])
		}
		for i := range totals {
			tx.PutTotals(&totals[i])
		}
		return nil
	})
	now := d.now()
	for _, row := range totals {
		d.applyTotals(row, now)
	}
	for _, row := range users {
		d.applyUser(row, now)
	}
	d.secrets.publish()
	return err
}

// SetNote keeps a small value in the store.
func (d *Directory) SetNote(key, value string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.write(func(tx *store.Tx) error {
		tx.SetNote(key, value)
		return nil
	})
}

// RenewOrigin makes this box bill under a new origin, and returns it.
func (d *Directory) RenewOrigin() (string, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.write(func(tx *store.Tx) error {
		tx.RenewOrigin()
		return nil
	}); err != nil {
		return "", err
	}
	return d.store.Origin()
}
