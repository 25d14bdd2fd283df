package users

import (
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

func TestConnectionLimit(t *testing.T) {
	t.Parallel()
	d := serve(t, Options{})
	d.add("ann", func(u *record.User) { u.MaxConns = record.LimitOf(2) })
	first, second := d.connect("ann", home), d.connect("ann", home)
	d.refused("ann", home, reason.UserConns)
	first.Release()
	first.Release()
	third := d.connect("ann", work)
	d.refused("ann", home, reason.UserConns)

	d.edit("ann", func(u *record.User) { u.MaxConns = record.LimitOf(1) })
	if second.why() != reason.None || third.why() != reason.UserConns {
		t.Errorf("a lowered limit cut the older with %v and the newer with %v", second.why(), third.why())
	}
}

func TestAddressLimit(t *testing.T) {
	t.Parallel()
	d := serve(t, Options{})
	d.add("ann", nil)
	early := d.connect("ann", home)
	d.edit("ann", func(u *record.User) { u.MaxAddrs = record.LimitOf(2) })
	d.connect("ann", work)
	mapped := d.connect("ann", netip.AddrFrom16(home.As16()))
	d.refused("ann", cafe, reason.UserAddresses)
	if v := d.view("ann"); v.Conns != 3 || !slices.Equal(v.Addrs, []netip.Addr{home, work}) {
		t.Errorf("%d connections from %v", v.Conns, v.Addrs)
	}
	early.Release()
	d.refused("ann", cafe, reason.UserAddresses)
	mapped.Release()
	d.connect("ann", cafe)
}

func TestZeroLimitsBlock(t *testing.T) {
	t.Parallel()
	d := serve(t, Options{})
	d.add("conns", func(u *record.User) { u.MaxConns = record.LimitOf(0) })
	d.add("quota", func(u *record.User) { u.Quota = record.LimitOf(0) })
	d.refused("conns", home, reason.UserConns)
	d.refused("quota", home, reason.Quota)
}

func TestChangesCutLiveConnections(t *testing.T) {
	t.Parallel()
	d := serve(t, Options{})
	for want, edit := range map[reason.Reason]func(*record.User){
		reason.Disabled:      func(u *record.User) { u.Disabled = true },
		reason.Expired:       func(u *record.User) { u.Expires = 1 },
		reason.SecretChanged: func(u *record.User) { u.Secret = secretOf("new") },
		reason.Quota:         func(u *record.User) { u.Quota = record.LimitOf(10) },
		reason.None:          func(u *record.User) { u.RateUp = 1000 },
		reason.Removed:       nil,
	} {
		name := want.String()
		d.add(name, nil)
		account, c := d.ByName(name), d.connect(name, home)
		c.Spend(true, 10)
		if edit != nil {
			d.edit(name, edit)
		} else {
			check(t, d.Delete(t.Context(), name, ""))
		}
		// A handshake that was resolved just before the change is refused for the same reason.
		late := new(conn)
		if why := account.Admit(&late.Lease, work, secretOf(name), late); c.why() != want || why != want {
			t.Errorf("cut for %v and refused for %v, want %v", c.why(), why, want)
		}
		if gone := want == reason.Removed || want == reason.SecretChanged; (d.BySecret(secretOf(name)) == nil) != gone {
			t.Errorf("%v: the old secret should be gone: %v", want, gone)
		}
	}
}

func TestExpiryCutsAnIdleConnection(t *testing.T) {
	t.Parallel()
	wall := clockAt(t, "2030-05-01 10:00:00")
	d := serve(t, Options{now: wall.now})
	d.add("ann", func(u *record.User) { u.Expires = wall.now().Add(time.Hour).Unix() })
	c := d.connect("ann", home)
	check(t, d.Flush())
	wall.set(t, "2030-05-01 11:00:00")
	wantCut(t, c, reason.Expired)

	wall.set(t, "2030-05-03 00:00:00")
	for _, want := range []string{"2030-05-04", "2030-05-05"} { // from now, then from the expiry
		v, err := d.Patch(t.Context(), "ann", Patch{Extend: 24 * time.Hour})
		check(t, err)
		if got := time.Unix(v.Expires, 0).UTC().Format(time.DateOnly); got != want {
			t.Errorf("renewed until %s, want %s", got, want)
		}
	}
	d.connect("ann", home)
}

// drainAll drains the connections at once, and returns the bytes that they moved.
func drainAll(conns []*conn) int64 {
	var total atomic.Int64
	var wg sync.WaitGroup
	for _, c := range conns {
		wg.Go(func() {
			total.Add(c.drain())
			c.Release()
		})
	}
	wg.Wait()
	return total.Load()
}

func TestQuotaIsExactOverManyConnections(t *testing.T) {
	t.Parallel()
	const quota = 300_000_001
	d := serve(t, Options{})
	d.add("ann", func(u *record.User) { u.Quota = record.LimitOf(quota) })
	var conns []*conn
	for range 64 {
		conns = append(conns, d.connect("ann", home))
	}
	if moved := drainAll(conns); moved != quota {
		t.Errorf("moved %d bytes of %d", moved, quota)
	}
	d.refused("ann", home, reason.Quota)

	v, err := d.Patch(t.Context(), "ann", Patch{ResetQuota: true})
	check(t, err)
	if v.Used != 0 || v.Total.Bytes() != quota || v.Since.IsZero() {
		t.Errorf("after a reset: used %d, total %d, since %v", v.Used, v.Total.Bytes(), v.Since)
	}
	if moved := d.connect("ann", home).drain(); moved != quota {
		t.Errorf("moved %d bytes of a second %d", moved, quota)
	}
}

func TestHeldBytesAreBilledOnlyOnceTheyHaveLeft(t *testing.T) {
	t.Parallel()
	d := serve(t, Options{})
	d.add("ann", func(u *record.User) { u.Quota = record.LimitOf(1000) })
	stalled, other := d.connect("ann", home), d.connect("ann", home)
	n, _ := stalled.Allow(false, 700)
	stalled.Hold(false, n)
	stalled.Bill(false, 200)
	if n, _ := other.Allow(false, 1000); n != 300 || d.view("ann").Used != 200 {
		t.Errorf("beside held bytes: allowed %d, billed %d", n, d.view("ann").Used)
	}
	stalled.Release()
	if moved := other.drain(); moved != 800 || d.view("ann").Used != 1000 {
		t.Errorf("after a release: moved %d, billed %d", moved, d.view("ann").Used)
	}
}

func TestQuotaStartsAfreshByItself(t *testing.T) {
	t.Parallel()
	wall, path := clockAt(t, "2030-01-30 23:59:00"), storePath(t)
	d := serve(t, Options{Path: path, now: wall.now})
	for _, period := range []record.Period{record.Never, record.Daily, record.Monthly} {
		d.add(period.String(), func(u *record.User) { u.Quota, u.Period = record.LimitOf(1000), period })
		d.move(period.String(), "", 400, 600)
	}
	for _, step := range []struct {
		at   string
		used [3]int64
	}{
		{"2030-01-30 23:59:59", [3]int64{1000, 1000, 1000}},
		{"2030-01-31 00:00:00", [3]int64{1000, 0, 1000}},
		{"2030-02-01 00:00:00", [3]int64{1000, 0, 0}},
	} {
		wall.set(t, step.at)
		for range 2 { // as it runs, and after a restart
			if got := [3]int64{d.view("never").Used, d.view("daily").Used, d.view("monthly").Used}; got != step.used {
				t.Errorf("at %s: used %v, want %v", step.at, got, step.used)
			}
			d.close()
			d = serve(t, Options{Path: path, now: wall.now})
		}
	}
	c := d.connect("daily", home)
	c.Spend(true, 900)
	wall.set(t, "2030-02-02 00:00:00")
	check(t, d.Flush())
	if moved := c.drain(); moved != 1000 || d.view("daily").Total.Bytes() != 2900 {
		t.Errorf("a connection moved %d bytes after midnight; the total is %v", moved, d.view("daily").Total)
	}
}

func TestRateHoldsBackOneDirectionUntilItIsLifted(t *testing.T) {
	t.Parallel()
	d := serve(t, Options{})
	d.add("ann", func(u *record.User) { u.RateDown = 1000 })
	c, other := d.connect("ann", home), d.connect("ann", work)
	c.Spend(false, 3_600_000) // an hour's worth, which was not asked for
	if n, wait := other.Allow(false, 100); n != 0 || wait <= 0 {
		t.Errorf("down: allowed %d bytes, wait %v", n, wait)
	}
	if n, _ := other.Allow(true, 5000); n != 5000 {
		t.Errorf("up: allowed %d bytes", n)
	}
	d.edit("ann", func(u *record.User) { u.RateDown = 1 << 30 })
	if n, _ := other.Allow(false, 100); n != 100 {
		t.Errorf("after raising the rate: allowed %d bytes", n)
	}
}

func TestUsageByDayUserAndWorker(t *testing.T) {
	t.Parallel()
	wall := clockAt(t, "2030-01-01 12:00:00")
	d := serve(t, Options{now: wall.now})
	d.add("ann", nil)
	d.add("bob", nil)
	d.move("ann", "w1", 1, 10)
	d.move("bob", "w2", 2, 200)
	check(t, d.Flush())
	first := store.DayOf(wall.now())
	wall.set(t, "2030-01-02 12:00:00")
	d.move("ann", "w2", 3, 3000)
	check(t, d.Delete(t.Context(), "bob", ""))

	traffic := func(up, down, connects int64) store.Traffic {
		return store.Traffic{Up: up, Down: down, Connects: connects}
	}
	for _, c := range []struct {
		query store.Query
		want  []store.Usage
	}{
		{store.Query{}, []store.Usage{{Traffic: traffic(6, 3210, 3)}}},
		{store.Query{ByUser: true, To: first, Limit: 1}, []store.Usage{{Name: "bob", Traffic: traffic(2, 200, 1)}}},
		{store.Query{ByWorker: true}, []store.Usage{{Worker: "w2", Traffic: traffic(5, 3200, 2)}, {Worker: "w1", Traffic: traffic(1, 10, 1)}}},
		{store.Query{ByDay: true, Name: "ann"}, []store.Usage{{Day: first, Traffic: traffic(1, 10, 1)}, {Day: first + 1, Traffic: traffic(3, 3000, 1)}}},
		{store.Query{From: first + 2}, nil},
	} {
		got, err := d.Usage(t.Context(), c.query)
		check(t, err)
		all, err := d.Usage(t.Context(), store.Query{ByDay: true, ByUser: true, ByWorker: true})
		check(t, err)
		report := store.Report{Query: c.query}
		for _, row := range all {
			report.Add(row)
		}
		if !slices.Equal(got, c.want) || !slices.Equal(report.Rows(), c.want) {
			t.Errorf("%+v: the store gives %v and a report %v, want %v", c.query, got, report.Rows(), c.want)
		}
	}
}

func TestMeteringDoesNotAllocate(t *testing.T) {
	d := open(t, Options{Offline: true})
	d.add("free", nil)
	d.add("limited", func(u *record.User) { u.Quota, u.RateUp = record.LimitOf(1<<50), 1<<40 })
	for _, name := range []string{"free", "limited"} {
		d.connect(name, home).BillTo("w")
		c, secret := new(conn), secretOf(name)
		if n := testing.AllocsPerRun(100, func() {
			d.BySecret(secret).Admit(&c.Lease, home, secret, c)
			c.BillTo("w")
			n, _ := c.Allow(true, 1000)
			c.Spend(true, n)
			c.Release()
		}); n != 0 {
			t.Errorf("a connection of %s allocates %v times", name, n)
		}
	}
}

func TestBusiestComeFirst(t *testing.T) {
	t.Parallel()
	d := open(t, Options{Offline: true})
	for name, bytes := range map[string]int{"ann": 1, "bob": 1 << 30, "cat": 1 << 15} {
		d.add(name, nil)
		d.connect(name, home).Spend(false, bytes)
	}
	if top := d.Busiest(2); len(top) != 2 || top[0].Name != "bob" || top[1].Name != "cat" || d.Online() != 3 {
		t.Errorf("%d online; the busiest are %+v", d.Online(), top)
	}
}
