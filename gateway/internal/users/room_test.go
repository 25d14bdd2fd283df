package users

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// smallDisk mounts a file system, and returns it with a function that takes whatever
// is free on it, as a growing log would, and one that undoes that.
func smallDisk(t *testing.T) (dir string, fill, free func()) {
	if os.Getenv("MMGATE_NETNS") == "" {
		t.Skip("mounting needs test/netns.sh")
	}
	dir = t.TempDir()
	const size = 8 << 20
	check(t, unix.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprint("size=", size)))
	t.Cleanup(func() { check(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	ballast, err := os.OpenFile(filepath.Join(dir, "ballast"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	check(t, err)
	t.Cleanup(func() { check(t, ballast.Close()) })
	zeros := make([]byte, size)
	fill = func() {
		_, err := ballast.Write(zeros)
		wantKind(t, err, unix.ENOSPC, "")
	}
	return dir, fill, func() { check(t, ballast.Truncate(0)) }
}

func TestUsageIsKeptOnAFullDiskThroughRestartsAndUpgrades(t *testing.T) {
	t.Parallel()
	dir, fill, free := smallDisk(t)
	opts := Options{Path: filepath.Join(dir, "users.db")}
	d := serve(t, opts)
	d.add("ann", nil)
	var moved int64
	work := func() {
		for range 25 {
			fill()
			d.move("ann", "w", 1000, 0)
			moved += 1000
			check(t, d.Flush())
		}
		d.move("ann", "w", 1, 0) // left for the stop to write
		moved++
		fill()
	}
	for range 3 {
		work()
		d.close()
		fill()
		d = serve(t, opts)

		work()
		check(t, d.FlushForHandover())
		old := d
		d = serve(t, opts)
		eventually(t, "the old process knows its successor", old.replica.Succeeded)
		old.move("ann", "w", 7, 0)
		moved += 7
		old.close()
		eventually(t, "the successor has all the usage", func() bool { return d.view("ann").Used == moved })
	}

	work()
	_, err := d.Create(t.Context(), user("bob"), "")
	wantKind(t, err, store.ErrFull, "free some space")
	if !errors.Is(d.StoreHealth(), store.ErrFull) || d.ByName("bob") != nil {
		t.Errorf("on a full disk the store's health is %v, and the users are %q", d.StoreHealth(), d.names())
	}
	free()
	d.add("bob", nil)
	if info, err := os.Stat(opts.Path + ".reserve"); err != nil || info.Size() != 1<<20 || d.StoreHealth() != nil {
		t.Errorf("with room again the reserve is %v, %v, and the store's health %v", info, err, d.StoreHealth())
	}
}

func TestWithNoReserveLeftLimitsHoldAndNothingIsLostWhileServing(t *testing.T) {
	t.Parallel()
	dir, fill, free := smallDisk(t)
	file := writeFile(t, filepath.Join(t.TempDir(), "config.py"), "listed.")
	opts := Options{Path: filepath.Join(dir, "users.db"), Sources: listFiles(file)}
	serve(t, opts).close()
	check(t, os.Remove(opts.Path+".reserve"))
	check(t, os.Mkdir(opts.Path+".reserve", 0o700)) // so that none can be made
	d := serve(t, opts)
	d.add("ann", func(u *record.User) { u.Quota = record.LimitOf(5000) })
	listed := d.connect("listed", home)

	fill()
	// Each worker takes a row of its own, so the store has to grow.
	for i := range 2000 {
		d.move("ann", fmt.Sprint("worker ", i), 1, 0)
	}
	wantKind(t, d.FlushForHandover(), store.ErrFull, "free some space")
	_, err := d.Create(t.Context(), user("bob"), "")
	wantKind(t, err, ErrStore, opts.Path)
	c := d.connect("ann", home)
	if moved := c.drain(); moved != 3000 {
		t.Errorf("the rest of the quota moved %d bytes", moved)
	}
	c.Release()
	writeFile(t, file, "other.")
	wantCut(t, listed, reason.Removed)

	free()
	eventually(t, "the store works again by itself", func() bool { return d.StoreHealth() == nil })
	d.close()
	check(t, os.Remove(file))
	if d = serve(t, opts); d.names() != "ann other" || d.view("ann").Used != 5000 {
		t.Errorf("restarted with %q, and %d bytes used", d.names(), d.view("ann").Used)
	}
}
