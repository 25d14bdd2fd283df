package users

import (
	"net/netip"
	"testing"
	"time"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users/files"
	"mmgate/gateway/internal/users/presence"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// Each Directory here stands for one process of an upgrade.

func TestChangesInTheNewProcessCutInTheOld(t *testing.T) {
	t.Parallel()
	path := storePath(t)
	old := serve(t, Options{Path: path, Sources: files.Sources{Inline: []record.User{user("inline")}}})
	old.add("ann", nil)
	check(t, old.Flush())
	ann, inline := old.connect("ann", home), old.connect("inline", home)

	failed := open(t, Options{Path: path})
	check(t, failed.Flush())
	failed.close()
	old.poll()
	if inline.why() != reason.None {
		t.Fatal("a successor that never served removed a user")
	}

	successor := serve(t, Options{Path: path})
	wantCut(t, inline, reason.Removed)
	successor.edit("ann", func(u *record.User) { u.Disabled = true })
	wantCut(t, ann, reason.Disabled)

	successor.close()
	old.await("ann inline")
}

// moveTo carries a connection to another process.
func (c *conn) moveTo(d testDir, from netip.Addr) (*conn, reason.Reason) {
	saved, moved := c.Save(), new(conn)
	c.Release()
	return moved, d.Resume(&moved.Lease, saved, from, moved)
}

func (c *conn) mustMoveTo(d testDir, from netip.Addr) *conn {
	d.t.Helper()
	moved, why := c.moveTo(d, from)
	if why != reason.None {
		d.t.Fatalf("the moved connection is refused: %v", why)
	}
	return moved
}

func TestAMovedConnectionIsBilledOnce(t *testing.T) {
	t.Parallel()
	const quota = 1_000_000
	path := storePath(t)
	old := serve(t, Options{Path: path})
	old.add("ann", func(u *record.User) { u.Quota = record.LimitOf(quota) })
	first, second, dialling := old.connect("ann", home), old.connect("ann", home), old.connect("ann", home)
	first.BillTo("w1")
	second.BillTo("w1")
	first.Spend(true, 1)

	d := serve(t, Options{Path: path})
	first = first.mustMoveTo(d, home)
	dialling.mustMoveTo(d, home).BillTo("w2")
	for range 3 { // both write the same row in turn
		first.Spend(true, 10)
		second.Spend(true, 100)
		check(t, d.Flush())
		check(t, old.Flush())
	}
	second.Spend(true, 1000)
	second = second.mustMoveTo(d, home)
	check(t, old.Flush())
	d.MoveEnded()

	if moved := second.drain(); moved != quota-1331 {
		t.Errorf("the rest of the quota moved %d bytes", moved)
	}
	wantCut(t, first, reason.Quota)
	rows, err := d.Usage(t.Context(), store.Query{To: store.DayOf(time.Now()) + 1, ByWorker: true})
	check(t, err)
	var total store.Traffic
	for _, row := range rows {
		total = total.Plus(row.Traffic)
		if row.Worker != "w1" && row.Bytes() > 0 {
			t.Errorf("%d bytes are billed to the worker %q", row.Bytes(), row.Worker)
		}
	}
	if want := (store.Traffic{Up: 1331, Down: quota - 1331, Connects: 3}); total != want || d.view("ann").Total != want {
		t.Errorf("the history has %+v and the totals %+v, want %+v", total, d.view("ann").Total, want)
	}
}

func TestAMovedConnectionKeepsItsPlace(t *testing.T) {
	t.Parallel()
	path := storePath(t)
	old := serve(t, Options{Path: path})
	old.add("ann", func(u *record.User) { u.MaxConns, u.MaxAddrs = record.LimitOf(2), record.LimitOf(1) })
	first, second := old.connect("ann", home), old.connect("ann", home)

	d := serve(t, Options{Path: path})
	early := d.connect("ann", cafe)
	first, second = first.mustMoveTo(d, home), second.mustMoveTo(d, home)
	d.MoveEnded()
	wantCut(t, early, reason.UserConns)
	early.Release()
	if first.why() != reason.None || second.why() != reason.None {
		t.Errorf("the moved connections were cut: %v, %v", first.why(), second.why())
	}
	d.refused("ann", home, reason.UserConns)
	second.Release()
	d.refused("ann", cafe, reason.UserAddresses)
}

func TestARevocationReachesAConnectionInMidMove(t *testing.T) {
	t.Parallel()
	path := storePath(t)
	old, saved := serve(t, Options{Path: path}), map[string]presence.SavedLease{}
	want := map[string]reason.Reason{
		"kept": reason.None, "removed": reason.Removed, "disabled": reason.Disabled, "rotated": reason.SecretChanged, "kicked": reason.Kicked,
	}
	for name := range want {
		old.add(name, nil)
		saved[name] = old.connect(name, home).Save()
	}
	d := serve(t, Options{Path: path})
	check(t, d.Delete(t.Context(), "removed", ""))
	d.edit("disabled", func(u *record.User) { u.Disabled = true })
	d.edit("rotated", func(u *record.User) { u.Secret = secretOf("another") })
	_, err := d.Kick(t.Context(), "kicked")
	check(t, err)
	for name, s := range saved {
		c := new(conn)
		if why := d.Resume(&c.Lease, s, home, c); why != want[name] {
			t.Errorf("%s: got %v, want %v", name, why, want[name])
		}
	}
}
