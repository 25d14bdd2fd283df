package users

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users/files"
	"mmgate/gateway/internal/users/record"
)

func (d testDir) wantActive(n int) {
	d.t.Helper()
	if got := d.table.accounts.activeCount(); got != n {
		d.t.Fatalf("%d accounts are active, want %d", got, n)
	}
}

// age makes every account as idle as it can be without a flush, and packs.
func (d testDir) age() {
	d.table.accounts.minute.Add(idleMinutes)
	d.packIdle(d.t.Context())
}

func TestOnlyIdleAccountsArePacked(t *testing.T) {
	t.Parallel()
	d := serve(t, Options{})
	for _, name := range []string{"idle", "borrowed", "online", "refused"} {
		d.add(name, func(u *record.User) { u.Disabled = name == "refused" })
	}
	d.move("idle", "w", 1, 2)
	online := d.connect("online", home)
	d.refused("refused", home, reason.Disabled)
	check(t, d.Flush())
	d.table.accounts.minute.Add(idleMinutes)
	borrowed := d.BySecret(secretOf("borrowed"))
	revision := d.Revision()

	d.packIdle(t.Context())
	d.wantActive(3)
	if v := d.view("idle"); v.Used != 3 || d.names() != "borrowed idle online refused" || d.Revision() != revision {
		t.Errorf("the packed user has used %d bytes, the users are %q, and the revision went from %s to %s", v.Used, d.names(), revision, d.Revision())
	}
	d.age()
	d.wantActive(2)
	late := new(conn)
	if why := borrowed.Admit(&late.Lease, home, secretOf("borrowed"), late); why == reason.None {
		t.Error("an account that was packed admits a connection, whose bytes would be lost")
	}
	d.edit("online", func(u *record.User) { u.Disabled = true })
	wantCut(t, online, reason.Disabled)
}

func TestUnsortedGivesEachPackedUserTheirOwnState(t *testing.T) {
	t.Parallel()
	d := serve(t, Options{Sources: files.Sources{Inline: []record.User{user("listed")}}})
	for i, name := range []string{"ann", "bob", "cat", "dan"} {
		d.add(name, func(u *record.User) { u.Note = name })
		if i%2 == 0 {
			d.move(name, "w", 1, 2)
		}
	}
	check(t, d.Flush())
	d.age()
	got := slices.SortedFunc(d.Unsorted(), func(a, b View) int { return strings.Compare(a.Name, b.Name) })
	if want := slices.Collect(d.All()); len(want) != 5 || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAStartAndAReloadLeaveUsersPacked(t *testing.T) {
	t.Parallel()
	opts := Options{Path: storePath(t), Sources: listFiles(writeFile(t, storePath(t), "adopted."))}
	d := serve(t, opts)
	_, err := d.Adopt(t.Context(), Adoption{})
	check(t, err)
	opts.Sources.Inline = []record.User{user("listed"), user("leaves")}
	d.add("ann", nil)
	d.close()
	d = serve(t, opts)
	revision := d.Revision()
	d.close()

	d = serve(t, opts)
	if d.names() != "adopted ann leaves listed" || len(d.Clashes()) > 0 || d.Revision() != revision {
		t.Errorf("the users are %q, the clashes %v, and the revision went from %s to %s", d.names(), d.Clashes(), revision, d.Revision())
	}
	d.wantActive(0)
	commit, err := d.Prepare(files.Sources{Inline: opts.Sources.Inline[:1], Files: opts.Sources.Files, Load: opts.Sources.Load, Parse: opts.Sources.Parse})
	check(t, err)
	commit()
	if d.names() != "adopted ann listed" || d.BySecret(secretOf("leaves")) != nil {
		t.Errorf("after the reload the users are %q", d.names())
	}
}

func TestPackingBesideTrafficLosesNoByte(t *testing.T) {
	t.Parallel()
	const users, rounds = 600, 4 // more than one batch of the store's scan
	path := storePath(t)
	d := serve(t, Options{Path: path})
	_, err := d.Import(t.Context(), manyUsers(users), false, "")
	check(t, err)
	for range rounds {
		check(t, d.Flush())
		d.table.accounts.minute.Add(idleMinutes)
		var all sync.WaitGroup
		all.Go(func() { d.packIdle(t.Context()) })
		for range 2 {
			all.Go(func() {
				for _, u := range manyUsers(users) {
					c := new(conn)
					d.BySecret(u.Secret).Admit(&c.Lease, home, u.Secret, c)
					c.Spend(true, 1)
					c.Release()
				}
			})
		}
		all.Wait()
	}
	d.close()
	d = serve(t, Options{Path: path})
	for i := range users {
		if v := d.view(fmt.Sprint("user_", i)); v.Used != 2*rounds {
			t.Fatalf("%s has used %d bytes, want %d", v.Name, v.Used, 2*rounds)
		}
	}
}
