package files

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"mmgate/gateway/internal/users/files/wholefile"
	"mmgate/gateway/internal/users/record"
)

// Files are watched with stat, not inotify: it follows any chain of symlinks and
// renames, works on network and container mounts, and cannot lose an event.
const (
	statEvery = 200 * time.Millisecond

	// A changed file is read once it has settled. If it goes on changing for this long,
	// it is read between two of its rewrites.
	busyAfter = 300 * time.Millisecond

	// A file at fault is tried again this often, since the cause may lie outside it.
	retryEvery = 10 * time.Second
)

// Target is where a Watcher's users are served.
type Target interface {
	// LastGood returns the users that a file gave when it was last read without fault.
	LastGood(path string) []record.User

	// Apply puts a reading in force. It returns the number of all users, and whether any changed.
	Apply(*Reading) (users int, changed bool)
}

// Watcher reads the sources again when they change, and hands them to its Target.
type Watcher struct {
	target Target
	log    *slog.Logger
	quiet  bool

	mu      sync.Mutex // held while the Target applies a reading
	sources *Sources
	stamps  []wholefile.Stamp // of the files before they were last read
	sizes   []int64           // of what was then read
	warned  []string

	stale   atomic.Bool // read them again, changed or not
	errs    atomic.Pointer[map[string]error]
	workers atomic.Pointer[[]worker]
}

// NewWatcher returns a Watcher, which needs a first Apply before any other use. If quiet, it logs no warnings.
func NewWatcher(target Target, log *slog.Logger, quiet bool) *Watcher {
	w := &Watcher{target: target, log: log, quiet: quiet}
	w.errs.Store(new(map[string]error))
	return w
}

// Invalidate makes Run read the sources again, whether or not they have changed.
func (w *Watcher) Invalidate() { w.stale.Store(true) }

// Apply puts a reading in force, and watches its sources from now on.
func (w *Watcher) Apply(r *Reading) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.apply(r)
}

func (w *Watcher) apply(r *Reading) (users int, changed bool) {
	for _, warning := range r.warnings {
		if !w.quiet && !slices.Contains(w.warned, warning) {
			w.log.Warn(warning)
		}
	}
	w.sources, w.stamps, w.sizes, w.warned = r.sources, r.stamps, r.sizes, r.warnings
	w.reportErrors(r.Errors)
	w.noteWorkers(r)
	return w.target.Apply(r)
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

func (a *activity) busy(now time.Time) bool {
	return !a.settled(now) && a.last.After(a.first) && now.Sub(a.first) >= busyAfter
}

// Run watches the files until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	ticker := time.NewTicker(statEvery)
	defer ticker.Stop()
	var watched *Sources
	var files []activity
	lastRead := time.Now()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		w.mu.Lock()
		sources, stamps, sizes := w.sources, w.stamps, w.sizes
		w.mu.Unlock()
		if sources != watched {
			watched, files = sources, make([]activity, len(stamps))
			for i := range files {
				files[i].stamp = stamps[i]
			}
		}

		now, due := time.Now(), w.stale.Load() || time.Since(lastRead) >= retryEvery && len(w.Errors()) > 0
		for i, stamp := range stampAll(sources.Files) {
			f := &files[i]
			f.note(stamp, now)
			due = due || stamp != stamps[i] && (f.settled(now) || f.busy(now))
		}
		if due {
			w.reread(ctx, sources, files, sizes)
			lastRead = time.Now()
		}
	}
}

// reread reads the sources and puts them in force, unless a file is half written.
func (w *Watcher) reread(ctx context.Context, sources *Sources, files []activity, sizes []int64) {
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
	r := parse(ctx, sources, all, w.target.LastGood)

	w.mu.Lock()
	defer w.mu.Unlock()
	if ctx.Err() != nil || w.sources != sources {
		w.stale.Store(true)
		return
	}
	users, changed := w.apply(r)
	if changed {
		w.log.Info("the user files changed", "users", users)
	}
}

// Errors returns an error for each file whose last good users are being served in its place.
func (w *Watcher) Errors() (errs []error) {
	byPath := *w.errs.Load()
	for _, path := range slices.Sorted(maps.Keys(byPath)) {
		errs = append(errs, byPath[path])
	}
	return errs
}

func (w *Watcher) reportErrors(errs map[string]error) {
	was := *w.errs.Swap(&errs)
	for path, err := range errs {
		if old := was[path]; old == nil || old.Error() != err.Error() {
			w.log.Error("cannot read a user file; its last good users stay", "error", err)
		}
	}
	for path := range was {
		if errs[path] == nil {
			w.log.Info("the user file is no longer at fault", "file", path)
		}
	}
}
