package users

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users/files"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// recordFiles reads files that writeRecords has written.
func recordFiles(paths ...string) files.Sources {
	return files.Sources{Files: paths, Load: os.ReadFile, Parse: func(_ context.Context, _ string, b []byte) (files.File, error) {
		var rows []recordRow
		err := json.Unmarshal(b, &rows)
		var f files.File
		for _, r := range rows {
			f.Users = append(f.Users, record.User{Name: r.Name, Secret: r.Secret, Expires: r.Expires, Quota: r.Quota, MaxConns: r.MaxConns})
		}
		return f, err
	}}
}

type recordRow struct {
	Name            string
	Secret          [16]byte
	Expires         int64
	Quota, MaxConns record.Limit
}

func writeRecords(t testing.TB, path string, users ...record.User) string {
	t.Helper()
	var rows []recordRow
	for _, u := range users {
		rows = append(rows, recordRow{u.Name, u.Secret, u.Expires, u.Quota, u.MaxConns})
	}
	b, err := json.Marshal(rows)
	check(t, err)
	return writeFile(t, path, string(b))
}

func userWith(name string, edit func(*record.User)) record.User {
	u := user(name)
	edit(&u)
	return u
}

func withQuota(name string, quota int64) record.User {
	return userWith(name, func(u *record.User) { u.Quota = record.LimitOf(quota) })
}

func tempFile(t testing.TB) string { return filepath.Join(t.TempDir(), "config.py") }

func (d testDir) reload(s files.Sources) {
	d.t.Helper()
	commit, err := d.Prepare(s)
	check(d.t, err)
	commit()
}

// admits says what a connection with the secret of the seed is told.
func (d testDir) admits(seed string) reason.Reason {
	a, c := d.BySecret(secretOf(seed)), new(conn)
	if a == nil {
		return reason.Removed
	}
	defer c.Release()
	return a.Admit(&c.Lease, home, secretOf(seed), c)
}

func (d testDir) wantAdmits(want map[string]reason.Reason) {
	d.t.Helper()
	for seed, why := range want {
		if got := d.admits(seed); got != why {
			d.t.Errorf("the secret of %s: got %v, want %v", seed, got, why)
		}
	}
}

func TestAFileDoesNotUndoTheStoresLimits(t *testing.T) {
	t.Parallel()
	opts := Options{Path: storePath(t)}
	d := serve(t, opts)
	ban := func(u *record.User) { u.Disabled = true }
	d.add("banned", ban)
	d.add("rekeyed", ban)
	d.add("renamed", ban)
	d.add("spent", func(u *record.User) { u.Quota = record.LimitOf(10) })
	d.add("capped", func(u *record.User) { u.Quota, u.Period, u.RateUp = record.LimitOf(50), record.Monthly, 9 })
	d.move("spent", "", 10, 0)
	opts.Sources = recordFiles(writeRecords(t, tempFile(t), user("banned"),
		record.User{Name: "rekeyed", Secret: secretOf("new")},
		record.User{Name: "alias", Secret: secretOf("renamed")},
		record.User{Name: "another", Secret: secretOf("spent")},
		userWith("capped", func(u *record.User) { u.Quota, u.MaxConns = record.LimitOf(90), record.LimitOf(2) })))
	want := map[string]reason.Reason{"banned": reason.Disabled, "new": reason.Disabled, "renamed": reason.Disabled, "spent": reason.Quota}
	d.reload(opts.Sources)
	d.wantAdmits(want)
	d.close()

	d = serve(t, opts)
	d.wantAdmits(want)
	if v := d.view("capped"); v.Quota != record.LimitOf(50) || v.Period != record.Never || v.RateUp != 9 || v.MaxConns != record.LimitOf(2) {
		t.Errorf("the limits in force are %+v", v.User)
	}
	d.edit("renamed", func(u *record.User) { u.Disabled = false })
	d.wantAdmits(map[string]reason.Reason{"renamed": reason.None})

	backup, restored := filepath.Join(t.TempDir(), "backup"), storePath(t)
	check(t, d.Store().Backup(t.Context(), backup))
	_, err := store.Restore(backup, restored, func(*store.User) bool { return false })
	check(t, err)
	delete(want, "renamed")
	d = serve(t, Options{Path: restored})
	d.wantAdmits(want)
	d.reload(opts.Sources)
	check(t, d.Flush())
	d.wantAdmits(want)
}

func TestOneFileDoesNotUndoAnothersLimits(t *testing.T) {
	t.Parallel()
	ended := func(u *record.User) { u.Expires = 1 }
	alias := record.User{Name: "alias", Secret: secretOf("cat"), Expires: 1}
	first, second := writeRecords(t, tempFile(t), user("bob"), user("cat")), writeRecords(t, tempFile(t), userWith("ann", ended), userWith("bob", ended), alias)
	opts := Options{Path: storePath(t), Sources: recordFiles(first, second)}
	opts.Sources.Inline = []record.User{user("ann")}
	d := serve(t, opts)
	expired := map[string]reason.Reason{"ann": reason.Expired, "bob": reason.Expired, "cat": reason.Expired}
	d.wantAdmits(expired)
	d.close()

	writeFile(t, second, "broken")
	d = serve(t, opts)
	d.wantAdmits(expired)
	writeRecords(t, second)
	eventually(t, "the limits go with their entries", func() bool { return d.admits("ann") == reason.None && d.admits("cat") == reason.None })
}

