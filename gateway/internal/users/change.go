package users

import (
	"context"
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
