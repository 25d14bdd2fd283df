package resolver

import (
	"hash/maphash"
	"iter"
	"sync"
	"sync/atomic"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/resolver/internal/kernel"
)

// secretSet is the changing set of secrets, each with its domain or none.
type secretSet struct {
	current atomic.Pointer[tables]

	changing sync.Mutex // one change at a time; its holder may read index and ids without mu
	removals int        // in all
	domains  []string   // by tableID
	freeIDs  []tableID  // of domains whose last user has gone

	mu    sync.RWMutex // held only for moments, as loops take it, and to replace current
	index index
	ids   map[string]tableID // by domain; "" has noDomain
}

func newSecretSet() *secretSet {
	s := &secretSet{index: newIndex(0), domains: []string{""}, ids: map[string]tableID{"": noDomain}}
	s.current.Store(newTables())
	return s
}

func (s *secretSet) has(secret mtproto.Secret) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.index.find(secret, s.current.Load().at) >= 0
}

// forName returns the table of the users whose domain is name. For any other name it returns some
// domain's table as a decoy, so that a stranger's wait does not show whether a name is in use.
func (s *secretSet) forName(name string) (t table, inUse bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	ts := s.current.Load()
	if id := s.ids[name]; id != noDomain {
		return ts.get(id), true
	}
	return ts.get(1 + tableID(maphash.String(hashSeed, name)%uint64(max(1, ts.ids-1)))), false
}

func (s *secretSet) load(all iter.Seq2[mtproto.Secret, string]) {
	ids, domains, lists, count := map[string]tableID{"": noDomain}, []string{""}, [][]mtproto.Secret{nil}, 0
	for secret, domain := range all {
		id, ok := ids[domain]
		if !ok {
			id = tableID(len(lists))
			ids[domain], domains, lists = id, append(domains, domain), append(lists, nil)
		}
		lists[id] = append(lists[id], secret)
		count++
	}
	next, x := buildTables(lists, count)

	s.changing.Lock()
	defer s.changing.Unlock()
	old, before := s.current.Load(), s.removals
	next.removed = old.removed
	for secret := range old.all {
		if s.removals-before == maxRemoved {
			break
		}
		if x.find(secret, next.at) < 0 {
			s.noteRemoved(next, secret)
		}
	}
	s.domains, s.freeIDs = domains, nil
	s.mu.Lock()
	defer s.mu.Unlock()
	s.index, s.ids = x, ids
	s.current.Store(next)
}

// buildTables makes a table of each list, leaving out repeated secrets. It overwrites the lists.
func buildTables(lists [][]mtproto.Secret, count int) (*tables, index) {
	ts, x := newTables(), newIndex(count)
	listed := func(l location) mtproto.Secret { return lists[l.table][l.position] }
	for id := range tableID(len(lists)) {
		list, kept := lists[id], uint32(0)
		for _, secret := range list {
			if x.find(secret, listed) < 0 {
				list[kept] = secret
				x.insert(slot{hashOf(secret), location{id, kept}})
				kept++
			}
		}
		ts.put(id, newTable(list[:kept], id.layout()))
	}
	return ts, x
}

func (s *secretSet) set(secret mtproto.Secret, domain string) {
	s.changing.Lock()
	defer s.changing.Unlock()
	if s.index.full() {
		grown := s.index.grown()
		s.mu.Lock()
		s.index = grown
		s.mu.Unlock()
	}
	next := s.current.Load()
	at := s.index.find(secret, next.at)
	if at >= 0 && s.domains[s.index.slots[at].table] == domain {
		return
	}
	id := s.idFor(domain)
	t := next.get(id)
	to := location{id, uint32(t.len)}
	next = next.with(id, t.with(t.len, secret, id.layout()))
	unindex := func() {}
	if at >= 0 {
		next, unindex = s.without(next, at)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	unindex()
	s.ids[domain] = id
	s.index.insert(slot{hashOf(secret), to})
	s.current.Store(next)
}

// idFor returns a domain's id, or else takes a new one for it.
func (s *secretSet) idFor(domain string) tableID {
	if id, ok := s.ids[domain]; ok {
		return id
	}
	if n := len(s.freeIDs); n > 0 {
		id := s.freeIDs[n-1]
		s.freeIDs, s.domains[id] = s.freeIDs[:n-1], domain
		return id
	}
	s.domains = append(s.domains, domain)
	return tableID(len(s.domains) - 1)
}

func (s *secretSet) remove(secret mtproto.Secret) {
	s.changing.Lock()
	defer s.changing.Unlock()
	old := s.current.Load()
	at := s.index.find(secret, old.at)
	if at < 0 {
		return
	}
	next, unindex := s.without(old, at)
	s.noteRemoved(next, secret)

	s.mu.Lock()
	defer s.mu.Unlock()
	unindex()
	s.current.Store(next)
}

// without returns ts without the secret of an index slot, and the change to make under mu as that
// is published. The table's last secret fills the hole, so that the table stays dense.
func (s *secretSet) without(ts *tables, at int) (next *tables, unindex func()) {
	hole := s.index.slots[at].location
	id, t := hole.table, ts.get(hole.table)
	last := t.at(t.len - 1)
	lastAt := s.index.find(last, ts.at)
	return ts.with(id, t.with(int(hole.position), last, id.layout()).withoutLast()), func() {
		s.index.slots[lastAt].location = hole
		s.index.delete(at)
		if t.len == 1 && id != noDomain {
			delete(s.ids, s.domains[id])
			s.freeIDs = append(s.freeIDs, id)
		}
	}
}

// noteRemoved adds secret to the removed ones of a version that is not yet published.
func (s *secretSet) noteRemoved(next *tables, secret mtproto.Secret) {
	next.removed = next.removed.with(s.removals%maxRemoved, secret, kernel.Fast)
	s.removals++
}
