package users

import (
	"context"
	"iter"
	"slices"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/presence"
	"mmgate/gateway/internal/users/record"
)

// Every change is on the disk, and in a fleet in Redis, before it returns. Its
// refusals are of type *Error. ifMatch is a Revision that must still hold, or "".
// A context from WithReceipt makes it happen once.

// Create adds a user with an unused quota. A zero secret is replaced by a random one.
func (d *Directory) Create(ctx context.Context, u record.User, ifMatch string) (View, error) {
	if u.Secret == (mtproto.Secret{}) {
		u.Secret = mtproto.NewSecret()
	}
	_, err := d.editor.change(ctx, ifMatch, func(p *plan) error {
		if err := d.table.fetch(u.Name); err != nil {
			return err
		}
		if made, err := p.madeInFleet(u.Name); made != nil {
			p.finishReset(u.Name, made)
			return err
		}
		if old := p.current(u.Name); old != nil {
			return refuse(ErrExists, "user %q exists, in %s", u.Name, describe(old))
		}
		return p.add(Entry{User: u})
	})
	return d.viewAfter(u.Name, err)
}

// add plans a new user, who inherits no used quota from an earlier user of the name.
func (p *plan) add(e Entry) error {
	if err := p.settleDomain(&e.User, ""); err != nil {
		return err
	}
	if err := p.put(e.User, nil); err != nil {
		return err
	}
	row := p.rows[len(p.rows)-1]
	if e.Used > 0 || !e.Since.IsZero() {
		p.quotas = append(p.quotas, presence.QuotaChange{User: &row, Since: e.sinceMicros(p.now), Used: e.Used, Afresh: true})
	} else if a := p.table.known(e.Name); a != nil && a.HasUsage() {
		p.resetQuota(&row)
	}
	return nil
}

// finishReset starts the quota afresh as of a change that reached the fleet, unless that was done.
func (p *plan) finishReset(name string, made *rowReceipt) {
	if u := p.current(name); u != nil && made.Reset != 0 {
		p.quotas = append(p.quotas, presence.QuotaChange{User: u, Since: made.Reset})
	}
}

// Patch is a change to a user. Its parts happen together or not at all.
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
	_, err := d.editor.change(ctx, patch.IfMatch, func(p *plan) error { return p.patch(name, patch) })
	return d.viewAfter(name, err)
}

func (p *plan) patch(name string, patch Patch) error {
	if made, err := p.madeInFleet(name); made != nil {
		p.finishReset(name, made)
		return err
	}
	old, err := p.find(name)
	if err != nil {
		return err
	}
	next := *old
	u := &next.User
	if patch.Edit != nil {
		if err := patch.Edit(u); err != nil {
			return refuse(ErrInvalid, "user %q: %w", name, err)
		}
	}
	if u.Name != name {
		return refuse(ErrInvalid, "user %q: a name cannot be changed; remove the user and add them again with the same secret", name)
	}
	if u.Secret == (mtproto.Secret{}) && u.Secret != old.Secret {
		u.Secret = mtproto.NewSecret()
	}
	if err := p.settleDomain(u, old.Domain); err != nil {
		return err
	}
	if patch.Extend != 0 {
		u.Expires = max(u.Expires, p.now.Unix()) + int64(patch.Extend/time.Second)
	}
	if patch.ResetQuota {
		p.resetQuota(&next)
	}
	if *u == old.User {
		return nil
	}
	return p.put(*u, old)
}

// Delete removes a user and cuts their connections. Their history stays.
func (d *Directory) Delete(ctx context.Context, name, ifMatch string) error {
	_, err := d.editor.change(ctx, ifMatch, func(p *plan) error { return p.remove(name) })
	return err
}

func (p *plan) remove(name string) error {
	if made, err := p.madeInFleet(name); made != nil {
		return err
	}
	old, err := p.find(name)
	if err != nil {
		return err
	}
	if err := changeable(old); err != nil {
		return err
	}
	p.rows = append(p.rows, p.table.accounts.named(name).tombstone(old, p.now))
	return nil
}

// Picker chooses users from all, which come in no order. Its error refuses the
// change. It may run more than once, and must not call the Directory.
type Picker func(all iter.Seq[View]) (names []string, err error)

// PatchMany changes all the users that pick chooses, or none, and returns how many it chose.
func (d *Directory) PatchMany(ctx context.Context, pick Picker, patch Patch) (int, error) {
	return d.changeMany(ctx, pick, patch.IfMatch, func(p *plan, name string) error { return p.patch(name, patch) })
}

// DeleteMany removes all the users that pick chooses, or none, and returns how many.
func (d *Directory) DeleteMany(ctx context.Context, pick Picker, ifMatch string) (int, error) {
	return d.changeMany(ctx, pick, ifMatch, (*plan).remove)
}

func (d *Directory) changeMany(ctx context.Context, pick Picker, ifMatch string, each func(*plan, string) error) (int, error) {
	counts, err := d.editor.change(ctx, ifMatch, func(p *plan) error {
		names, err := pick(p.views)
		if err != nil {
			return err
		}
		// In the table's order, the rows dirty each page once.
		names = slices.Compact(slices.Sorted(slices.Values(names)))
		for _, name := range names {
			if err := each(p, name); err != nil {
				return err
			}
		}
		p.counts.Updated = len(names)
		return nil
	})
	return counts.Updated, err
}

func (p *plan) views(yield func(View) bool) {
	for a := range p.table.accounts.scan {
		if v, ok := viewOf(&a.Account, p.now); ok && !yield(v) {
			return
		}
	}
}

func (d *Directory) viewAfter(name string, err error) (View, error) {
	if err != nil {
		return View{}, err
	}
	return d.View(name)
}

// Kick cuts a user's connections at every edge, and changes nothing else.
// It returns how many were open. After ErrFleet, those here were still cut.
func (d *Directory) Kick(ctx context.Context, name string) (conns int, err error) {
	a := d.ByName(name)
	if a == nil {
		return 0, notFound(name)
	}
	k, conns := a.Kick()
	defer k.Close()

	d.editor.changing.Lock()
	fleet := d.editor.fleet
	d.editor.changing.Unlock()
	if fleet != nil {
		if _, err := fleet.CatchUp(ctx); err != nil {
			return conns, refuse(ErrFleet, "the connections on this host were cut, but the other edges could not be told; try again when mmgate fleet status works: %w", err)
		}
	}
	if left := k.Wait(ctx); left > 0 {
		return conns, refuse(ErrFleet, "%d of the connections may still be open, since another edge has not answered; "+
			"it may be down, or run a release that cannot kick. Disabling the user for a few seconds cuts them in any release", left)
	}
	return conns, nil
}
