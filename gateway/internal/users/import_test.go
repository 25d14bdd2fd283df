package users

import (
	"testing"
	"time"

	"mmgate/gateway/internal/users/record"
)

func (d testDir) importEntries(opts ImportOptions, want Imported, entries ...Entry) {
	d.t.Helper()
	if got, err := d.ImportEntries(d.t.Context(), entries, opts); err != nil || got != want {
		d.t.Fatalf("imported %+v, want %+v: %v", got, want, err)
	}
}

func TestImportedUsageCountsOnceAndOnlyInItsPeriod(t *testing.T) {
	t.Parallel()
	wall := clockAt(t, "2030-02-10 12:00:00")
	d := serve(t, Options{now: wall.now})
	monthly := func(u *record.User) { u.Period = record.Monthly }
	entries := []Entry{
		{User: user("ann"), Used: 100, Since: wall.now().Add(-time.Hour)},
		{User: userWith("bob", monthly), Used: 200},
		{User: userWith("stale", monthly), Used: 300, Since: wall.now().AddDate(0, -1, 0)},
	}
	overwrite := ImportOptions{Overwrite: true}
	d.importEntries(ImportOptions{DryRun: true}, Imported{Added: 3}, entries...)
	d.importEntries(ImportOptions{}, Imported{Added: 3}, entries...)
	d.move("ann", "", 1, 0)
	d.importEntries(overwrite, Imported{Unchanged: 3}, entries...)
	d.wantUsed("ann", 101)
	d.wantUsed("bob", 200)
	d.wantUsed("stale", 0)
	if v := d.view("ann"); !v.Since.Equal(entries[0].Since) || v.Total.Up != 1 {
		t.Errorf("ann's last reset is %v, and her total %d", v.Since, v.Total.Up)
	}

	d.move("ann", "", 1, 0) // not flushed
	entries[0].Used = 150
	d.importEntries(ImportOptions{}, Imported{Unchanged: 1}, entries[0])
	d.importEntries(overwrite, Imported{Updated: 1}, entries[0])
	d.wantUsed("ann", 150)

	// An export from before a renewal does not undo it.
	_, err := d.Patch(t.Context(), "ann", Patch{ResetQuota: true})
	check(t, err)
	d.importEntries(overwrite, Imported{Unchanged: 1}, entries[0])
	d.wantUsed("ann", 0)

	check(t, d.Delete(t.Context(), "bob", ""))
	d.importEntries(ImportOptions{}, Imported{Added: 1}, Entry{User: entries[1].User})
	d.wantUsed("bob", 0)
}

func TestAnImportMaySwapSecrets(t *testing.T) {
	t.Parallel()
	var feed secretSet
	d := serve(t, Options{Secrets: &feed})
	d.add("ann", func(u *record.User) { u.Disabled = true })
	d.add("bob", nil)
	c := d.connect("bob", home)
	d.importEntries(ImportOptions{Overwrite: true}, Imported{Updated: 2},
		Entry{User: record.User{Name: "ann", Secret: secretOf("bob"), Disabled: true}}, Entry{User: record.User{Name: "bob", Secret: secretOf("ann")}})
	c.Release()
	_, fed := feed.Map.Load(secretOf("ann"))
	if d.BySecret(secretOf("ann")).Name() != "bob" || d.view("bob").Disabled || !fed || len(d.Clashes()) != 0 {
		t.Errorf("bob is %+v, and the clashes are %v", d.view("bob").User, d.Clashes())
	}
}
