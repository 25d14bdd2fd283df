package users

import (
	"testing"
	"time"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users/files"
	"mmgate/gateway/internal/users/record"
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

func TestLimitsCountBothProcesses(t *testing.T) {
	t.Parallel()
	path := storePath(t)
	old := serve(t, Options{Path: path})
	old.add("ann", func(u *record.User) { u.MaxConns, u.MaxAddrs = record.LimitOf(3), record.LimitOf(2) })
	first, second := old.connect("ann", home), old.connect("ann", work)
	first.Spend(true, 100)

	d := serve(t, Options{Path: path})
	counts := func(n int) {
		t.Helper()
		eventually(t, "the count is right", func() bool { return d.view("ann").Conns == n })
	}
	counts(2)
	d.refused("ann", cafe, reason.UserAddresses)
	d.connect("ann", work).Spend(true, 10)
	d.refused("ann", work, reason.UserConns)
	first.Release()
	counts(2)
	d.connect("ann", cafe)

	second.Spend(true, 1)
	old.close() // with a connection open, as if it were killed
	counts(2)
	eventually(t, "both processes' bytes are billed", func() bool { return d.view("ann").Total.Up == 111 })
	eventually(t, "the survivor is alone", func() bool { return !d.siblings.limits.Present() })
}

func TestQuotaHoldsOverThreeProcesses(t *testing.T) {
	t.Parallel()
	const quota, slack = 200_000_000, 128_000
	path := storePath(t)
	dirs := []testDir{serve(t, Options{Path: path})}
	dirs[0].add("ann", func(u *record.User) { u.Quota = record.LimitOf(quota) })
	dirs = append(dirs, serve(t, Options{Path: path}), serve(t, Options{Path: path}))
	var conns []*conn
	for _, d := range dirs {
		eventually(t, "the process knows that it shares", d.siblings.limits.Granting)
		for range 4 {
			conns = append(conns, d.connect("ann", home))
		}
	}
	moved := drainAll(conns)
	if moved < quota || moved > quota+3*slack {
		t.Errorf("moved %d bytes past the quota", moved-quota)
	}
	for _, d := range dirs {
		eventually(t, "every byte is billed once", func() bool { return d.view("ann").Used == moved })
	}
}

func TestARateCoversBothProcesses(t *testing.T) {
	t.Parallel()
	path := storePath(t)
	old := serve(t, Options{Path: path})
	old.add("ann", func(u *record.User) { u.RateDown = 1000 })
	d := serve(t, Options{Path: path})
	c, start := d.connect("ann", home), time.Now()
	old.connect("ann", home).Spend(false, 1500)
	eventually(t, "the other process's bytes arrive", func() bool { return d.view("ann").Total.Down == 1500 })
	if n, _ := c.Allow(false, 100); n > 0 && time.Since(start) < time.Second {
		t.Error("the other process's bytes took no time here")
	}
}

func TestAnIdleProcessGivesItsQuotaBack(t *testing.T) {
	t.Parallel()
	const quota = 50_000_000
	path := storePath(t)
	old := serve(t, Options{Path: path})
	old.add("ann", func(u *record.User) { u.Quota = record.LimitOf(quota) })
	idle := old.connect("ann", home)
	d := serve(t, Options{Path: path})
	eventually(t, "the old process knows that it shares", old.siblings.limits.Granting)
	idle.Spend(true, 1000)
	check(t, old.Flush())

	if moved := d.connect("ann", home).drain(); moved != quota-1000 {
		t.Errorf("moved %d bytes", moved)
	}
	wantCut(t, idle, reason.Quota)
}