func TestANameThatReturnsToAFileKeepsItsQuotaOnlyWithItsSecret(t *testing.T) {
	t.Parallel()
	for _, between := range []string{"nothing", "a restart", "leaving memory"} {
		t.Run(between, func(t *testing.T) {
			t.Parallel()
			file := writeFile(t, tempFile(t), "same other rotated.")
			opts := Options{Path: storePath(t), Sources: listFiles(file)}
			d := serve(t, opts)
			d.add("stored", nil)
			for _, name := range []string{"same", "other", "rotated", "stored"} {
				d.move(name, "", 100, 0)
			}
			check(t, d.Delete(t.Context(), "stored", ""))
			d.reload(listFiles(writeFile(t, file, "same other rotated=2.")))
			d.reload(listFiles(writeFile(t, file, ".")))
			switch between {
			case "a restart":
				d.close()
				writeFile(t, file, "same other=3 rotated=2 stored=4.")
				d = serve(t, opts)
			case "leaving memory":
				check(t, d.Flush())
				eventually(t, "no account is left", func() bool { return len(d.table.accounts.names(0)) == 0 })
			}
			d.reload(listFiles(writeFile(t, file, "same other=3 rotated=2 stored=4.")))
			for name, used := range map[string]int64{"same": 101, "other": 1, "rotated": 101, "stored": 1} {
				d.move(name, "", 1, 0)
				check(t, d.Flush())
				if v := d.view(name); v.Used != used || v.Total.Up != 101 {
					t.Errorf("%s has used %d of a total %d, want %d of 101", name, v.Used, v.Total.Up, used)
				}
			}
		})
	}
}

func TestRemovedNamesLeaveMemoryAndTheirTombstonesStillCount(t *testing.T) {
	t.Parallel()
	d := serve(t, Options{})
	row := store.User{User: user("shared"), Layer: store.Shared, Version: 5}
	gone := store.User{User: record.User{Name: "shared"}, Layer: store.Shared, Version: 6, Deleted: true}
	check(t, d.replica.Merge([]store.User{row, gone}, nil, false))
	for round := range 3 {
		var users []record.User
		for i := range 100 {
			users = append(users, user(fmt.Sprint(round, "-", i)))
		}
		_, err := d.Import(t.Context(), users, false, "")
		check(t, err)
		d.move(users[0].Name, "", 1, 0)
		_, err = d.DeleteMany(t.Context(), pickAll, "")
		check(t, err)
	}
	check(t, d.Flush())
	eventually(t, "no account is left", func() bool { return len(d.table.accounts.names(0)) == 0 })

	check(t, d.replica.Merge([]store.User{row}, nil, false))
	d.add("1-0", nil)
	if v := d.view("1-0"); d.names() != "1-0" || v.Total.Up != 1 || v.Used != 0 {
		t.Errorf("the users are %q, with %d used of a total %d", d.names(), v.Used, v.Total.Up)
	}
}

func TestALostSourceIsRefused(t *testing.T) {
	t.Parallel()
	one, two := writeFile(t, tempFile(t), "ann bob."), writeFile(t, tempFile(t), "bob cat.")
	inline := []record.User{user("dan"), user("eve")}
	for i := range inline {
		inline[i].Source = "mmgate.toml"
	}
	sources := func(inline []record.User, files ...string) files.Sources {
		s := listFiles(files...)
		s.Inline = inline
		return s
	}
	path := storePath(t)
	d := serve(t, Options{Path: path, Sources: sources(inline, one, two)})
	check(t, d.Flush())
	for want, s := range map[string]files.Sources{
		"dropped: 1 from " + one + ";": sources(inline, two),
		"2 from " + one:                sources(inline),
		"dropped: 2 from mmgate.toml;": sources(nil, one, two),
	} {
		_, reloading := d.Prepare(s)
		_, starting := Open(Options{Path: path, Sources: s})
		_, _, checking := s.Check(t.Context(), path)
		for _, err := range []error{reloading, starting, checking} {
			if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "`mmgate user adopt`") {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	}

	// A file may move, and the config's users may go one by one.
	moved := writeFile(t, tempFile(t), "ann bob.")
	d.reload(sources(inline[:1], moved, two))
	d.reload(sources(nil, moved, two))
	d.close()

	// A command keeps a lost source's users until they are adopted or discarded.
	open(t, Options{Path: path, Offline: true}).close()
	d = open(t, Options{Path: path, Offline: true})
	d.adopt(Adoption{Files: []string{two}, Discard: true}, 1)
	d.adopt(Adoption{}, 2)
	d.close()
	if d = serve(t, Options{Path: path}); d.names() != "ann bob" {
		t.Errorf("the users are %q", d.names())
	}
}
