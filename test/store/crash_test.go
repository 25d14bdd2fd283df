package store

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

func TestHandshakesFromBeforeACrashCannotBeReplayed(t *testing.T) {
	t.Parallel()
	b := testbed.New(t).WithTelegram()
	b.Run(testbed.Config{Users: testbed.Secrets("ann")}.String())
	dial := func(o *mt.Opening) error {
		conn, err := o.Open(b.Client.Dial(lab.Addr(b.EdgeIP, testbed.Direct.Port)))
		if err != nil {
			return err
		}
		return conn.Echo(64)
	}
	// A new file takes the first, and the second is appended to it.
	openings := []*mt.Opening{mt.NewOpening(mt.Options{Secret: mt.Secret("ann")}), mt.NewOpening(mt.Options{Secret: mt.Secret("ann")})}
	var size int64
	for _, o := range openings {
		lab.Check(t, dial(o))
		before := size
		lab.Eventually(t, "replay.bin to grow", func() bool {
			if info, err := os.Stat(filepath.Join(b.StateDir, "replay.bin")); err == nil {
				size = info.Size()
			}
			return size > before
		})
	}
	b.Kill()
	b.Start()
	for _, o := range openings {
		if err := dial(o); !errors.Is(err, mt.ErrNotProxy) {
			t.Errorf("a replay after the crash: %v", err)
		}
	}
}
