package users

import (
	"math"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/store"
)

// A partial Directory reads users from the store as they are named, so that a command
// about one user on a stopped box does not wait for 100,000. Until LoadAll, only View
// and the changes of one user may be used, and Revision and Len cover what has been read.

// loadListed reads the processes and the listed users, which the sources are compared with.
func (d *Directory) loadListed() error {
	d.partial.Store(true)
	d.cursor = math.MaxInt64 // no row is newer
	if err := d.follow(); err != nil {
		return err
	}
	return d.fetchNames(d.store.ListedNames())
}

// LoadAll reads the users that a partial Directory lacks.
func (d *Directory) LoadAll() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.partial.Load() {
		return nil
	}
	all, err := d.store.Changes(store.Everything)
	if err != nil {
		return &Error{Kind: ErrStore, cause: err}
	}
	d.partial.Store(false)
	d.apply(all)
	return nil
}

// fetch makes sure that a user is in memory, with any other name that has their secret. The caller holds mu.
func (d *Directory) fetch(name string) error {
	if !d.partial.Load() {
		return nil
	}
	if err := d.fetchNames([]string{name}, nil); err != nil {
		return err
	}
	if u := d.byName[name].top(); u != nil {
		return d.fetchSecret(u.Secret)
	}
	return nil
}

// fetchSecret makes sure that the names which have a secret are in memory. The caller holds mu.
func (d *Directory) fetchSecret(secret mtproto.Secret) error {
	if !d.partial.Load() || d.fetched == secret && secret != (mtproto.Secret{}) {
		return nil
	}
	err := d.fetchNames(d.store.NamesWithSecret(secret[:]))
	if err == nil {
		d.fetched = secret
	}
	return err
}

func (d *Directory) fetchNames(names []string, err error) error {
	for _, name := range names {
		d.account(name)
	}
	if err == nil {
		err = d.recallUnread()
	}
	if err != nil {
		return &Error{Kind: ErrStore, cause: err}
	}
	return nil
}
