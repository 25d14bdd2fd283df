package users

import (
	"testing"

	"mmgate/gateway/internal/users/record"
)

func (d testDir) wantUsed(name string, want int64) {
	d.t.Helper()
	check(d.t, d.Flush())
	if got := d.view(name).Used; got != want {
		d.t.Fatalf("at %v %s has used %d, want %d", d.now(), name, got, want)
	}
}

func TestQuotasResetOnTheNextTrueBoundaryAfterAJumpAhead(t *testing.T) {
	t.Parallel()
	wall := clockAt(t, "2030-01-10 12:00:00")
	opts := Options{Path: storePath(t), now: wall.now}
	d := serve(t, opts)
	for _, name := range []string{"busy", "idle", "renewed"} {
		d.add(name, func(u *record.User) { u.Quota, u.Period = record.LimitOf(1000), record.Monthly })
	}
	wall.set(t, "2031-01-10 12:00:00")
	_, err := d.Patch(t.Context(), "renewed", Patch{ResetQuota: true})
	check(t, err)
	for _, name := range []string{"busy", "idle", "renewed"} {
		d.move(name, "", 100, 0)
	}
	check(t, d.Flush())

	wall.set(t, "2030-01-10 12:05:00")
	d.move("busy", "", 10, 0)
	d.wantUsed("busy", 110)
	d.close()

	wall.set(t, "2030-02-01 00:00:00")
	d = serve(t, opts)
	for _, name := range []string{"busy", "idle", "renewed"} {
		d.wantUsed(name, 0)
		d.move(name, "", 5, 0)
		d.wantUsed(name, 5)
	}
	wall.set(t, "2030-03-01 00:00:00")
	d.wantUsed("busy", 0)
}

func TestAClockThatIsBehindForAWhileResetsNothing(t *testing.T) {
	t.Parallel()
	wall := clockAt(t, "2030-01-10 12:00:00")
	d := serve(t, Options{now: wall.now})
	d.add("ann", func(u *record.User) { u.Quota, u.Period = record.LimitOf(1000), record.Daily })
	d.move("ann", "", 100, 0)
	check(t, d.Flush())
	wall.set(t, "1970-01-01 00:00:30")
	d.move("ann", "", 10, 0)
	d.wantUsed("ann", 110)
	wall.set(t, "2030-01-10 12:01:00")
	d.wantUsed("ann", 110)
	wall.set(t, "2030-01-11 00:00:00")
	d.wantUsed("ann", 0)
}

func TestAResetHoldsWhateverTheClockSays(t *testing.T) {
	t.Parallel()
	for _, period := range []record.Period{record.Never, record.Monthly} {
		wall := clockAt(t, "2031-01-10 12:00:00")
		d := serve(t, Options{now: wall.now})
		d.add("ann", func(u *record.User) { u.Quota, u.Period = record.LimitOf(1000), period })
		for _, at := range []string{"2031-01-10 12:00:00", "2030-01-10 12:00:00", "2030-01-10 11:00:00"} {
			wall.set(t, at)
			d.move("ann", "", 100, 0)
			check(t, d.Flush())
			_, err := d.Patch(t.Context(), "ann", Patch{ResetQuota: true})
			check(t, err)
			d.move("ann", "", 1, 0)
			d.wantUsed("ann", 1)
		}
	}
}

func TestAResetWhileTheClockIsBehindHoldsOverARestoredRow(t *testing.T) {
	t.Parallel()
	wall := clockAt(t, "2030-01-10 12:00:00")
	d := serve(t, Options{now: wall.now})
	d.add("ann", func(u *record.User) { u.Quota, u.Period = record.LimitOf(1000), record.Monthly })
	d.move("ann", "", 100, 0)
	check(t, d.Flush())
	_, err := d.replica.RenewOrigin() // as a restore does
	check(t, err)
	wall.set(t, "2029-01-10 12:00:00")
	d.move("ann", "", 10, 0)
	check(t, d.Delete(t.Context(), "ann", ""))
	d.add("ann", func(u *record.User) { u.Quota, u.Period = record.LimitOf(1000), record.Monthly })
	d.move("ann", "", 1, 0)
	for _, at := range []string{"2029-01-10 12:00:00", "2028-01-10 12:00:00", "2030-01-10 12:01:00"} {
		wall.set(t, at)
		d.wantUsed("ann", 1)
	}
}

func TestARestoredRowDoesNotCountAgainWhenTheClockCatchesUp(t *testing.T) {
	t.Parallel()
	wall := clockAt(t, "2030-01-10 12:00:00")
	d := serve(t, Options{now: wall.now})
	reset := func() {
		_, err := d.Patch(t.Context(), "ann", Patch{ResetQuota: true})
		check(t, err)
	}
	d.add("ann", func(u *record.User) { u.Quota, u.Period = record.LimitOf(1000), record.Monthly })
	reset()
	d.move("ann", "", 100, 0)
	check(t, d.Flush())
	_, err := d.replica.RenewOrigin()
	check(t, err)
	for _, at := range []string{"2031-01-10 12:00:00", "2029-01-10 12:00:00"} {
		wall.set(t, at)
		reset()
	}
	wall.set(t, "2030-01-10 12:05:00")
	d.wantUsed("ann", 0)
}

func TestWhatACommandDiscardedStaysSoWhenTheClockGoesBack(t *testing.T) {
	t.Parallel()
	wall := clockAt(t, "2030-01-30 12:00:00")
	d := serve(t, Options{now: wall.now})
	d.tracker.SetInFleet(true) // where a reset leaves the other rows as they are
	d.add("ann", func(u *record.User) { u.Quota, u.Period = record.LimitOf(1000), record.Monthly })
	newRow := func() { // as after a restore, or at another edge
		t.Helper()
		check(t, d.Flush())
		_, err := d.replica.RenewOrigin()
		check(t, err)
	}
	d.move("ann", "", 100, 0)
	newRow()
	_, err := d.Patch(t.Context(), "ann", Patch{ResetQuota: true})
	check(t, err)
	newRow()
	wall.set(t, "2030-02-01 12:00:00")
	d.move("ann", "", 10, 0)
	d.wantUsed("ann", 10)

	wall.set(t, "2030-01-01 12:00:00")
	d.wantUsed("ann", 10)
	d.move("ann", "", 1, 0)
	d.wantUsed("ann", 11)
}

func TestARestoredRowStaysDiscardedWhenTheResetIsLeftInTheFuture(t *testing.T) {
	t.Parallel()
	wall := clockAt(t, "2031-01-10 12:00:00.25")
	d := serve(t, Options{now: wall.now})
	d.add("ann", func(u *record.User) { u.Quota, u.Period = record.LimitOf(1000), record.Monthly })
	d.move("ann", "", 100, 0)
	check(t, d.Flush())
	_, err := d.replica.RenewOrigin() // as a restore does
	check(t, err)
	_, err = d.Patch(t.Context(), "ann", Patch{ResetQuota: true})
	check(t, err)

	wall.set(t, "2030-01-10 12:00:00")
	d.wantUsed("ann", 0)
	wall.set(t, "2030-02-10 12:00:00")
	d.move("ann", "", 10, 0) // the new period takes the reset's place in this host's row
	d.wantUsed("ann", 10)
	wall.set(t, "2029-02-10 12:00:00")
	if used := d.view("ann").Used; used > 10 {
		t.Fatalf("ann has used %d bytes, of 10 since the reset", used)
	}
}
