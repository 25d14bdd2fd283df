package users

import (
	"context"
	"time"

	"mmgate/gateway/internal/mtproto"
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
	return max(min(e.Since.Unix(), now.Unix()), 0) * microsPerSecond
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
	return d.change(ctx, opts.IfMatch, func(p *plan) error {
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

// Import is ImportEntries for users with no usage.
func (d *Directory) Import(ctx context.Context, users []record.User, overwrite bool, ifMatch string) (Imported, error) {
	entries := make([]Entry, len(users))
	for i := range users {
		entries[i].User = users[i]
	}
	return d.ImportEntries(ctx, entries, ImportOptions{Overwrite: overwrite, IfMatch: ifMatch})
}

func (p *plan) importOne(e Entry, overwrite bool) error {
	if e.Used < 0 || e.Used > unlimited/2 {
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
	a := p.dir.byName[e.Name]
	same := e.User == old.User || e.User == a.user.Load().User
	if !same && !overwrite && old.Layer != store.Listed {
		return refuse(ErrExists, "user %q exists with other settings, so nothing was imported; ask to overwrite, or leave that user out", e.Name)
	}
	usage := quotaChange{user: &store.User{User: e.User, Layer: old.Layer}, since: e.sinceMicros(p.now), used: e.Used}
	newUsage := overwrite && (usage.used > 0 || usage.since > 0) && usage.row(a, "", p.now) != nil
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
