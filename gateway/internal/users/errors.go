package users

import (
	"errors"
	"fmt"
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
