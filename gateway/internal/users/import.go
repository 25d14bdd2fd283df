package users

import (
	"context"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/audit"
	"mmgate/gateway/internal/users/presence"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// Entry is one user to import.
type Entry struct {
	record.User
	Used  int64     // bytes of the quota that are spent. They are added to no total and no history.
	Since time.Time // the last reset, from which Used is counted; zero if unknown
}

// sinceMicros returns Since in Unix microseconds, or 0 if it is unknown.
func (e *Entry) sinceMicros(now time.Time) int64 {
	return time.Unix(max(min(e.Since.Unix(), now.Unix()), 0), 0).UnixMicro()
}

// ImportOptions says how entries are imported.
type ImportOptions struct {
	Overwrite bool // change users who exist with other settings, instead of refusing
	DryRun    bool // check and count, but change nothing
	IfMatch   string
}

// Imported counts what an import did.
type Imported struct {
	Added, Updated, Unchanged int
	NewSecrets                int // the added users who got a random secret
}

// ImportEntries adds many users, or none if one is refused. A zero secret keeps
// the user's own, or draws one. A new user has used exactly what the entry says.
// With Overwrite, the used quota of a user who exists is raised to the entry's,
// unless it has been reset since; it is lowered only by a later reset.
func (d *Directory) ImportEntries(ctx context.Context, entries []Entry, opts ImportOptions) (Imported, error) {
	return d.editor.change(audit.WithVia(ctx, api.ViaImport), opts.IfMatch, func(p *plan) error {
		p.dryRun, p.freed = opts.DryRun, map[mtproto.Secret]bool{}
		seen := make(map[string]bool, len(entries))
		for i := range entries {
			e := &entries[i]
			if seen[e.Name] {
				return refuse(ErrInvalid, "user %q is listed twice", e.Name)
			}
			seen[e.Name] = true
			if old := p.current(e.Name); old != nil && e.Secret != (mtproto.Secret{}) && e.Secret != old.Secret {
				p.freed[old.Secret] = true
			}
		}
		for _, e := range entries {
			if err := p.importOne(e, opts.Overwrite); err != nil {
				return err
			}
		}
		return nil
	})
}

func (p *plan) importOne(e Entry, overwrite bool) error {
	if e.Used < 0 || e.Used > presence.MaxUsed {
		return refuse(ErrInvalid, "user %q: %d used bytes is out of range", e.Name, e.Used)
	}
	old := p.current(e.Name)
	if old == nil {
		if e.Secret == (mtproto.Secret{}) {
			e.Secret = mtproto.NewSecret()
			p.counts.NewSecrets++
		}
		p.counts.Added++
		return p.add(e)
	}
	e.Source = old.Source
	if e.Secret == (mtproto.Secret{}) {
		e.Secret = old.Secret
	}
	if err := p.settleDomain(&e.User, old.Domain); err != nil {
		return err
	}
	a := p.table.accounts.named(e.Name)
	same := e.User == old.User || e.User == a.User().User
	if !same && !overwrite && old.Layer != store.FromFile {
		return refuse(ErrExists, "user %q exists with other settings, so nothing was imported; ask to overwrite, or leave that user out", e.Name)
	}
	usage := presence.QuotaChange{User: &store.User{User: e.User, Layer: old.Layer}, Since: e.sinceMicros(p.now), Used: e.Used}
	newUsage := overwrite && (usage.Used > 0 || usage.Since > 0) && usage.Row(&a.Account, "", p.now) != nil
	if newUsage {
		p.quotas = append(p.quotas, usage)
	}
	if same && !newUsage {
		p.counts.Unchanged++
		return nil
	}
	p.counts.Updated++
	if same {
		return nil
	}
	return p.put(e.User, old)
}
