package users

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// This file copies the Listed layer to the store, in the background. The copy
// serves in place of a file at fault, reaches older processes, and goes into
// backups. All of it needs Directory.mu.

// listedBatch is the most Listed records in one transaction.
const listedBatch = 5000

// backlog is the accounts whose Listed record differs from the store's.
type backlog struct {
	accounts []*Account
	sorted   bool

	newcomers map[*Account]bool // new customers with an old name, whose quota starts afresh as they are saved
}

func (b *backlog) addNewcomer(a *Account) {
	if b.newcomers == nil {
		b.newcomers = map[*Account]bool{}
	}
	b.newcomers[a] = true
}

func (b *backlog) add(a *Account) {
	if !a.unsaved {
		a.unsaved, b.accounts, b.sorted = true, append(b.accounts, a), false
	}
}

// next goes in the order of the table, so that a batch dirties few pages.
func (b *backlog) next() []*Account {
	if !b.sorted {
		slices.SortFunc(b.accounts, func(x, y *Account) int { return cmp.Compare(x.name, y.name) })
		b.sorted = true
	}
	return b.accounts[:min(len(b.accounts), listedBatch)]
}

func (b *backlog) done(batch []*Account) {
	for _, a := range batch {
		a.unsaved = false
		delete(b.newcomers, a)
	}
	if b.accounts = b.accounts[len(batch):]; len(b.accounts) == 0 {
		*b = backlog{}
	}
}

func (d *Directory) list(row store.User, now time.Time) {
	d.unsaved.add(d.applyUser(row, now))
}

// applyListed takes a Listed row from the store, if this process goes by the store's word.
func (d *Directory) applyListed(row store.User, now time.Time) {
	a := d.account(row.Name)
	switch ours := a.listedRow(); {
	case d.box.loading || d.box.following, row == adoptedRow(ours.User):
		d.applyUser(row, now)
	case row == ours: // whoever wrote it has seen to the quota
		delete(d.unsaved.newcomers, a)
	case !row.Deleted || !ours.Deleted || row.Restored != ours.Restored:
		d.unsaved.add(a)
	}
}

func (a *Account) listedRow() store.User {
	if u := a.layers[store.Listed]; u != nil {
		return *u
	}
	return store.User{User: record.User{Name: a.name}, Layer: store.Listed, Deleted: true}
}

// owesListed reports whether there is something to save, and this process's word counts.
func (d *Directory) owesListed() bool {
	speaks := len(d.box.others) == 0 || d.box.self.Serving && !d.box.following
	return speaks && (len(d.unsaved.accounts) > 0 || d.files.goodUnsaved)
}

// saveListed writes one batch.
func (d *Directory) saveListed() error {
	var batch []*Account
	var yielded []store.User
	var resets []store.Totals
	var last bool
	now := d.now()
	err := d.write(func(tx *store.Tx) error {
		if !d.owesListed() { // a newer process may just have come to light
			return nil
		}
		batch, yielded, resets = d.unsaved.next(), nil, nil
		for _, a := range batch {
			row := a.listedRow()
			tx.PutUser(&row)
			if d.unsaved.newcomers[a] {
				reset := quotaChange{user: &row, since: now.UnixMicro(), afresh: true}
				resets = append(resets, reset.rows(a, tx.Origin(), now)...)
			}
			if own := a.record(store.Own); own != nil && own.Restored && !row.Deleted && own.Secret == row.Secret {
				yielded = append(yielded, a.tombstone(own, now))
				tx.PutUser(&yielded[len(yielded)-1])
			}
		}
		for i := range resets {
			tx.PutTotals(&resets[i])
		}
		if last = len(batch) == len(d.unsaved.accounts); !last {
			return nil
		}
		note, err := json.Marshal(d.files.good)
		tx.SetNote(goodFilesNote, string(note))
		return err
	})
	if err != nil {
		return err
	}
	for _, row := range yielded {
		d.applyUser(row, now)
	}
	for _, row := range resets {
		d.applyTotals(row, now)
	}
	d.secrets.publish()
	d.unsaved.done(batch)
	d.files.goodUnsaved = d.files.goodUnsaved && !last
	return nil
}
