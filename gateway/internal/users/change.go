package users

import (
	"context"
	"errors"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// Every change is on the disk, and in a fleet in Redis, before it returns. Its
// errors are of type *Error. ifMatch is a Revision that must still hold, or "".

// Create adds a user with an unused quota. A zero secret is replaced by a random one.
func (d *Directory) Create(ctx context.Context, u record.User, ifMatch string) (View, error) {
	if u.Secret == (mtproto.Secret{}) {
		u.Secret = mtproto.NewSecret()
	}
	err := d.change(ctx, ifMatch, func(p *plan) error {
		a := d.byName[u.Name]
		if a != nil && a.user.Load() != nil {
			return refuse(ErrExists, "user %q exists, in %s", u.Name, describe(a.user.Load()))
		}
		if a != nil && len(a.totals) > 0 {
			p.reset = a
		}
		return p.put(u, nil)
	})
	return d.viewAfter(u.Name, err)
}

// Patch is a change to one user. Its parts happen together or not at all.
type Patch struct {
	IfMatch string

	// Edit changes any setting but the name. It may run more than once. Setting
	// the secret to zero asks for a random one.
	Edit func(*record.User) error

	// Extend moves the expiry later, counting from now if it has passed or there is none.
	Extend time.Duration

	// ResetQuota starts the quota afresh. Totals and history stay. It works on a file's user too.
	ResetQuota bool
}

// Patch changes a user: their settings, secret, expiry or used quota.
func (d *Directory) Patch(ctx context.Context, name string, patch Patch) (View, error) {
	fresh := mtproto.NewSecret()
	err := d.change(ctx, patch.IfMatch, func(p *plan) error {
		old, err := p.find(name)
		if err != nil {
			return err
		}
		if patch.ResetQuota {
			p.reset = d.byName[name]
		}
		u := old.User
		if patch.Edit != nil {
			if err := patch.Edit(&u); err != nil {
				return refuse(ErrInvalid, "user %q: %w", name, err)
			}
		}
		if u.Name != name {
			return refuse(ErrInvalid, "user %q: a name cannot be changed; remove the user and add them again with the same secret", name)
		}
		if u.Secret == (mtproto.Secret{}) && u.Secret != old.Secret {
			u.Secret = fresh
		}
		if patch.Extend != 0 {
			u.Expires = max(u.Expires, p.now.Unix()) + int64(patch.Extend/time.Second)
		}
		if u == old.User {
			return nil
		}
		return p.put(u, old)
	})
	return d.viewAfter(name, err)
}

// Delete removes a user and cuts their connections. Their history stays.
func (d *Directory) Delete(ctx context.Context, name, ifMatch string) error {
	return d.change(ctx, ifMatch, func(p *plan) error {
		old, err := p.find(name)
		if err != nil {
			return err
		}
		if err := changeable(old); err != nil {
			return err
		}
		p.rows = append(p.rows, p.stamp(tombstone(name, old.Layer)))
		return nil
	})
}

// Imported counts what Import did.
type Imported struct {
	Added, Updated, Unchanged int
}

// Import adds many users, or none if one is refused. A user who exists with other
// settings is refused unless overwrite is set. A zero secret keeps the user's
// own, or draws one. Usage is left as it is.
func (d *Directory) Import(ctx context.Context, users []record.User, overwrite bool, ifMatch string) (n Imported, err error) {
	err = d.change(ctx, ifMatch, func(p *plan) error {
		n = Imported{}
		seen := make(map[string]bool, len(users))
		for _, u := range users {
			if seen[u.Name] {
				return refuse(ErrInvalid, "user %q is listed twice", u.Name)
			}
			seen[u.Name] = true
			if err := p.importOne(u, overwrite, &n); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return Imported{}, err
	}
	return n, nil
}

func (p *plan) importOne(u record.User, overwrite bool, n *Imported) error {
	old := p.current(u.Name)
	if old == nil {
		if u.Secret == (mtproto.Secret{}) {
			u.Secret = mtproto.NewSecret()
		}
		n.Added++
		return p.put(u, nil)
	}
	if u.Source = old.Source; u.Secret == (mtproto.Secret{}) {
		u.Secret = old.Secret
	}
	switch {
	case u == old.User:
		n.Unchanged++
		return nil
	case !overwrite && old.Layer != store.Listed:
		return refuse(ErrExists, "user %q exists with other settings, so nothing was imported; ask to overwrite, or leave that user out", u.Name)
	}
	n.Updated++
	return p.put(u, old)
}

func (d *Directory) viewAfter(name string, err error) (View, error) {
	if err != nil {
		return View{}, err
	}
	return d.View(name)
}

// plan is a change that has been checked, and not yet made.
type plan struct {
	dir     *Directory
	now     time.Time
	layer   store.Layer // where new users go
	rows    []store.User
	secrets map[mtproto.Secret]string // those in rows, with their holders
	reset   *Account                  // whose quota starts afresh
	joined  []*Account                // whose usage becomes the fleet's
}

func (p *plan) current(name string) *store.User {
	if a := p.dir.byName[name]; a != nil {
		return a.user.Load()
	}
	return nil
}

func (p *plan) find(name string) (*store.User, error) {
	if u := p.current(name); u != nil {
		return u, nil
	}
	return nil, notFound(name)
}

func notFound(name string) error {
	return refuse(ErrNotFound, "there is no user %q; mmgate user ls lists them", name)
}

func changeable(u *store.User) error {
	if u.Layer == store.Listed {
		return refuse(ErrFileOwned, "user %q comes from %s; make the change in that file", u.Name, u.Source)
	}
	return nil
}

func tombstone(name string, layer store.Layer) store.User {
	return store.User{User: record.User{Name: name}, Layer: layer, Deleted: true}
}

// put checks u and adds it to the plan, in place of old if that is not nil.
func (p *plan) put(u record.User, old *store.User) error {
	row := store.User{User: u, Layer: p.layer}
	if old != nil {
		if err := changeable(old); err != nil {
			return err
		}
		row.Layer, row.Extra = old.Layer, old.Extra
	}
	if err := u.Validate(); err != nil {
		return refuse(ErrInvalid, "user %q: %w", u.Name, err)
	}
	holder := p.secrets[u.Secret]
	if a := p.dir.secrets.find(u.Secret); a != nil && (old == nil || old.Secret != u.Secret) {
		holder = a.name
	}
	if holder != "" {
		return refuse(ErrExists, "user %q: that secret belongs to user %q; leave it out to get a new one", u.Name, holder)
	}
	p.secrets[u.Secret] = u.Name
	row.Source = ""
	p.rows = append(p.rows, p.stamp(row))
	return nil
}

// stamp gives a row a version above the one that it replaces, whatever the clocks say.
func (p *plan) stamp(row store.User) store.User {
	row.Version = p.now.UnixMicro()
	if a := p.dir.byName[row.Name]; a != nil && a.layers[row.Layer] != nil {
		row.Version = max(row.Version, a.layers[row.Layer].Version+1)
	}
	return row
}

// change makes the change that fill plans. fill runs under mu, with memory up to date.
func (d *Directory) change(ctx context.Context, ifMatch string, fill func(*plan) error) error {
	d.changing.Lock()
	defer d.changing.Unlock()
	draft := func(layer store.Layer) (*plan, error) {
		if now := d.Revision(); ifMatch != "" && ifMatch != now {
			return nil, refuse(ErrRevision, "the users have changed since revision %q; read them again at %q", ifMatch, now)
		}
		p := &plan{dir: d, now: d.now(), layer: layer, secrets: map[mtproto.Secret]string{}}
		return p, fill(p)
	}
	if d.fleet == nil {
		return d.carryOut(func() (*plan, error) { return draft(store.Own) })
	}
	for {
		if err := d.changeFleet(ctx, func() (*plan, error) { return draft(store.Shared) }); !errors.Is(err, ErrStale) {
			return err
		}
	}
}

// carryOut writes the plan that draft returns in one transaction, and then applies it.
func (d *Directory) carryOut(draft func() (*plan, error)) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	var p *plan
	var totals []store.Totals
	err := d.write(func(tx *store.Tx) (err error) {
		if p, err = draft(); err != nil {
			return err
		}
		for i := range p.rows {
			if row := &p.rows[i]; !d.superseded(row) {
				tx.PutUser(row)
			}
		}
		totals = p.totals(tx.Origin())
		for i := range totals {
			tx.PutTotals(&totals[i])
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, row := range totals {
		d.applyTotals(row, p.now)
	}
	for _, row := range p.rows {
		d.applyUser(row, p.now)
	}
	d.secrets.publish()
	return nil
}

// superseded reports whether a later version of the fleet's row has arrived already.
func (d *Directory) superseded(row *store.User) bool {
	a := d.byName[row.Name]
	return a != nil && row.Layer == store.Shared && a.layers[row.Layer] != nil && a.layers[row.Layer].Version > row.Version
}

// totals returns the rows of usage that the plan rewrites.
func (p *plan) totals(origin string) (rows []store.Totals) {
	if a := p.reset; a != nil {
		since := p.now.UnixMicro()
		for i := range a.totals {
			since = max(since, a.totals[i].Since+1)
		}
		row := a.nextTotals(origin, since)
		if a.user.Load() == nil { // being created
			row.Tag = tagOf(&p.rows[0])
		}
		rows = append(rows, *row)
	}
	for _, a := range p.joined {
		for _, row := range a.totals {
			if row.Mine && row.Tag&sharedBit == 0 {
				row.Version++
				row.Tag |= sharedBit
				rows = append(rows, row)
			}
		}
	}
	return rows
}
