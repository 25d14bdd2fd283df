// Package manage holds what an operator does with users: list, add, change, kick
// and remove them, singly or by a filter. It knows nothing of HTTP, so that every
// front end applies the same rules and logs the same events.
package manage

import (
	"context"
	"log/slog"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users"
	"mmgate/gateway/internal/users/record"
)

// Users changes a directory's users. ifMatch is a revision that must still hold, or "".
type Users struct {
	Directory *users.Directory
	Log       *slog.Logger
}

// Add creates a user. A zero secret is replaced by a random one.
func (m Users) Add(ctx context.Context, u record.User, ifMatch string) (users.View, error) {
	v, err := m.Directory.Create(ctx, u, ifMatch)
	m.logChange(ctx, err, "user added", "user", u.Name)
	return v, err
}

// Change edits or renews a user.
func (m Users) Change(ctx context.Context, name string, patch users.Patch) (users.View, error) {
	return m.patch(ctx, "user changed", name, patch)
}

// RotateSecret gives a user the secret, or a random one if it is zero.
func (m Users) RotateSecret(ctx context.Context, name string, secret mtproto.Secret, ifMatch string) (users.View, error) {
	if secret == (mtproto.Secret{}) {
		secret = mtproto.NewSecret()
	}
	return m.patch(ctx, "user's secret changed", name, users.Patch{IfMatch: ifMatch, Edit: func(u *record.User) error {
		u.Secret = secret
		return nil
	}})
}

// SetEnabled lets a user in, or keeps them out.
func (m Users) SetEnabled(ctx context.Context, name string, on bool, ifMatch string) (users.View, error) {
	event := "user disabled"
	if on {
		event = "user enabled"
	}
	return m.patch(ctx, event, name, users.Patch{IfMatch: ifMatch, Edit: func(u *record.User) error {
		Enable(u, on)
		return nil
	}})
}

// ResetQuota starts a user's quota afresh.
func (m Users) ResetQuota(ctx context.Context, name, ifMatch string) (users.View, error) {
	return m.patch(ctx, "user's quota reset", name, users.Patch{IfMatch: ifMatch, ResetQuota: true})
}

// Remove deletes a user and cuts their connections.
func (m Users) Remove(ctx context.Context, name, ifMatch string) error {
	err := m.Directory.Delete(ctx, name, ifMatch)
	m.logChange(ctx, err, "user removed", "user", name)
	return err
}

// Kick cuts a user's connections, and returns how many were open.
func (m Users) Kick(ctx context.Context, name string) (int, error) {
	conns, err := m.Directory.Kick(ctx, name)
	m.logChange(ctx, err, "user kicked", "user", name, "connections", conns)
	return conns, err
}

func (m Users) patch(ctx context.Context, event, name string, patch users.Patch) (users.View, error) {
	v, err := m.Directory.Patch(ctx, name, patch)
	m.logChange(ctx, err, event, "user", name)
	return v, err
}

type receiptKey struct{}

// Once returns a context for one change, which is not made again if the receipt's key has been used for it before.
func Once(ctx context.Context, receipt *users.Receipt) context.Context {
	return context.WithValue(users.WithReceipt(ctx, receipt), receiptKey{}, receipt)
}

// logChange logs the event unless the change failed, or had been made before.
func (m Users) logChange(ctx context.Context, err error, event string, args ...any) {
	receipt, _ := ctx.Value(receiptKey{}).(*users.Receipt)
	if err == nil && (receipt == nil || !receipt.Repeat) {
		m.Log.Info(event, args...)
	}
}

// A limit of 0 connections or addresses keeps a user out, as it does in config.py.
// To telemt's clients 0 means no limit, so a bot that read it and wrote it back would
// let the user in. Such a user is therefore shown, and let in again, as a disabled one.

var noneAllowed = record.LimitOf(0)

// Shown returns a user as operators and bots see them, with no limit of 0 connections or addresses.
func Shown(v users.View) users.View {
	if v.MaxConns == noneAllowed || v.MaxAddrs == noneAllowed {
		Enable(&v.User, true)
		v.Disabled, v.Status = true, reason.Disabled
	}
	return v
}

// Enable sets whether a user may connect.
func Enable(u *record.User, on bool) {
	u.Disabled = !on
	if on && u.MaxConns == noneAllowed {
		u.MaxConns = record.Limit{}
	}
	if on && u.MaxAddrs == noneAllowed {
		u.MaxAddrs = record.Limit{}
	}
}
