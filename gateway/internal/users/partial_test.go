package users

import (
	"testing"

	"mmgate/gateway/internal/users/record"
)

func TestAPartialDirectoryReadsOnlyWhatItNeedsAndDecidesAlike(t *testing.T) {
	t.Parallel()
	alias := record.User{Name: "alias", Secret: secretOf("banned"), Source: "mmgate.toml"}
	opts := Options{Path: storePath(t)}
	d := serve(t, opts)
	for _, name := range []string{"ann", "bob", "gone", "untouched"} {
		d.add(name, nil)
		d.move(name, "", 7, 0)
	}
	d.add("banned", func(u *record.User) { u.Disabled = true })
	check(t, d.Delete(t.Context(), "gone", ""))
	opts.Sources.Inline = []record.User{alias, user("unlisted")}
	d.reload(opts.Sources)
	d.close()

	opts.Offline, opts.Partial, opts.Sources.Inline = true, true, []record.User{alias}
	d = open(t, opts)
	_, err := d.Create(t.Context(), user("ann"), "")
	wantKind(t, err, ErrExists, `"ann" exists`)
	_, err = d.Create(t.Context(), record.User{Name: "new", Secret: secretOf("bob")}, "")
	wantKind(t, err, ErrExists, `belongs to user "bob"`)
	_, err = d.View("unlisted")
	wantKind(t, err, ErrNotFound, "unlisted")
	d.add("gone", nil)
	d.edit("ann", func(u *record.User) { u.Note = "paid" })
	if gone := d.view("gone"); gone.Used != 0 || gone.Total.Up != 7 || d.view("ann").Used != 7 || !d.view("alias").Disabled {
		t.Errorf("gone is %+v, ann %+v, and alias %+v", gone, d.view("ann"), d.view("alias"))
	}
	if d.table.lookup("untouched") != nil {
		t.Error("a user whom nobody named was read")
	}

	check(t, d.LoadAll())
	names, revision := d.names(), d.Revision()
	d.close()
	opts.Partial = false
	if d = open(t, opts); names != "alias ann banned bob gone untouched" || d.Revision() != revision {
		t.Errorf("the users were %q, at revision %s; a whole reading has %q, at %s", names, revision, d.names(), d.Revision())
	}
}
