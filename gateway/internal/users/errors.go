package users

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
)

// The kinds of Error, for errors.Is.
var (
	ErrNotFound  = errors.New("no such user")
	ErrExists    = errors.New("the name or the secret is taken")
	ErrRevision  = errors.New("the users have changed since that revision")
	ErrInvalid   = errors.New("invalid user")
	ErrFileOwned = errors.New("a file owns the user")
	ErrKeyReused = errors.New("the idempotency key was used for another request")
	ErrFleet     = errors.New("the fleet cannot be reached")
	ErrStore     = errors.New("the store is failing")
)

// Error is why a change was refused. Its text is for the operator and holds no secret.
type Error struct {
	Kind  error
	cause error
}

func refuse(kind error, format string, args ...any) *Error {
	return &Error{Kind: kind, cause: fmt.Errorf(format, args...)}
}

func (e *Error) Error() string { return e.cause.Error() }

// Unwrap returns the kind and the cause.
func (e *Error) Unwrap() []error { return []error{e.Kind, e.cause} }

// health holds the faults that last. Each is logged when it starts and when it ends.
type health struct {
	mu                   sync.Mutex
	store, full, reserve error
	files                map[string]error
}

// StoreError returns why the store is failing, or nil while it works.
func (d *Directory) StoreError() error {
	d.health.mu.Lock()
	defer d.health.mu.Unlock()
	return d.health.store
}

// FileErrors returns an error for each user file whose last good users are being served in its place.
func (d *Directory) FileErrors() (errs []error) {
	d.health.mu.Lock()
	defer d.health.mu.Unlock()
	for _, path := range slices.Sorted(maps.Keys(d.health.files)) {
		errs = append(errs, d.health.files[path])
	}
	return errs
}

// reportStore notes how a use of the store went. The caller holds mu.
func (d *Directory) reportStore(err error) {
	d.health.mu.Lock()
	was := d.health.store
	d.health.store = err
	d.health.mu.Unlock()
	switch {
	case err != nil && was == nil:
		d.log.Error("the store is failing: users are served and counted in memory, and changes are refused", "error", err)
	case err == nil && was != nil:
		d.log.Info("the store works again")
	}
	d.setRationing()
}

func (d *Directory) reportFiles(errs map[string]error) {
	d.health.mu.Lock()
	was := d.health.files
	d.health.files = errs
	d.health.mu.Unlock()
	for path, err := range errs {
		if old := was[path]; old == nil || old.Error() != err.Error() {
			d.log.Error("cannot read a user file; its last good users stay", "error", err)
		}
	}
	for path := range was {
		if errs[path] == nil {
			d.log.Info("the user file is no longer at fault", "file", path)
		}
	}
}
