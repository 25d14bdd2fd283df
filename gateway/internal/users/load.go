package users

import (
	"mmgate/gateway/internal/users/compact"
	"mmgate/gateway/internal/users/store"
)

// loadStore reads every name in the store. Nearly all go straight into their packed form. The caller holds db.mu.
func (d *Directory) loadStore() error {
	late, err := d.store.EachName(func(users []store.User, totals []store.Totals) {
		if packed := d.table.addPacked(users, totals); !packed {
			d.applyRows(users, totals)
		}
	})
	if err != nil {
		return err
	}
	d.db.apply(late)
	return nil
}

// addPacked takes in the rows of one name, if they make a user whose name and secret are new.
func (t *table) addPacked(users []store.User, totals []store.Totals) bool {
	var rows layers
	for i := range users {
		rows[users[i].Layer] = &users[i]
	}
	u := rows.merged()
	if u == nil {
		return false
	}
	added := t.accounts.addPacked(&compact.Entry{Name: u.Name, Secret: u.Secret, Domain: u.Domain, Layers: rows, Totals: totals})
	if !added {
		return false
	}
	t.count(nil, u)
	t.tracker.NoteResets(totals)
	if rows.record(store.Own) != nil {
		t.unjoined.Store(true)
	}
	return true
}
