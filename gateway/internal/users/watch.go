package users

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/wholefile"
)

// Files are watched with stat, not inotify: it follows any chain of symlinks and
// renames, works on network and container mounts, and cannot lose an event.
const (
	statEvery = 200 * time.Millisecond

	// A changed file is read once it has settled. If it goes on changing for this long,
	// it is read between two of its rewrites.
	restlessAfter = 300 * time.Millisecond

	// A file at fault is tried again this often, since the cause may lie outside it. So is an edit that could not be passed on.
	retryEvery = 10 * time.Second
)

// watcher is the state of the sources.
type watcher struct {
	mu      sync.Mutex // taken before Directory.mu
	sources *Sources
	stamps  []wholefile.Stamp // of the files before they were last read
	sizes   []int64           // of what was then read
	warned  []string

	stale atomic.Bool // read them again, changed or not

	// Guarded by Directory.mu.
	good        []string
	goodUnsaved bool
	edits       []record.User // the entries of adopted users that have changed
}

func stampAll(paths []string) []wholefile.Stamp {
	stamps := make([]wholefile.Stamp, len(paths))
	for i, path := range paths {
		stamps[i] = wholefile.StampOf(path)
	}
	return stamps
}

// activity is when a file was seen to change.
type activity struct {
	stamp       wholefile.Stamp
	first, last time.Time // first is of the changes that came less than Settle apart
}

func (a *activity) note(stamp wholefile.Stamp, now time.Time) {
	if stamp == a.stamp {
		return
	}
	if a.settled(now) {
		a.first = now
	}
	a.stamp, a.last = stamp, now
}

func (a *activity) settled(now time.Time) bool { return now.Sub(a.last) >= wholefile.Settle }

func (a *activity) restless(now time.Time) bool {
	return !a.settled(now) && a.last.After(a.first) && now.Sub(a.first) >= restlessAfter
}

func (d *Directory) watch(ctx context.Context) {
	ticker := time.NewTicker(statEvery)
	defer ticker.Stop()
	var watched *Sources
	var files []activity
	lastRead := time.Now()
	var editsFailed time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		w := &d.files
		w.mu.Lock()
		sources, stamps, sizes := w.sources, w.stamps, w.sizes
		w.mu.Unlock()
		if sources != watched {
			watched, files = sources, make([]activity, len(stamps))
			for i := range files {
				files[i].stamp = stamps[i]
			}
		}

		now, due := time.Now(), w.stale.Load() || time.Since(lastRead) >= retryEvery && len(d.FileErrors()) > 0
		for i, stamp := range stampAll(sources.Files) {
			f := &files[i]
			f.note(stamp, now)
			due = due || stamp != stamps[i] && (f.settled(now) || f.restless(now))
		}
		if due {
			d.reread(ctx, sources, files, sizes)
			lastRead = time.Now()
		}
		if time.Since(editsFailed) < retryEvery {
			continue
		}
		if err := d.passOnEdits(ctx); err != nil && ctx.Err() == nil {
			editsFailed = time.Now()
			d.log.Error("edits to adopted users in the user files are not in force yet", "error", err)
		}
	}
}

// reread reads the sources and puts them in force, unless a file is half written.
func (d *Directory) reread(ctx context.Context, sources *Sources, files []activity, sizes []int64) {
	w := &d.files
	w.stale.Store(false)
	all, now := make([]loaded, len(files)), time.Now()
	var loading sync.WaitGroup
	for i, path := range sources.Files {
		loading.Go(func() {
			f := &all[i]
			f.stamp = files[i].stamp
			if files[i].settled(now) {
				f.content, f.err = sources.Load(path)
			}
			if !files[i].settled(now) || wholefile.StampOf(path) != f.stamp {
				f.content, f.err = wholefile.Read(ctx, path, sizes[i], sources.Load)
			}
		})
	}
	loading.Wait()
	if slices.ContainsFunc(all, func(f loaded) bool { return errors.Is(f.err, wholefile.ErrUnfinished) }) {
		w.stale.Store(true)
		return
	}
	r := parse(ctx, sources, all, d.lastGood)

	w.mu.Lock()
	defer w.mu.Unlock()
	if ctx.Err() != nil || w.sources != sources {
		w.stale.Store(true)
		return
	}
	before := d.Revision()
	d.applyReading(r)
	if d.Revision() != before {
		d.log.Info("the user files changed", "users", d.Len())
	}
}
