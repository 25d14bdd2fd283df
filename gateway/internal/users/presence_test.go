package users

import (
	"bytes"
	"context"
	"net/netip"
	"os"
	"slices"
	"testing"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users/files"
	"mmgate/gateway/internal/users/presence"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// The previous release reports whole IPv6 addresses, and compares ours whole.
func TestAnIPv6NetworkIsOneAddressOverAFleet(t *testing.T) {
	t.Parallel()
	ip := netip.MustParseAddr
	d := serve(t, Options{})
	d.add("ann", func(u *record.User) { u.MaxAddrs = record.LimitOf(1) })
	d.tracker.SetInFleet(true)
	first := d.connect("ann", ip("2001:db8::1"))
	tag := presence.TagOf(&store.User{User: user("ann")})
	d.replica.ApplyUpdates("older", true, false, []presence.Update{{Name: "ann", Tag: tag, Conns: 2, Addrs: []netip.Addr{ip("2001:db8::2"), ip("2001:db8::3")}}})
	d.connect("ann", ip("2001:db8::4"))
	d.refused("ann", ip("2001:db8:0:1::1"), reason.UserAddresses)
	if v := d.view("ann"); first.why() != reason.None || v.Conns != 4 || len(v.Addrs) != 1 {
		t.Errorf("cut for %v; %d connections from %v", first.why(), v.Conns, v.Addrs)
	}
	if updates := d.tracker.TakeUpdates(true); len(updates) != 1 || !slices.Equal(updates[0].Addrs, []netip.Addr{ip("2001:db8::4")}) {
		t.Errorf("the updates are %+v", updates)
	}
}

func TestKickCutsAndChangesNothing(t *testing.T) {
	t.Parallel()
	d := serve(t, Options{Sources: files.Sources{Inline: []record.User{user("ann"), user("bob")}}})
	first, second, bystander := d.connect("ann", home), d.connect("ann", work), d.connect("bob", home)
	revision := d.Revision()

	n, err := d.Kick(t.Context(), "ann")
	check(t, err)
	wantCut(t, first, reason.Kicked)
	wantCut(t, second, reason.Kicked)
	if n != 2 || bystander.why() != reason.None || d.Revision() != revision {
		t.Errorf("counted %d; bob was cut for %v; the revision went from %s to %s", n, bystander.why(), revision, d.Revision())
	}
	d.connect("ann", work)
	_, err = d.Kick(t.Context(), "nobody")
	wantKind(t, err, ErrNotFound, "nobody")
}

func TestAKickThatIsNotConfirmedSaysSo(t *testing.T) {
	t.Parallel()
	d := serve(t, Options{})
	d.add("ann", nil)
	d.replica.ApplyUpdates("older", true, false, []presence.Update{{Name: "ann", Tag: presence.TagOf(&store.User{User: user("ann")}), Conns: 2}})
	ctx, cancel := context.WithTimeout(t.Context(), tick)
	defer cancel()
	_, err := d.Kick(ctx, "ann")
	wantKind(t, err, ErrFleet, "2 of the connections may still be open")
}

func TestNetworksOfASecret(t *testing.T) {
	t.Parallel()
	ip := netip.MustParseAddr
	wall, path := clockAt(t, "2030-05-01 10:00:00"), storePath(t)
	d := serve(t, Options{Path: path, now: wall.now})
	want := func(day, week int) {
		t.Helper()
		for range 2 { // as it runs, and after a restart
			got, err := d.Networks(t.Context(), "ann")
			check(t, err)
			if got != (presence.Networks{Day: day, Week: week}) {
				t.Errorf("at %v: got %+v, want %d and %d", wall.now(), got, day, week)
			}
			d.close()
			d = serve(t, Options{Path: path, now: wall.now})
		}
	}
	d.add("ann", func(u *record.User) { u.MaxAddrs = record.LimitOf(1) })
	c := d.connect("ann", ip("203.0.113.77"))
	for _, from := range []string{"203.0.113.78", "198.51.100.1", "2001:db8:1:1::1", "2001:db8:1:2::1"} {
		d.refused("ann", ip(from), reason.UserAddresses)
	}
	c.Release()
	want(3, 3)

	wall.set(t, "2030-05-03 10:00:00")
	d.connect("ann", ip("203.0.113.1")).Release()
	want(1, 3)
	wall.set(t, "2030-05-09 10:00:00")
	want(0, 1)
	d.edit("ann", func(u *record.User) { u.Secret = secretOf("new") })
	want(0, 0)

	d.close()
	file, err := os.ReadFile(path)
	check(t, err)
	if bytes.Contains(file, []byte{203, 0, 113}) || bytes.Contains(file, []byte("203.0.113")) {
		t.Error("the store holds a client's network")
	}
}

func TestCloseSavesTheLastNetworks(t *testing.T) {
	t.Parallel()
	path := storePath(t)
	d := serve(t, Options{Path: path})
	d.add("ann", nil)
	d.stop() // as if the background work had just had its last turn
	d.done.Wait()
	d.connect("ann", home).Release()
	d.close()
	got, err := serve(t, Options{Path: path}).Networks(t.Context(), "ann")
	check(t, err)
	if got.Day != 1 {
		t.Errorf("got %+v, want one network", got)
	}
}
