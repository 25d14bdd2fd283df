package users

import (
	"cmp"
	"fmt"
	"slices"

	"mmgate/gateway/internal/users/compact"
	"mmgate/gateway/internal/users/store"
)

// Clash is a name or a secret that two different users have.
type Clash struct {
	Name   string
	Detail string // what is served, and the fix
}

// Clashes lists the clashes, by name.
func (d *Directory) Clashes() (list []Clash) {
	d.db.mu.Lock()
	defer d.db.mu.Unlock()
	for a := range d.table.accounts.peekAll(mayClash) {
		if detail := a.clash(&d.table.secrets); detail != "" {
			list = append(list, Clash{a.Name(), detail})
		}
	}
	slices.SortFunc(list, func(a, b Clash) int { return cmp.Compare(a.Name, b.Name) })
	return list
}

func mayClash(r compact.Record) bool {
	own, shared := r.HasUser(store.Own), r.HasUser(store.Shared)
	return own && shared || r.HasUser(store.FromFile) && (own || shared || r.HasForeignTotals())
}

func (a *account) clash(secrets *index) string {
	u := a.User()
	if u == nil {
		return ""
	}
	if hidden := a.hidden(); hidden != nil {
		return fmt.Sprintf("%s and %s give this name different secrets, and this host serves the first; "+
			"remove one of them, and add it again under another name with its secret", describe(u), describe(hidden))
	}
	if top := a.top(); top.Layer == store.FromFile && a.merged() != top && a.stored() != nil {
		return fmt.Sprintf("%s and %s both have this user, and the stricter of each limit applies; "+
			"delete the user from the file, or run mmgate user adopt", describe(top), describe(a.stored()))
	}
	if billed := secrets.billedInstead(a); billed != nil {
		return fmt.Sprintf("has the secret of user %q from %s, who is billed for it on this host; remove one of them", billed.Name(), describe(billed.User()))
	}
	if u.Layer == store.FromFile && slices.ContainsFunc(a.Totals(), func(row store.Totals) bool { return !row.Mine && !a.Owns(row.Tag, false) }) {
		return "another edge has billed this name under another secret, and that is counted apart from " + u.Source
	}
	return ""
}
