package users

import (
	"testing"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users/files"
	"mmgate/gateway/internal/users/record"
)

func (d testDir) adopt(which Adoption, want int) {
	d.t.Helper()
	n, err := d.Adopt(d.t.Context(), which)
	if err != nil || n != want {
		d.t.Fatalf("adopted %d users, want %d: %v", n, want, err)
	}
}

func TestAdoptedUsersKeepEverythingAndBelongToTheStore(t *testing.T) {
	t.Parallel()
	ann := userWith("ann", func(u *record.User) { u.Quota, u.MaxConns, u.Expires = record.LimitOf(1000), record.LimitOf(2), 1<<36 })
	opts := Options{Path: storePath(t), Sources: recordFiles(writeRecords(t, tempFile(t), ann, user("bob"), user("cat")))}
	old := serve(t, opts)
	d := serve(t, opts)
	conns := []*conn{old.connect("ann", home), d.connect("ann", home)}
	conns[1].Spend(true, 100)
	d.adopt(Adoption{}, 3)
	d.adopt(Adoption{}, 0)
	check(t, d.Delete(t.Context(), "bob", ""))
	d.edit("cat", func(u *record.User) { u.Secret = secretOf("rotated") })
	old.await("ann cat")

	want := map[string]reason.Reason{"bob": reason.Removed, "cat": reason.Removed, "rotated": reason.None}
	d.reload(opts.Sources)
	d.wantAdmits(want)
	for _, c := range conns {
		if c.why() != reason.None {
			t.Errorf("a connection was cut for %v", c.why())
		}
		c.Release()
	}
	old.close()
	d.close()
	for _, sources := range []files.Sources{opts.Sources, {}} {
		d = serve(t, Options{Path: opts.Path, Sources: sources})
		d.wantAdmits(want)
		if v := d.view("ann"); v.User != ann || v.Used != 100 {
			t.Errorf("ann is %+v, and has used %d", v.User, v.Used)
		}
		d.close()
	}
}

func TestAFileThatIsEditedAfterAdoption(t *testing.T) {
	t.Parallel()
	file := writeRecords(t, tempFile(t), withQuota("ann", 10), user("bob"), user("cat"), user("dan"))
	d := serve(t, Options{Sources: recordFiles(file)})
	d.move("cat", "", 5, 0)
	d.adopt(Adoption{}, 4)
	d.edit("ann", func(u *record.User) { u.Secret, u.Note = secretOf("rotated"), "paid" })
	check(t, d.Delete(t.Context(), "cat", ""))
	check(t, d.Delete(t.Context(), "dan", ""))

	writeFile(t, file, "broken")
	eventually(t, "the fault is seen", func() bool { return len(d.FileErrors()) == 1 })
	writeRecords(t, file, withQuota("ann", 20), record.User{Name: "cat", Secret: secretOf("new")}, withQuota("dan", 1), user("eve"))
	eventually(t, "the edit is passed on", func() bool { return d.view("ann").Quota == record.LimitOf(20) })
	if v := d.view("ann"); v.Secret != secretOf("rotated") || v.Note != "paid" || v.Source != "" {
		t.Errorf("ann is %+v", v.User)
	}
	if v := d.view("cat"); d.names() != "ann bob cat eve" || v.Source != file || v.Used != 0 {
		t.Errorf("the users are %q, and the new cat is %+v", d.names(), v)
	}
}

func TestAdoptionKeepsHiddenLimitsAndRefusesAClash(t *testing.T) {
	t.Parallel()
	d := serve(t, Options{})
	d.add("ann", func(u *record.User) { u.Disabled = true })
	d.add("bob", nil)
	file := writeRecords(t, tempFile(t), withQuota("ann", 5), record.User{Name: "bob", Secret: secretOf("other")})
	d.reload(recordFiles(file))
	_, err := d.Adopt(t.Context(), Adoption{})
	wantKind(t, err, ErrExists, `"bob"`)
	if d.view("ann").Source != file {
		t.Error("a refused adoption moved a user")
	}
	d.reload(recordFiles(writeRecords(t, file, withQuota("ann", 5))))
	d.adopt(Adoption{}, 1)
	if v := d.view("ann"); !v.Disabled || v.Quota != record.LimitOf(5) || v.Source != "" {
		t.Errorf("ann is %+v", v.User)
	}
}

func TestAdoptionInAFleetSharesUsersAndUsage(t *testing.T) {
	t.Parallel()
	d := serve(t, Options{Sources: listFiles(writeFile(t, tempFile(t), "ann."))})
	fleet := new(memoryFleet)
	fleet.join(d)
	d.move("ann", "", 7, 0)
	check(t, d.Flush())
	d.adopt(Adoption{}, 1)
	d.edit("ann", func(u *record.User) { u.Secret = secretOf("rotated") })
	if v := d.view("ann"); !v.Shared || v.Used != 7 || len(fleet.log) != 2 {
		t.Errorf("ann is %+v, and the fleet has %d rows", v, len(fleet.log))
	}
}
