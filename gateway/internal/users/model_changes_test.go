package users

import (
	"context"
	"fmt"
	"time"

	"pgregory.net/rapid"

	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// drawUser keeps the secret that the name last had, or makes one up.
func (m *machine) drawUser(t *rapid.T, names []string) (*modelAccount, record.User) {
	name := rapid.SampledFrom(names).Draw(t, "name")
	a := m.model[name]
	u := record.User{Name: name, Secret: a.lastSecret, Period: modelPeriods[name]}
	if u.Secret == (record.User{}).Secret || rapid.Bool().Draw(t, "new secret") {
		m.secrets++
		u.Secret = secretOf(fmt.Sprint(m.secrets))
	}
	none := record.Limit{}
	u.Disabled = rapid.IntRange(0, 7).Draw(t, "ban") == 5
	u.Quota = rapid.SampledFrom([]record.Limit{record.LimitOf(3000), record.LimitOf(10_000), none}).Draw(t, "quota")
	u.MaxConns = rapid.SampledFrom([]record.Limit{none, none, record.LimitOf(2), record.LimitOf(1)}).Draw(t, "connections")
	if days := rapid.SampledFrom([]int{0, 0, 40, 1, -1}).Draw(t, "days left"); days != 0 {
		u.Expires = m.wall.now().AddDate(0, 0, days).Unix()
	}
	return a, u
}

// done checks that a change was made exactly if the model allows it.
func (m *machine) done(allowed bool, err error) bool {
	m.t.Helper()
	if allowed != (err == nil) {
		m.t.Fatalf("the model has allowed = %v, but the error is %v", allowed, err)
	}
	return allowed
}

func (a *modelAccount) changeable() bool { return a.stored != nil && a.listed == nil }

func (m *machine) add(t *rapid.T) {
	a, u := m.drawUser(t, storedNames)
	_, err := m.Create(m.test.Context(), u, "")
	if m.done(a.user() == nil, err) {
		a.stored = &u
		a.setUsed(0)
	}
}

func (m *machine) change(t *rapid.T) {
	a, u := m.drawUser(t, storedNames)
	if a.listed != nil {
		t.Skip("a file's user is refused unless nothing changes")
	}
	_, err := m.Patch(m.test.Context(), u.Name, Patch{Edit: func(old *record.User) error { *old = u; return nil }})
	if m.done(a.changeable(), err) {
		a.stored = &u
	}
}

func (m *machine) extend(t *rapid.T) {
	const by = 30 * 24 * time.Hour
	name := rapid.SampledFrom(modelNames).Draw(t, "name")
	a := m.model[name]
	_, err := m.Patch(m.test.Context(), name, Patch{Extend: by})
	if m.done(a.changeable(), err) {
		a.stored.Expires = max(a.stored.Expires, m.wall.now().Unix()) + int64(by/time.Second)
	}
}

func (m *machine) resetQuota(t *rapid.T) {
	name := rapid.SampledFrom(modelNames).Draw(t, "name")
	a := m.model[name]
	_, err := m.Patch(m.test.Context(), name, Patch{ResetQuota: true})
	if m.done(a.user() != nil, err) {
		a.setUsed(0)
	}
}

func (m *machine) remove(t *rapid.T) {
	name := rapid.SampledFrom(modelNames).Draw(t, "name")
	a := m.model[name]
	err := m.Delete(m.test.Context(), name, "")
	if m.done(a.changeable(), err) {
		a.stored = nil
	}
}

func (m *machine) importOne(t *rapid.T) {
	a, u := m.drawUser(t, storedNames)
	if a.listed != nil {
		t.Skip("a file's user is refused unless nothing changes")
	}
	used, dryRun := rapid.SampledFrom([]int64{0, 2000, 5000}).Draw(t, "used"), rapid.IntRange(0, 3).Draw(t, "dry run") == 2
	_, err := m.ImportEntries(m.test.Context(), []Entry{{User: u, Used: used}}, ImportOptions{Overwrite: true, DryRun: dryRun})
	m.must(err)
	switch {
	case dryRun:
		return
	case a.stored == nil:
		a.setUsed(used)
	case used > a.used:
		a.used, a.sinceReset = used, a.sinceReset+used-a.used
	}
	a.stored = &u
}

func (m *machine) editFile(t *rapid.T) {
	a, u := m.drawUser(t, listedNames)
	if a.listed != nil && rapid.Bool().Draw(t, "leaves") {
		a.list(nil)
	} else {
		a.list(&u)
	}
	commit, err := m.Prepare(m.sources())
	m.must(err)
	commit()
}

// cancel makes requests that nobody waits for. A change happens exactly if it says so, and the store stays well.
func (m *machine) cancel(t *rapid.T) {
	ctx, cancel := context.WithCancel(m.test.Context())
	cancel()
	_, _ = m.Usage(ctx, store.Query{ByUser: true})
	_ = m.Store().Backup(ctx, m.path("cancelled.db"))
	a, u := m.drawUser(t, storedNames)
	if _, err := m.Create(ctx, u, ""); err == nil {
		a.stored = &u
		a.setUsed(0)
	}
	m.must(m.StoreError())
}
