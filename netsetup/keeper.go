package netsetup

import (
	"crypto/rand"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	settleTime = 100 * time.Millisecond // lets a firewall finish its reload
	repairGap  = time.Second            // bounds the cost of a fight with another program
	retryGap   = 5 * time.Second
)

// A Keeper installs plans for as long as they are held, and puts back whatever
// something else deletes. While it holds nothing it does nothing, and needs no
// capability. Its methods may be called from any goroutine.
type Keeper struct {
	log  *slog.Logger
	name string // tells our claims from those of others

	mu     sync.Mutex
	held   map[string]*heldEntry // by entry name
	watch  *watcher              // nil until something is held
	closed bool

	repairs atomic.Uint64
}

type heldEntry struct {
	entry
	claim int // descriptor
	count int
}

// NewKeeper returns a Keeper that reports repairs and failures to log.
func NewKeeper(log *slog.Logger) *Keeper {
	return &Keeper{log: log, name: rand.Text(), held: map[string]*heldEntry{}}
}

// Hold installs p. Calling release removes the entries that no other plan, and
// no other process, still needs. If Hold fails, it leaves nothing behind.
func (k *Keeper) Hold(p Plan) (release func(), err error) {
	if len(p.entries) == 0 {
		return func() {}, nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.closed {
		return nil, errors.New("set up routing: the keeper is closed")
	}
	taken, err := k.take(p.entries)
	if err == nil {
		err = k.install()
	}
	if err != nil {
		if unused := k.drop(taken); unused {
			_, _ = k.converge() // this most likely fails as install did, whose error is returned
		}
		return nil, err
	}
	return sync.OnceFunc(func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		if k.closed {
			return
		}
		if unused := k.drop(taken); unused {
			k.removeUnused()
		}
	}), nil
}

// Repairs returns how many times deleted entries have been put back.
func (k *Keeper) Repairs() uint64 { return k.repairs.Load() }

// Close releases every plan, and stops watching.
func (k *Keeper) Close() {
	k.mu.Lock()
	watch := k.watch
	k.watch, k.closed = nil, true
	if len(k.held) > 0 {
		for _, h := range k.held {
			_ = unix.Close(h.claim)
		}
		clear(k.held)
		k.removeUnused()
	}
	k.mu.Unlock()
	if watch != nil {
		watch.stop()
	}
}

// take claims entries, and returns those that it got.
func (k *Keeper) take(entries []entry) ([]entry, error) {
	for i, e := range entries {
		if k.held[e.String()] == nil {
			fd, err := claim(e, k.name)
			if err != nil {
				return entries[:i], err
			}
			k.held[e.String()] = &heldEntry{entry: e, claim: fd}
		}
		k.held[e.String()].count++
	}
	return entries, nil
}

// drop undoes take, and reports whether any entry lost its last user.
func (k *Keeper) drop(entries []entry) bool {
	before := len(k.held)
	for _, e := range entries {
		h := k.held[e.String()]
		if h.count--; h.count == 0 {
			_ = unix.Close(h.claim)
			delete(k.held, e.String())
		}
	}
	return len(k.held) < before
}

func (k *Keeper) converge() (Changes, error) {
	g := goal{want: set{}}
	for _, h := range k.held {
		g.want.add(h.entry)
	}
	return g.apply(k.name)
}

func (k *Keeper) install() (err error) {
	if k.watch == nil { // started before the install, so that no deletion is missed
		if k.watch, err = startWatcher(k.repair); err != nil {
			return err
		}
	}
	changes, err := k.converge()
	if err != nil {
		return err
	}
	for _, cause := range changes.Skipped {
		k.log.Warn("part of the routing is left out", "error", cause)
	}
	if len(changes.Added)+len(changes.Removed) > 0 {
		k.log.Debug("routing installed", "added", changes.Added, "removed", changes.Removed)
	}
	return nil
}

func (k *Keeper) removeUnused() {
	if _, err := k.converge(); err != nil {
		k.log.Warn("routing could not be removed; `mmgate net down` clears it", "error", err)
	}
}

// repair installs again what was deleted, and reports whether everything is in place.
func (k *Keeper) repair() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.held) == 0 {
		return true
	}
	changes, err := k.converge()
	if len(changes.Added) > 0 {
		k.repairs.Add(1)
		k.log.Warn("routing was deleted by another program, and has been put back", "entries", changes.Added)
	}
	if err != nil {
		k.log.Error("routing could not be put back; trying again", "error", err)
	}
	return err == nil
}
