package users

import (
	"errors"
	"math"

	"mmgate/gateway/internal/mtproto"
)

// A partial Directory reads users from the store as they are named, so that a command
// about one user on a stopped host does not wait for 100,000. Until LoadAll, only View
// and the changes of one user may be used, and Revision and Len cover what has been read.

// errPartial ends a plan that needs every user. It is made again after LoadAll.
var errPartial = errors.New("not all users have been read")

// loadFileUsers reads the processes and the file users, which the sources are compared with.
func (d *Directory) loadFileUsers() error {
	d.table.partial.Store(true)
	d.db.cursor = math.MaxInt64 // no row is newer
	if err := d.db.follow(); err != nil {
		return err
	}
	return d.table.fetchNames(d.store.FileNames())
}

// LoadAll reads the users that a partial Directory lacks.
func (d *Directory) LoadAll() error {
	d.db.mu.Lock()
	defer d.db.mu.Unlock()
	if !d.table.partial.Load() {
		return nil
	}
	d.table.partial.Store(false)
	if err := d.loadStore(); err != nil {
		d.table.partial.Store(true)
		return &Error{Kind: ErrStore, cause: err}
	}
	return nil
}

// fetch makes sure that a user is in memory, with any other name that has their secret. The caller holds db.mu.
func (t *table) fetch(name string) error {
	if !t.partial.Load() {
		return nil
	}
	if err := t.fetchNames([]string{name}, nil); err != nil {
		return err
	}
	if u := t.accounts.named(name).top(); u != nil {
		return t.fetchSecret(u.Secret)
	}
	return nil
}

// fetchSecret makes sure that the names which have a secret are in memory. The caller holds db.mu.
func (t *table) fetchSecret(secret mtproto.Secret) error {
	if !t.partial.Load() || t.fetched == secret && secret != (mtproto.Secret{}) {
		return nil
	}
	err := t.fetchNames(t.store.NamesWithSecret(secret[:]))
	if err == nil {
		t.fetched = secret
	}
	return err
}

func (t *table) fetchNames(names []string, err error) error {
	for _, name := range names {
		t.account(name)
	}
	if err == nil {
		err = t.reloadUnread()
	}
	if err != nil {
		return &Error{Kind: ErrStore, cause: err}
	}
	return nil
}
