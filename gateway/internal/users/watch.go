package users

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Files are watched with stat, not inotify: it follows any chain of symlinks and
// renames, works on network and container mounts, and cannot lose an event.
const (
	statEvery = 200 * time.Millisecond

	// A changed file is read once it has kept still this long. Bots rewrite files in
	// place, and the first half of one may well be valid.
	settleFor = 500 * time.Millisecond

	// A file at fault is tried again this often, since the cause may lie outside it.
	retryEvery = 10 * time.Second
)

// watcher is the state of the sources.
type watcher struct {
	mu      sync.Mutex // taken before Directory.mu
	sources *Sources
	stamps  []stamp // of the files when they were last read
	warned  []string

	stale atomic.Bool // read them again, changed or not

	// Guarded by Directory.mu.
	good        []string
	goodUnsaved bool
}

// stamp changes whenever the file that a path leads to does.
type stamp struct {
	device, inode     uint64
	size              int64
	modified, changed unix.Timespec
}

func stampAll(paths []string) []stamp {
	stamps := make([]stamp, len(paths))
	for i, path := range paths {
		var st unix.Stat_t
		if unix.Stat(path, &st) == nil {
			stamps[i] = stamp{st.Dev, st.Ino, st.Size, st.Mtim, st.Ctim}
		}
	}
	return stamps
}

func (d *Directory) watch(ctx context.Context) {
	ticker := time.NewTicker(statEvery)
	defer ticker.Stop()
	var seen []stamp // on the last tick
	stillSince, lastRead := time.Now(), time.Now()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		w := &d.files
		w.mu.Lock()
		sources, stamps := w.sources, w.stamps
		w.mu.Unlock()

		if now := stampAll(sources.Files); !slices.Equal(now, seen) {
			seen, stillSince = now, time.Now()
		}
		retry := time.Since(lastRead) >= retryEvery && len(d.FileErrors()) > 0
		if time.Since(stillSince) >= settleFor && (w.stale.Swap(false) || retry || !slices.Equal(seen, stamps)) {
			d.reread(ctx, sources, seen)
			lastRead = time.Now()
		}
	}
}

// reread reads the sources, whose files have kept still at the stamps.
func (d *Directory) reread(ctx context.Context, sources *Sources, stamps []stamp) {
	r := read(ctx, *sources, d.lastGood)
	w := &d.files
	w.mu.Lock()
	defer w.mu.Unlock()
	if ctx.Err() != nil || w.sources != sources || !slices.Equal(stampAll(sources.Files), stamps) {
		w.stale.Store(true)
		return
	}
	before := d.Revision()
	d.adopt(r)
	if d.Revision() != before {
		d.log.Info("the user files changed", "users", d.Len())
	}
}
