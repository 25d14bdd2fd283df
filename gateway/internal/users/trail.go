package users

import (
	"context"
	"slices"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/users/audit"
	"mmgate/gateway/internal/users/presence"
	"mmgate/gateway/internal/users/store"
)

// This file tells the audit trail what each kind of transaction changes: a plan, a batch of file
// users, and rows from the fleet. Its functions run under db.mu, before memory takes in the transaction.

// Audit returns a page of the audit trail.
func (d *Directory) Audit(ctx context.Context, q audit.Query) (api.Audit, error) {
	if d.offline {
		_ = d.Flush() // edits to the user files; a failure has been reported, and the rest can still be read
	}
	page, err := audit.Read(ctx, d.store, q)
	if err != nil {
		return page, &Error{Kind: ErrStore, cause: err}
	}
	return page, nil
}

// with returns the layers with one of them replaced. row may be nil.
func (l layers) with(layer store.Layer, row *store.User) *layers {
	l[layer] = row
	return &l
}

// planTrail is what the trail needs to know of a plan. In a fleet the plan's
// rows may come back from Redis, and be stored, before the plan is committed.
type planTrail struct {
	via      string
	bulk     bool
	used     map[string]*audit.Used // those that have yet to be recorded
	proposed map[string]int64       // the version of each row that goes to the fleet
	begun    bool                   // some of the plan has been recorded
}

func (p *plan) newTrail(via string) *planTrail {
	t := &planTrail{via: via, used: make(map[string]*audit.Used, len(p.quotas))}
	for _, q := range p.quotas {
		a := &p.table.account(q.User.Name).Account
		if q.Afresh || q.Row(a, "", p.now) != nil {
			_, state := a.State(p.now)
			t.used[q.User.Name] = &audit.Used{From: state.Used, To: q.Used}
		}
	}
	if p.layer == store.Shared {
		t.proposed = map[string]int64{}
		for i := range p.rows {
			if row := &p.rows[i]; row.Layer == store.Shared {
				t.proposed[row.Name] = row.Version
			}
		}
		t.bulk = len(t.proposed) > audit.MaxSingle
	}
	return t
}

func (t *planTrail) batch() *audit.Batch {
	return &audit.Batch{Via: t.via, Continues: t.begun, Summarize: t.begun && t.bulk}
}

// record writes the entries of what is left of the plan.
func (p *plan) record(tx *store.Tx) {
	batch := p.trail.batch()
	// A name's rows are next to each other.
	var before, after layers
	for i := range p.rows {
		row := &p.rows[i]
		if i == 0 || p.rows[i-1].Name != row.Name {
			before = layers{}
			if a := p.table.known(row.Name); a != nil {
				before = a.layers
			}
			after = before
		}
		if !p.table.superseded(row) {
			after[row.Layer] = row
		}
		if i+1 == len(p.rows) || p.rows[i+1].Name != row.Name {
			batch.Add(audit.Change{Before: before.merged(), After: after.merged(), Used: p.trail.used[row.Name]})
			delete(p.trail.used, row.Name)
		}
	}
	for _, q := range p.quotas {
		if used := p.trail.used[q.User.Name]; used != nil {
			u := p.table.account(q.User.Name).merged()
			batch.Add(audit.Change{Before: u, After: u, Used: used})
		}
	}
	batch.Write(tx, p.now)
}

// record writes the entries of a batch, before the batch itself. Memory has the files' users
// already, so the earlier records come from the store.
func (l *fileLayer) record(tx *store.Tx, accounts []*account, now time.Time) {
	names := make([]string, len(accounts))
	for i, a := range accounts {
		names[i] = a.Name()
	}
	stored := tx.Users(store.FromFile, names)
	batch := audit.Batch{Via: api.ViaFile, Continues: true}
	for _, a := range accounts {
		before := a.layers
		before[store.FromFile] = stored[a.Name()]
		batch.Add(audit.Change{Before: before.merged(), After: a.merged()})
	}
	batch.Write(tx, now)
}

// record writes the entries of rows from the fleet, before the rows themselves. Memory
// may have them already, if the store has failed, so the earlier records come from the store.
func (r *Replica) record(tx *store.Tx, users []store.User, totals []store.Totals) {
	now := r.now()
	own := r.editor.proposing
	if own == nil {
		own = &planTrail{}
	}
	names := make([]string, len(users))
	for i := range users {
		names[i] = users[i].Name
	}
	stored, resets := tx.Users(store.Shared, names), r.resets(totals, now)
	ours, theirs := own.batch(), audit.Batch{Via: api.ViaFleet, Continues: true}
	for i := range users {
		row := &users[i]
		a := r.table.account(row.Name)
		c := audit.Change{Before: a.with(store.Shared, stored[row.Name]).merged(), After: a.with(store.Shared, row).merged()}
		if version, ok := own.proposed[row.Name]; !ok || version != row.Version {
			c.Used = resets[row.Name]
			delete(resets, row.Name)
			theirs.Add(c)
			continue
		}
		c.Used = own.used[row.Name]
		delete(own.used, row.Name)
		if changed := ours.Add(c); changed {
			own.begun = true
		}
	}
	for i := range totals {
		if used := resets[totals[i].Name]; used != nil {
			u := r.table.account(totals[i].Name).merged()
			theirs.Add(audit.Change{Before: u, After: u, Used: used})
			delete(resets, totals[i].Name)
		}
	}
	theirs.Write(tx, now)
	ours.Write(tx, now)
}

// resets returns the users whose quota another edge has started afresh by command.
func (r *Replica) resets(totals []store.Totals, now time.Time) map[string]*audit.Used {
	resets := map[string]*audit.Used{}
	for i := range totals {
		row := &totals[i]
		if !presence.ResetByCommand(row) {
			continue
		}
		a := r.table.account(row.Name)
		known := slices.ContainsFunc(a.Totals(), func(old store.Totals) bool { return old.Since >= row.Since })
		if known || a.User() == nil || !a.Owns(row.Tag, row.Mine) {
			continue
		}
		_, state := a.State(now)
		resets[row.Name] = &audit.Used{From: state.Used}
	}
	return resets
}

// setProposing names the plan whose rows are on their way to the fleet, or none.
func (e *editor) setProposing(t *planTrail) {
	e.db.mu.Lock()
	defer e.db.mu.Unlock()
	e.proposing = t
}
