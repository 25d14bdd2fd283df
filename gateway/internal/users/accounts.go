package users

import (
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/compact"
	"mmgate/gateway/internal/users/presence"
	"mmgate/gateway/internal/users/store"
)

// accounts finds every account by name, and the billed one by secret. An account is either active, as a
// struct of its own, or packed into a fifth of that memory. Finding a packed one makes it active,
// on any goroutine and without the store. Only a holder of db.mu packs one.
//
// So an account may be kept while db.mu is held, or if it was borrowed, for idleMinutes.
type accounts struct {
	tracker *presence.Tracker
	minute  atomic.Int64 // counts from 1

	mu       sync.RWMutex
	byName   map[string]*account
	bySecret map[mtproto.Secret]*account
	deleted  int // from byName since it was made
	packed   *compact.Table
}

func newAccounts(tracker *presence.Tracker) *accounts {
	s := &accounts{tracker: tracker, byName: map[string]*account{}, bySecret: map[mtproto.Secret]*account{}, packed: compact.New()}
	s.minute.Store(1)
	return s
}

// named returns the name's account, or nil. The caller holds db.mu.
func (s *accounts) named(name string) *account {
	return s.find(false, func() *account { return s.byName[name] }, func() (compact.Record, bool) { return s.packed.ByName(name) })
}

// withSecret returns the account that is billed for the secret, or nil. The caller holds db.mu.
func (s *accounts) withSecret(secret mtproto.Secret) *account {
	return s.find(false, func() *account { return s.bySecret[secret] }, func() (compact.Record, bool) { return s.packed.BySecret(secret) })
}

// borrowNamed is named for any goroutine.
func (s *accounts) borrowNamed(name string) *account {
	return s.find(true, func() *account { return s.byName[name] }, func() (compact.Record, bool) { return s.packed.ByName(name) })
}

// borrowWithSecret is withSecret for any goroutine.
func (s *accounts) borrowWithSecret(secret mtproto.Secret) *account {
	return s.find(true, func() *account { return s.bySecret[secret] }, func() (compact.Record, bool) { return s.packed.BySecret(secret) })
}

func (s *accounts) find(borrow bool, active func() *account, packed func() (compact.Record, bool)) *account {
	s.mu.RLock()
	a := active()
	s.noteBorrowed(a, borrow)
	s.mu.RUnlock()
	if a != nil {
		return a
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if r, ok := packed(); ok {
		a = s.unpack(&r)
		s.packed.Remove(r)
		s.byName[a.Name()], s.bySecret[r.Secret()] = a, a
	}
	a = active()
	s.noteBorrowed(a, borrow)
	return a
}

// noteBorrowed needs mu, so that pack cannot come between it and the lookup.
func (s *accounts) noteBorrowed(a *account, borrow bool) {
	if a != nil && borrow {
		a.borrowed.Store(s.minute.Load())
	}
}

func (s *accounts) unpack(r *compact.Record) *account {
	e := r.Entry()
	a := &account{layers: e.Layers}
	s.tracker.InitWith(&a.Account, e.Name, a.merged(), e.Totals)
	return a
}

// peek returns the name's account for reading, or nil. A packed one stays packed, and the result is a copy.
func (s *accounts) peek(name string) *account {
	a, r, ok := s.look(name)
	if ok {
		return s.unpack(&r)
	}
	return a
}

// look returns the name's active account, or its packed record and true.
func (s *accounts) look(name string) (*account, compact.Record, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if a := s.byName[name]; a != nil {
		return a, compact.Record{}, false
	}
	r, ok := s.packed.ByName(name)
	return nil, r, ok
}

// snapshot returns all accounts as of one moment.
func (s *accounts) snapshot() (active []*account, packed iter.Seq[compact.Record]) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.AppendSeq(make([]*account, 0, len(s.byName)), maps.Values(s.byName)), s.packed.All()
}

// peekAll yields for reading, in no order, every active account and a copy of each packed one that wanted picks.
func (s *accounts) peekAll(wanted func(compact.Record) bool) iter.Seq[*account] {
	return func(yield func(*account) bool) {
		active, packed := s.snapshot()
		for _, a := range active {
			if !yield(a) {
				return
			}
		}
		for r := range packed {
			if wanted(r) && !yield(s.unpack(&r)) {
				return
			}
		}
	}
}

// scan is peekAll for a reader that keeps no account, since one copy serves for all the packed ones.
func (s *accounts) scan(yield func(*account) bool) {
	active, packed := s.snapshot()
	for _, a := range active {
		if !yield(a) {
			return
		}
	}
	var e compact.Entry
	var copied account
	for r := range packed {
		r.Decode(&e)
		copied.layers = e.Layers
		s.tracker.InitWith(&copied.Account, e.Name, copied.merged(), e.Totals)
		if !yield(&copied) {
			return
		}
	}
}

// names returns all names, in order. There are about so many.
func (s *accounts) names(about int) []string {
	active, packed := s.snapshot()
	names := make([]string, 0, about)
	for r := range packed {
		names = append(names, r.Name())
	}
	for _, a := range active {
		names = append(names, a.Name())
	}
	slices.Sort(names)
	return names
}

// anySecret returns some user's secret.
func (s *accounts) anySecret() (mtproto.Secret, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for secret := range s.bySecret {
		return secret, true
	}
	for r := range s.packed.All() {
		return r.Secret(), true
	}
	return mtproto.Secret{}, false
}

func (s *accounts) activeCount() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.byName)
}

// The methods below need db.mu.

// add takes in the account of a name that has none.
func (s *accounts) add(a *account) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.byName[a.Name()] = a
}

// bill makes a the account of a secret that no packed one has. With nil the secret has none.
func (s *accounts) bill(secret mtproto.Secret, a *account) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if a == nil {
		delete(s.bySecret, secret)
	} else {
		s.bySecret[secret] = a
	}
}

// drop forgets an account that has no user.
func (s *accounts) drop(a *account) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byName, a.Name())
	s.deleted++
}

// addPacked takes in a user whose name and secret are new, and reports whether it did.
func (s *accounts) addPacked(e *compact.Entry) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byName[e.Name] != nil || s.bySecret[e.Secret] != nil {
		return false
	}
	return s.packed.Add(e)
}

// pack packs the active account of a user who alone has their secret, unless it is in use.
func (s *accounts) pack(a *account) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if minute := a.borrowed.Load(); minute != 0 && s.minute.Load()-minute < idleMinutes || s.byName[a.Name()] != a {
		return false
	}
	u := a.User()
	retired := a.Retire(func(totals []store.Totals) bool {
		return s.packed.Add(&compact.Entry{Name: a.Name(), Secret: u.Secret, Domain: u.Domain, Layers: a.layers, Totals: totals})
	})
	if retired {
		delete(s.byName, a.Name())
		delete(s.bySecret, u.Secret)
		s.deleted++
	}
	return retired
}

// shrink gives back the room of the accounts that have gone, which a map never does by itself.
func (s *accounts) shrink() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.deleted > len(s.byName) {
		s.byName, s.bySecret, s.deleted = maps.Collect(maps.All(s.byName)), maps.Collect(maps.All(s.bySecret)), 0
	}
}

// tidyPacked frees some of the room that unpacking has left, and reports whether to call it again. It needs no db.mu.
func (s *accounts) tidyPacked() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.packed.Tidy()
}
