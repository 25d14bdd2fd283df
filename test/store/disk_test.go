package store

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/testbed"
)

func TestAFullDiskLosesNoUsageAtARestartOrAnUpgrade(t *testing.T) {
	t.Parallel()
	const size = 8 << 20
	b := testbed.New(t).WithTelegram()
	b.Configure(testbed.Config{Users: testbed.Secrets("ann")}.String())
	lab.Check(t, os.Mkdir(b.StateDir, 0o700))
	lab.Check(t, unix.Mount("tmpfs", b.StateDir, "tmpfs", 0, "size=8m,mode=0700"))
	t.Cleanup(func() { lab.Check(t, unix.Unmount(b.StateDir, unix.MNT_DETACH)) })
	ballast, err := os.OpenFile(filepath.Join(b.StateDir, "ballast"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	lab.Check(t, err)
	defer ballast.Close()
	fill := func() {
		if _, err := ballast.Write(make([]byte, size)); !errors.Is(err, unix.ENOSPC) {
			t.Fatalf("filling the disk gave %v", err)
		}
	}
	var moved int64
	visit := func() {
		fill()
		c := b.Connect(testbed.Direct, "ann")
		lab.Check(t, c.Download(100_000))
		moved += testbed.WireBytes(c)
		c.Close()
	}
	wantAll := func() {
		lab.EventuallyEqual(t, "the bytes billed", moved, func() int64 { return b.User("ann").Total })
	}

	b.Start()
	visit()
	b.Stop()
	fill()
	b.Start()
	wantAll()
	visit()
	b.Cmd("upgrade")
	lab.EventuallyEqual(t, "the number of processes", 1, func() int { return len(b.Pids()) })
	wantAll()

	fill()
	wantRefusal(b, []string{"user", "add", "bob"}, "free some space")
	b.WaitMetric(0, "mmgate_store_ok")
	lab.Check(t, ballast.Truncate(0))
	b.WaitMetric(1, "mmgate_store_ok")
	b.Cmd("user", "add", "bob")
}
