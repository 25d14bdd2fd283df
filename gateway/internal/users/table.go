package users

import (
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"sync/atomic"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/presence"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// table is the users in memory: each name's records, and which of them is in force.
// It is guarded by db.mu, apart from its atomics and what accounts allows.
type table struct {
	env

	accounts *accounts
	secrets  index
	domains  domainCounts  // nil until domainUsers
	revision atomic.Uint64 // the XOR of the hashes of all records in force
	users    atomic.Int64
	unjoined atomic.Bool // an Own record may be ready to join the fleet

	loading    bool // the store is being read for the first time
	partial    atomic.Bool
	fetched    mtproto.Secret // the last one that fetchSecret looked for
	removed    removedNames
	freeMemory bool // see noteBulkRead
}

// account is one name: its records, and its connections and usage. Its layers and unsaved are guarded by db.mu.
type account struct {
	presence.Account
	layers
	unsaved bool // it is in fileLayer.unsaved

	borrowed atomic.Int64 // the latest accounts.minute in which it was; 0 for never
}

// find is lookup for package presence.
func (t *table) find(name string) *presence.Account {
	if a := t.lookup(name); a != nil {
		return &a.Account
	}
	return nil
}

// wasShared reports whether the fleet has a record or a tombstone for the name.
func (t *table) wasShared(name string) bool {
	a := t.accounts.named(name)
	return a != nil && a.layers[store.Shared] != nil
}

func (t *table) revisionText() string { return fmt.Sprintf("%016x", t.revision.Load()) }

// lookup is for any goroutine. It may also find a name that has no user any more.
func (t *table) lookup(name string) *account { return t.accounts.borrowNamed(name) }

func (t *table) applyTotals(row store.Totals, now time.Time) { t.account(row.Name).SetTotals(row, now) }

// applyUser puts a record or a tombstone in its layer, and acts on the change.
func (t *table) applyUser(row store.User, now time.Time) *account {
	a := t.account(row.Name)
	if old := a.layers[row.Layer]; old != nil && row.Layer == store.Shared && old.Version > row.Version {
		return a
	}
	row.Name = a.Name()
	a.layers[row.Layer] = &row
	if a.record(store.Own) != nil {
		t.unjoined.Store(true)
	}

	old := a.User()
	hadDuplicates := old != nil && t.secrets.duplicates[old.Secret] != nil
	t.resolve(a, now)
	u := a.User()
	if hadDuplicates {
		t.resolveDuplicates(a, old, now)
	}
	if u == nil {
		t.removed.vacant = append(t.removed.vacant, a)
	} else if t.secrets.duplicates[u.Secret] != nil {
		t.resolveDuplicates(a, u, now)
	}
	if hidden := a.hidden(); hidden != nil && !t.loading {
		t.log.Warn("two users have one name", "user", a.Name(), "serving", describe(u), "hidden", describe(hidden))
	}
	return a
}

func describe(u *store.User) string {
	switch u.Layer {
	case store.FromFile:
		return u.Source
	case store.Own:
		return "this host's store"
	default:
		return "the fleet"
	}
}

// replace puts u in force in place of old. Either may be nil.
func (t *table) replace(a *account, old, u *store.User, now time.Time) {
	if u != nil {
		t.secrets.admitFirst(u.Secret, u.Domain, a)
	}
	a.SetUser(u, now)
	// A secret that stays is never out of the index, so no handshake fails during an edit.
	if old != nil && (u == nil || u.Secret != old.Secret) {
		t.secrets.remove(old.Secret, a)
	}
	if u != nil {
		t.secrets.add(u.Secret, a)
	}
	t.count(old, u)
}

// count keeps the sums over all users right as u takes the place of old. Either may be nil.
func (t *table) count(old, u *store.User) {
	users, revision := t.users.Load(), t.revision.Load()
	if old != nil {
		users, revision = users-1, revision^hash(&old.User)
		t.domains.add(old.Domain, -1)
	}
	if u != nil {
		users, revision = users+1, revision^hash(&u.User)
		t.domains.add(u.Domain, 1)
	}
	t.users.Store(users)
	t.revision.Store(revision)
}

func hash(u *record.User) uint64 {
	b := make([]byte, 0, 128)
	b = append(append(b, u.Secret[:]...), u.AdTag[:]...)
	b = append(b, byte(u.Period))
	if u.Disabled {
		b[len(b)-1] |= 0x80
	}
	for _, n := range [...]int64{u.Expires, u.RateUp, u.RateDown, bound(u.MaxConns), bound(u.MaxAddrs), bound(u.Quota)} {
		b = binary.AppendVarint(b, n)
	}
	if u.Note != "" { // so that a user with no note hashes as in the first release
		b = append(binary.AppendVarint(b, int64(len(u.Note))), u.Note...)
	}
	if u.Domain != "" {
		b = append(binary.AppendVarint(b, -int64(len(u.Domain))), u.Domain...)
	}
	h := fnv.New64a()
	_, _ = h.Write(append(b, u.Name...)) // never fails
	return h.Sum64()
}

func bound(l record.Limit) int64 {
	if n, ok := l.Get(); ok {
		return n
	}
	return -1
}

// noteBulkRead notes that so many users were read at once. That takes several times the
// memory that they keep, which a quiet process would be slow to give back. The caller holds db.mu.
func (t *table) noteBulkRead(users int) {
	const many = 10_000
	t.freeMemory = t.freeMemory || users >= many
}
