package users

import (
	"maps"
	"slices"
	"testing"

	"mmgate/gateway/internal/subdomain"
	"mmgate/gateway/internal/users/record"
)

func drawDomain(u *record.User) { u.Domain = record.AutoDomain }

func (d testDir) wantDomainSizes(want ...int) {
	d.t.Helper()
	sizes := map[string]int{}
	for v := range d.All() {
		if sizes[v.Domain]++; !subdomain.Below(v.Domain, "example.org") {
			d.t.Fatalf("%s has the domain %q", v.Name, v.Domain)
		}
	}
	if got := slices.Sorted(maps.Values(sizes)); !slices.Equal(got, want) {
		d.t.Fatalf("the domains have %v users, want %v", got, want)
	}
}

func TestDrawnDomainsAreFilledInTurn(t *testing.T) {
	t.Parallel()
	path := storePath(t)
	d := serve(t, Options{Path: path})
	users := manyUsers(2*subdomain.Users + 5)
	for i := range users {
		drawDomain(&users[i])
	}
	_, err := d.Import(t.Context(), users, false, "")
	wantKind(t, err, ErrInvalid, "without a wildcard")

	d.SetWildcard("example.org")
	_, err = d.Import(t.Context(), users, false, "")
	check(t, err)
	d.wantDomainSizes(5, subdomain.Users, subdomain.Users)
	if n, err := d.Import(t.Context(), users, false, ""); err != nil || n.Unchanged != len(users) {
		t.Errorf("the same import again gives %+v, %v", n, err)
	}
	d.close()

	d = open(t, Options{Path: path, Offline: true, Partial: true})
	d.SetWildcard("example.org")
	d.add("ann", drawDomain)
	d.wantDomainSizes(6, subdomain.Users, subdomain.Users)
}

func TestADomainReachesTheFeedAndTheStore(t *testing.T) {
	t.Parallel()
	var feed secretSet
	opts := Options{Path: storePath(t), Secrets: &feed}
	d := serve(t, opts)
	d.add("ann", nil)
	for _, want := range []record.User{{Domain: "a.example"}, {Domain: "b.example", Note: `"},`}, {Note: "x"}, {}} {
		c, revision := d.connect("ann", home), d.Revision()
		d.edit("ann", func(u *record.User) { u.Domain, u.Note = want.Domain, want.Note })
		if c.Release(); c.why() != 0 || d.Revision() == revision {
			t.Errorf("the change cut for %v, and the revision is %s after %s", c.why(), d.Revision(), revision)
		}
		for range 2 {
			fed, _ := feed.Map.Load(secretOf("ann"))
			if v := d.view("ann"); fed != want.Domain || v.Domain != want.Domain || v.Note != want.Note {
				t.Errorf("the feed has %q, and the user %q and %q; want %q and %q", fed, v.Domain, v.Note, want.Domain, want.Note)
			}
			d.close()
			d = serve(t, opts)
		}
	}
}
