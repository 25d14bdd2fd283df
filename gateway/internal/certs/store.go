// Package certs reads certificates and keys from files, reloads them when the files change, and
// chooses one by server name.
package certs

import (
	"crypto/tls"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// pollInterval is the time between looks at the files. Unlike inotify, that sees through any chain
// of symbolic links and mounts.
const pollInterval = time.Second

// Source is a second source of the shared certificates, such as ACME.
type Source interface {
	// Certificate returns nil for a name that it has none for. An empty name asks for its default.
	Certificate(*tls.ClientHelloInfo) *tls.Certificate
	Status() []Status
}

// Store holds the certificates of one config after another. Any goroutine may call its methods.
type Store struct {
	log    *slog.Logger
	plan   atomic.Pointer[Plan] // in force
	source atomic.Pointer[Source]

	mu       sync.Mutex  // held through a poll
	timer    *time.Timer // nil unless files are watched
	onChange func()
}

// NewStore returns a store with no certificates.
func NewStore(log *slog.Logger) *Store { return &Store{log: log, onChange: func() {}} }

// OnChange has f called after a certificate has been replaced by its changed files. f must not commit a plan.
func (s *Store) OnChange(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onChange = f
}

// SetSource adds a source to the shared certificates, or removes it with nil.
func (s *Store) SetSource(source Source) { s.source.Store(&source) }

func (s *Store) currentSource() Source {
	if source := s.source.Load(); source != nil {
		return *source
	}
	return nil
}

// GetCertificate is Set.GetCertificate for the shared certificates that are in force.
func (s *Store) GetCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	plan := s.plan.Load()
	if plan == nil {
		return nil, ErrNoCertificate
	}
	return plan.Shared.GetCertificate(hello)
}

// entry is one pair, with the last good content of its files.
type entry struct {
	Pair
	cert    atomic.Pointer[tls.Certificate]
	failure atomic.Pointer[error] // why the files' present content is not in use

	loaded, seen version // as of the last good read, and of the last poll
}

// Plan is the certificates of one config. Add its sets, check Err, and Commit it or drop it.
type Plan struct {
	Shared *Set // [tls]'s files, and the store's Source

	store   *Store
	entries []*entry
	byPaths map[[2]string]*entry
	sets    []*Set
	errs    []error
	dates   []error
}

// Prepare starts a plan, and reads the shared pairs.
func (s *Store) Prepare(shared []Pair) *Plan {
	p := &Plan{store: s, byPaths: map[[2]string]*entry{}}
	p.Shared = p.Add(shared)
	p.Shared.store = s
	return p
}

// Add reads some pairs, and returns the set of those alone.
func (p *Plan) Add(pairs []Pair) *Set {
	set := &Set{}
	for _, pair := range pairs {
		e, err := p.read(pair)
		if err != nil {
			p.errs = append(p.errs, err)
			continue
		}
		set.entries = append(set.entries, e)
	}
	set.reindex()
	p.sets = append(p.sets, set)
	return set
}

func (p *Plan) read(pair Pair) (*entry, error) {
	paths := [2]string{pair.Cert.Path, pair.Key.Path}
	if e := p.byPaths[paths]; e != nil {
		return e, nil
	}
	e := &entry{Pair: pair, loaded: pair.version()}
	cert, err := pair.load()
	if err != nil {
		return nil, err
	}
	e.cert.Store(cert)
	p.dates = append(p.dates, pair.checkDates(cert.Leaf, time.Now()))
	p.byPaths[paths], p.entries = e, append(p.entries, e)
	return e, nil
}

// Err has a line for each pair that could not be read. Such a plan must not be committed.
func (p *Plan) Err() error { return errors.Join(p.errs...) }

// DatesErr has a line for each certificate that has expired, or is not valid yet.
func (p *Plan) DatesErr() error { return errors.Join(p.dates...) }

// Commit puts the plan in force, and watches its files in place of the last plan's.
func (p *Plan) Commit() {
	s := p.store
	s.mu.Lock()
	defer s.mu.Unlock()
	s.plan.Store(p)
	s.stopWatching()
	if len(p.entries) > 0 {
		s.timer = time.AfterFunc(pollInterval, s.poll)
	}
}

// Close stops watching the files.
func (s *Store) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopWatching()
}

func (s *Store) stopWatching() {
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
}

func (s *Store) poll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer == nil {
		return
	}
	s.plan.Load().refresh()
	s.timer.Reset(pollInterval)
}

// refresh reads the files that have changed.
func (p *Plan) refresh() {
	var replaced []*entry
	for _, e := range p.entries {
		changed := e.refresh(p.store.log)
		if changed {
			replaced = append(replaced, e)
		}
	}
	if len(replaced) == 0 {
		return
	}
	for _, set := range p.sets {
		if slices.ContainsFunc(set.entries, func(e *entry) bool { return slices.Contains(replaced, e) }) {
			set.reindex()
		}
	}
	p.store.onChange()
}

// refresh reads changed files once they have stayed the same for a whole poll, since a chain that is
// still being written can look complete. It reports whether the certificate was replaced.
func (e *entry) refresh(log *slog.Logger) bool {
	before := e.seen
	e.seen = e.version()
	if e.seen == e.loaded {
		e.failure.Store(nil)
		return false
	}
	if e.seen != before {
		return false
	}
	cert, err := e.load()
	if err == nil {
		err = e.checkDates(cert.Leaf, time.Now())
	}
	if e.version() != e.seen {
		return false
	}
	if err != nil {
		last := e.failure.Swap(&err)
		if last == nil || (*last).Error() != err.Error() {
			log.Warn("a certificate's files have changed and cannot be used; the old certificate stays in use", "error", err)
		}
		return false
	}
	e.loaded = e.seen
	e.cert.Store(cert)
	e.failure.Store(nil)
	log.Info("certificate reloaded", "file", e.Cert.Path, "expires", formatTime(cert.Leaf.NotAfter))
	return true
}
