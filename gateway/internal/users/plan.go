package users

import (
	"context"
	"errors"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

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
	d.litter(len(p.rows))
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
