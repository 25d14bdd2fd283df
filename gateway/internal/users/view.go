package users

import (
	"context"
	"iter"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/presence"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// View is a user at one moment.
type View struct {
	record.User
	Shared bool // the fleet's, so every edge serves them
	presence.State
}

// View returns one user, or ErrNotFound.
func (d *Directory) View(name string) (View, error) {
	if d.table.partial.Load() {
		d.db.mu.Lock()
		defer d.db.mu.Unlock()
		if err := d.table.fetch(name); err != nil {
			return View{}, err
		}
	}
	if a := d.table.accounts.peek(name); a != nil {
		if v, ok := viewOf(&a.Account, d.now()); ok {
			return v, nil
		}
	}
	return View{}, notFound(name)
}

// ViewBySecret returns the user who has the secret.
func (d *Directory) ViewBySecret(secret mtproto.Secret) (View, bool) {
	a := d.BySecret(secret)
	if a == nil {
		return View{}, false
	}
	v, ok := viewOf(a, d.now())
	return v, ok && v.Secret == secret
}

// All yields every user, by name.
func (d *Directory) All() iter.Seq[View] {
	return func(yield func(View) bool) {
		now := d.now()
		for _, name := range d.table.accounts.names(d.Len()) {
			a := d.table.accounts.peek(name)
			if a == nil {
				continue
			}
			if v, ok := viewOf(&a.Account, now); ok && !yield(v) {
				return
			}
		}
	}
}

// Unsorted yields every user in no order, which is far quicker than All.
func (d *Directory) Unsorted() iter.Seq[View] {
	return func(yield func(View) bool) {
		now := d.now()
		for a := range d.table.accounts.scan {
			if v, ok := viewOf(&a.Account, now); ok && !yield(v) {
				return
			}
		}
	}
}

// Online returns the number of users with a connection in this process.
func (d *Directory) Online() int { return d.tracker.Connected() }

// Busiest returns up to n online users of this process, the fastest first.
func (d *Directory) Busiest(n int) []View {
	var views []View
	now := d.now()
	for _, a := range d.tracker.Busiest(n) {
		if v, ok := viewOf(a, now); ok {
			views = append(views, v)
		}
	}
	return views
}

func viewOf(a *presence.Account, now time.Time) (View, bool) {
	u, state := a.State(now)
	if u == nil {
		return View{}, false
	}
	return View{User: u.User, Shared: u.Layer == store.Shared, State: state}, true
}

// Usage reports this host's history, up to this moment.
func (d *Directory) Usage(ctx context.Context, q store.Query) ([]store.Usage, error) {
	_ = d.flusher.flushUsage() // a failure has been reported, and the rest can still be read
	rows, err := d.store.Usage(ctx, q)
	if err != nil {
		return nil, &Error{Kind: ErrStore, cause: err}
	}
	return rows, nil
}

// Networks counts the networks from which a user's present secret was shown, at any edge,
// whether or not the connection was let in.
func (d *Directory) Networks(ctx context.Context, name string) (presence.Networks, error) {
	var u *store.User
	a := d.table.lookup(name)
	if a != nil {
		u = a.User()
	}
	if u == nil {
		return presence.Networks{}, notFound(name)
	}
	d.flusher.flushing.Lock() // so that no sighting is between memory and the store
	defer d.flusher.flushing.Unlock()
	row, err := d.store.Networks(ctx, presence.SecretTag(u))
	if err != nil {
		return presence.Networks{}, &Error{Kind: ErrStore, cause: err}
	}
	return a.Networks(u, row), nil
}

// FileErrors returns an error for each user file whose last good users are being served in its place.
func (d *Directory) FileErrors() []error { return d.watcher.Errors() }

// WorkerSecret returns a secret that the worker at a port or unix socket should have:
// one from the sources if they list a user, else any user's.
func (d *Directory) WorkerSecret(port int, socket string) (mtproto.Secret, bool) {
	if secret, ok := d.watcher.WorkerSecret(port, socket); ok {
		return secret, true
	}
	return d.table.accounts.anySecret()
}

// Revision names the present set of users and their settings. Edges that have
// the same users have the same revision.
func (d *Directory) Revision() string { return d.table.revisionText() }

// BySecret returns the user who has the secret, or nil. Disabled and expired users are found too.
// The account may be kept for a few minutes, or for as long as it has a lease.
func (d *Directory) BySecret(secret mtproto.Secret) *presence.Account {
	if a := d.table.accounts.borrowWithSecret(secret); a != nil {
		return &a.Account
	}
	return nil
}

// ByName returns the user with the name, or nil.
func (d *Directory) ByName(name string) *presence.Account {
	if a := d.table.find(name); a != nil && a.User() != nil {
		return a
	}
	return nil
}

// Len returns the number of users.
func (d *Directory) Len() int { return int(d.table.users.Load()) }
