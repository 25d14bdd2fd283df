package users

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/audit"
	"mmgate/gateway/internal/users/store"
)

// editor makes changes to users, one at a time: in the store and, in a fleet, first in Redis.
type editor struct {
	env
	db    *db
	table *table

	loadAll func() error // for errPartial

	changing sync.Mutex
	fleet    Fleet // guarded by changing
	wildcard atomic.Pointer[string]

	proposing *planTrail // guarded by db.mu
}

// Fleet is the authority on shared users.
type Fleet interface {
	// CatchUp hands every change so far to Merge, and returns a mark for Propose.
	CatchUp(ctx context.Context) (mark int64, err error)

	// Propose stores the rows and returns the next mark, or ErrStale if any user has changed since mark.
	Propose(ctx context.Context, mark int64, rows []store.User) (int64, error)
}

// ErrStale is a Fleet's answer when another edge changed a user first.
var ErrStale = errors.New("another edge made a change first")

// proposalSize is the most records that go to the fleet in one step.
const proposalSize = 2000

// change makes the change that fill plans, and returns the plan's counts. fill
// runs under db.mu, with memory up to date. In a fleet it may run more than once.
func (e *editor) change(ctx context.Context, ifMatch string, fill func(*plan) error) (Imported, error) {
	e.changing.Lock()
	defer e.changing.Unlock()
	if e.store.Full() != nil {
		e.db.refillReserve() // the operator may just have freed some space
	}
	var p *plan
	draft := func() (*plan, error) {
		p = &plan{table: e.table, now: e.now(), layer: store.Own, secrets: map[mtproto.Secret]string{}, receipt: receiptOf(ctx)}
		p.domains = domainPicker{base: *e.wildcard.Load()}
		if e.fleet != nil {
			p.layer = store.Shared
		}
		if err := p.draft(ctx, ifMatch, fill); err != nil {
			return p, err
		}
		p.trail = p.newTrail(audit.Via(ctx))
		return p, nil
	}
	err := ErrStale
	for errors.Is(err, ErrStale) || errors.Is(err, errPartial) {
		if errors.Is(err, errPartial) {
			if err := e.loadAll(); err != nil {
				return Imported{}, err
			}
		}
		if e.fleet == nil {
			err = e.commit(draft)
		} else {
			err = e.changeFleet(ctx, draft)
		}
	}
	if err != nil && !errors.Is(err, errNothingToWrite) {
		return Imported{}, err
	}
	return p.counts, nil
}

// errNothingToWrite ends a dry run or a repeated request, which both succeed.
var errNothingToWrite = errors.New("nothing to write")

// commit writes the plan that draft returns in one transaction, and then applies it.
func (e *editor) commit(draft func() (*plan, error)) error {
	e.db.mu.Lock()
	defer e.db.mu.Unlock()
	var p *plan
	var totals []store.Totals
	err := e.db.transact(e.store.Write, func(tx *store.Tx) (err error) {
		if p, err = draft(); err != nil {
			return err
		}
		for i := range p.rows {
			if row := &p.rows[i]; !e.table.superseded(row) {
				tx.PutUser(row)
			}
		}
		totals = p.totals(tx.Origin())
		for i := range totals {
			tx.PutTotals(&totals[i])
		}
		p.keepReceipt(tx)
		p.record(tx)
		return nil
	})
	if err != nil {
		return err
	}
	for _, row := range totals {
		e.table.applyTotals(row, p.now)
	}
	for _, row := range p.rows {
		e.table.applyUser(row, p.now)
	}
	e.table.secrets.publish()
	e.table.noteBulkRead(len(p.rows))
	return nil
}

// changeFleet makes one attempt at a change. Redis is never awaited under db.mu.
func (e *editor) changeFleet(ctx context.Context, draft func() (*plan, error)) error {
	mark, err := e.fleet.CatchUp(ctx)
	if err != nil {
		return refuse(ErrFleet, "nothing was changed, since the fleet's Redis cannot be reached; try again when mmgate fleet status works: %w", err)
	}
	if err := e.db.failure(); err != nil {
		return &Error{Kind: ErrStore, cause: err}
	}
	p, err := e.draftNow(draft)
	if err != nil {
		return err
	}
	e.setProposing(p.trail)
	defer e.setProposing(nil)
	shared := slices.DeleteFunc(slices.Clone(p.rows), func(u store.User) bool { return u.Layer != store.Shared })
	if err := e.propose(ctx, mark, shared); err != nil {
		return err
	}
	if len(p.rows) == 0 && len(p.quotas) == 0 && p.receipt == nil {
		return nil
	}
	return e.commit(func() (*plan, error) { return p, nil })
}

// propose sends rows to the fleet in steps. It returns ErrStale only while none
// has been taken, since planning again after that would extend some users twice.
func (e *editor) propose(ctx context.Context, mark int64, rows []store.User) error {
	bases := e.sharedVersions(rows)
	for sent := 0; sent < len(rows); {
		step := rows[sent:min(sent+proposalSize, len(rows))]
		next, err := e.fleet.Propose(ctx, mark, step)
		switch {
		case err == nil:
			sent += len(step)
		case errors.Is(err, ErrStale) && sent == 0:
			return err
		case errors.Is(err, ErrStale):
			next, err = e.fleet.CatchUp(ctx)
			if !slices.Equal(e.sharedVersions(rows[sent:]), bases[sent:]) {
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
func (e *editor) sharedVersions(rows []store.User) []int64 {
	e.db.mu.Lock()
	defer e.db.mu.Unlock()
	versions := make([]int64, len(rows))
	for i := range rows {
		if a := e.table.known(rows[i].Name); a != nil && a.layers[store.Shared] != nil {
			versions[i] = a.layers[store.Shared].Version
		}
	}
	return versions
}

func (e *editor) draftNow(draft func() (*plan, error)) (*plan, error) {
	e.db.mu.Lock()
	defer e.db.mu.Unlock()
	if err := e.db.follow(); err != nil {
		return nil, &Error{Kind: ErrStore, cause: err}
	}
	return draft()
}
