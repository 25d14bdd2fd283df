package users

import (
	"cmp"
	"crypto/sha256"
	"slices"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/presence"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// This file works out the record in force from an account's layers. The top layer
// gives the secret. Every layer gives its limits, and so does any other name that
// has the same secret, so that hiding a record never widens access.

// layers is one name's records and tombstones.
type layers [store.Layers]*store.User

// record returns the layer's record, or nil if it has none.
func (l *layers) record(layer store.Layer) *store.User {
	if u := l[layer]; u != nil && !u.Deleted {
		return u
	}
	return nil
}

// top returns the first record, as it is stored, or nil.
func (l *layers) top() *store.User {
	return cmp.Or(l.record(store.FromFile), l.stored())
}

// stored returns the record that commands made, or nil.
func (l *layers) stored() *store.User {
	return cmp.Or(l.record(store.Own), l.record(store.Shared))
}

// merged returns the top record within the limits of those that it hides, or nil.
func (l *layers) merged() *store.User {
	u := l.top()
	if u == nil {
		return nil
	}
	for layer := u.Layer + 1; layer < store.Layers; layer++ {
		// Two hosts that gave one name to two customers before they formed a fleet each keep their own.
		if hidden := l.record(layer); hidden != nil && (u.Layer == store.FromFile || hidden.Secret == u.Secret) {
			u = narrowed(u, &hidden.User)
		}
	}
	return u
}

// narrowed returns u itself unless by is stricter, so that most users have one copy in memory.
func narrowed(u *store.User, by *record.User) *store.User {
	strict := u.Narrow(by)
	if strict == u.User {
		return u
	}
	row := *u
	row.User = strict
	return &row
}

// hidden returns a record with another secret that the top one hides, or nil.
func (l *layers) hidden() *store.User {
	for layer := range store.Layers {
		if u := l.record(layer); u != nil && u.Secret != l.top().Secret {
			return u
		}
	}
	return nil
}

// resolve puts in force what the account's layers now say. The caller holds db.mu.
func (t *table) resolve(a *account, now time.Time) {
	u := a.merged()
	if u != nil {
		for _, other := range t.secrets.holders(u.Secret) {
			if other != a {
				u = narrowed(u, &other.merged().User)
			}
		}
	}
	if old := a.User(); old != u {
		t.replace(a, old, u, now)
	}
}

// resolveDuplicates resolves the other names that have the secret of u.
func (t *table) resolveDuplicates(a *account, u *store.User, now time.Time) {
	for _, other := range slices.Clone(t.secrets.holders(u.Secret)) {
		if other != a {
			t.resolve(other, now)
		}
	}
}

// billingRank orders the names that have one secret; the lowest is billed. One with a
// quota comes first, the store's before a file's, since another name's would be unused.
func (a *account) billingRank() int {
	u := a.merged()
	if u.Quota.IsZero() {
		return int(u.Layer)
	}
	return -1 - int(u.Layer)
}

// tombstone returns the row that removes one of the account's records. It keeps a
// hash of the secret, which tells a customer who comes back from a new one of that name.
func (a *account) tombstone(u *store.User, now time.Time) store.User {
	row := store.User{User: record.User{Name: a.Name(), Secret: digest(u.Secret)}, Layer: u.Layer, Deleted: true, Version: now.UnixMicro()}
	for _, old := range a.layers {
		if old != nil {
			row.Version = max(row.Version, old.Version+1)
		}
	}
	return row
}

func digest(secret mtproto.Secret) mtproto.Secret {
	sum := sha256.Sum256(append([]byte("mmgate removed "), secret[:]...))
	return mtproto.Secret(sum[:len(secret)])
}

// lastHad reports whether the name, which has no user now, last belonged to u's secret.
func (a *account) lastHad(u *store.User) bool {
	var last *store.User
	for _, row := range a.layers {
		if row != nil && (last == nil || row.Version > last.Version) {
			last = row
		}
	}
	if last != nil && last.Secret != (mtproto.Secret{}) {
		return last.Secret == digest(u.Secret) || last.Secret == u.Secret
	}
	// The first release's tombstones have no hash, but its totals name the last secret that was billed.
	return slices.ContainsFunc(a.Totals(), func(row store.Totals) bool { return row.Tag|presence.SharedBit == presence.TagOf(u)|presence.SharedBit })
}
