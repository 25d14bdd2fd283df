package wholefile

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

func TestOnlyWholeVersionsAreRead(t *testing.T) {
	t.Parallel()
	half := strings.Repeat("x", 5000)
	inHalves := func(path string) error {
		f, err := os.Create(path)
		if err != nil {
			return err
		}
		_, first := f.WriteString(half)
		time.Sleep(10 * time.Millisecond)
		_, second := f.WriteString(half)
		return errors.Join(first, second, f.Close())
	}
	for name, rewrite := range map[string]func(path string) error{
		"in place":         inHalves,
		"renamed":          func(path string) error { return errors.Join(inHalves(path+".new"), os.Rename(path+".new", path)) },
		"removed and made": func(path string) error { return errors.Join(os.Remove(path), inHalves(path)) },
		"opened twice": func(path string) error {
			first := os.WriteFile(path, []byte(half), 0o600)
			time.Sleep(2 * pause)
			f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
			if err != nil {
				return err
			}
			_, second := f.WriteString(half)
			return errors.Join(first, second, f.Close())
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := filepath.Join(t.TempDir(), "config.py")
			if err := inHalves(path); err != nil {
				t.Fatal(err)
			}
			done, stalled := make(chan struct{}), make(chan struct{})
			var writer sync.WaitGroup
			defer writer.Wait()
			defer close(done)
			writer.Go(func() {
				for {
					start := time.Now()
					if err := rewrite(path); err != nil {
						t.Error(err)
					}
					if time.Since(start) >= Settle {
						close(stalled)
						return
					}
					select {
					case <-done:
						return
					case <-time.After(10 * time.Millisecond):
					}
				}
			})
			for whole := 0; whole < 5; {
				content, err := Read(t.Context(), path, int64(2*len(half)), os.ReadFile)
				if errors.Is(err, ErrUnfinished) {
					continue
				}
				if string(content) != half+half {
					select {
					case <-stalled: // a file that is left alone for so long counts as whole
						return
					case <-time.After(5 * time.Second):
						t.Fatalf("read %d bytes: %v", len(content), err)
					}
				}
				whole++
			}
		})
	}
}
