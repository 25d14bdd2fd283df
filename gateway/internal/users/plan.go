package users

import (
	"context"
	"fmt"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/presence"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// plan is a change that has been checked, and not yet made.
type plan struct {
	table   *table
	now     time.Time
	layer   store.Layer // where new users go
	rows    []store.User
	secrets map[mtproto.Secret]string // those in rows, with their holders
	freed   map[mtproto.Secret]bool   // those that the plan takes from their holders
	quotas  []presence.QuotaChange
	domains domainPicker
	joined  []*account // whose usage becomes the fleet's

	trail   *planTrail
	receipt *Receipt // may be nil
	dryRun  bool
	counts  Imported // what a change of many users did, which a receipt keeps
}

// current returns the record that a change to the name applies to, or nil.
func (p *plan) current(name string) *store.User {
	if a := p.table.accounts.named(name); a != nil {
		return a.top()
	}
	return nil
}

func (p *plan) find(name string) (*store.User, error) {
	if err := p.table.fetch(name); err != nil {
		return nil, err
	}
	if u := p.current(name); u != nil {
		return u, nil
	}
	return nil, notFound(name)
}

func notFound(name string) error {
	return refuse(ErrNotFound, "there is no user %q; mmgate user ls lists them", name)
}

func changeable(u *store.User) error {
	if u.Layer == store.FromFile {
		return refuse(ErrFileOwned, "user %q comes from %s; make the change in that file, or move its users into the store with mmgate user adopt", u.Name, u.Source)
	}
	return nil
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
	if err := p.table.fetchSecret(u.Secret); err != nil {
		return err
	}
	holder := p.secrets[u.Secret]
	if a := p.table.secrets.find(u.Secret); a != nil && !p.freed[u.Secret] && (old == nil || old.Secret != u.Secret) {
		holder = a.Name()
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
	if a := p.table.known(row.Name); a != nil && a.layers[row.Layer] != nil {
		row.Version = max(row.Version, a.layers[row.Layer].Version+1)
	}
	return row
}

func (p *plan) draft(ctx context.Context, ifMatch string, fill func(*plan) error) error {
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	if err := p.checkReceipt(); err != nil {
		return err
	}
	if now := p.table.revisionText(); ifMatch != "" && ifMatch != now {
		return refuse(ErrRevision, "the users have changed since revision %q; read them again at %q", ifMatch, now)
	}
	if err := fill(p); err != nil {
		return err
	}
	if p.dryRun {
		return errNothingToWrite
	}
	if err := p.table.store.Full(); err != nil {
		return &Error{Kind: ErrStore, cause: err}
	}
	p.signRows()
	return nil
}

// superseded reports whether a later version of the fleet's row has arrived already.
func (t *table) superseded(row *store.User) bool {
	a := t.known(row.Name)
	return a != nil && row.Layer == store.Shared && a.layers[row.Layer] != nil && a.layers[row.Layer].Version > row.Version
}

// totals returns the rows of usage that the plan rewrites.
func (p *plan) totals(origin string) (rows []store.Totals) {
	for _, q := range p.quotas {
		rows = append(rows, q.Rows(&p.table.account(q.User.Name).Account, origin, p.now)...)
	}
	for _, a := range p.joined {
		for _, row := range a.Totals() {
			if row.Mine && row.Tag&presence.SharedBit == 0 {
				row.Version++
				row.Tag |= presence.SharedBit
				rows = append(rows, row)
			}
		}
	}
	return rows
}

// resetQuota plans that the user's quota starts afresh now.
func (p *plan) resetQuota(u *store.User) {
	p.quotas = append(p.quotas, presence.QuotaChange{User: u, Since: p.now.UnixMicro(), Afresh: true})
}
