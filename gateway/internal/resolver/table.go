package resolver

import (
	"slices"
	"sync"
	"sync/atomic"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/resolver/internal/kernel"
)

// table is a list of secrets in the kernels' layout. Once published it never changes: a new version
// shares every chunk but the one that differs, so a change copies 20 KB and a pointer for each chunk.
type table struct {
	chunks []*kernel.Chunk
	len    int
}

func newTable(secrets []mtproto.Secret) table {
	t := table{len: len(secrets)}
	for part := range slices.Chunk(secrets, kernel.ChunkLen) {
		chunk := new(kernel.Chunk)
		for i, secret := range part {
			chunk.Set(i, secret)
		}
		t.chunks = append(t.chunks, chunk)
	}
	return t
}

func (t table) at(i int) mtproto.Secret {
	return t.chunks[i/kernel.ChunkLen].Secret(i % kernel.ChunkLen)
}

// with returns t with secret at position i, which may be one past the end.
func (t table) with(i int, secret mtproto.Secret) table {
	chunks, chunk := slices.Clone(t.chunks), new(kernel.Chunk)
	if n := i / kernel.ChunkLen; n < len(chunks) {
		*chunk = *chunks[n]
		chunks[n] = chunk
	} else {
		chunks = append(chunks, chunk)
	}
	chunk.Set(i%kernel.ChunkLen, secret)
	return table{chunks, max(t.len, i+1)}
}

// withoutLast returns t one secret shorter.
func (t table) withoutLast() table {
	n := t.len - 1
	return table{t.chunks[:(n+kernel.ChunkLen-1)/kernel.ChunkLen], n}
}

// maxRemoved is how many removed secrets are kept, to know their owners' retries without a whole scan.
const maxRemoved = kernel.ChunkLen

// tables is one version of what a scan reads.
type tables struct{ live, removed table }

// secretSet is the changing set of secrets.
type secretSet struct {
	current atomic.Pointer[tables]

	changing sync.Mutex // one change at a time; its holder may read position without mu
	removals int        // in all; the removed table is a ring

	mu       sync.RWMutex // held for one map operation at a time, as loops take it
	position map[mtproto.Secret]uint32
}

func (s *secretSet) has(secret mtproto.Secret) bool {
	s.mu.RLock()
	_, ok := s.position[secret]
	s.mu.RUnlock()
	return ok
}

func (s *secretSet) replace(all []mtproto.Secret) {
	position := make(map[mtproto.Secret]uint32, len(all))
	distinct := make([]mtproto.Secret, 0, len(all))
	for _, secret := range all {
		if _, seen := position[secret]; !seen {
			position[secret] = uint32(len(distinct))
			distinct = append(distinct, secret)
		}
	}
	live := newTable(distinct)

	s.changing.Lock()
	defer s.changing.Unlock()
	removed, before := s.current.Load().removed, s.removals
	for secret := range s.position {
		if _, kept := position[secret]; !kept && s.removals-before < maxRemoved {
			removed = s.noteRemoved(removed, secret)
		}
	}
	s.mu.Lock()
	s.position = position
	s.current.Store(&tables{live, removed})
	s.mu.Unlock()
}

func (s *secretSet) add(secret mtproto.Secret) {
	s.changing.Lock()
	defer s.changing.Unlock()
	if _, ok := s.position[secret]; ok {
		return
	}
	old := s.current.Load()
	next := &tables{old.live.with(old.live.len, secret), old.removed}

	s.mu.Lock()
	if s.position == nil {
		s.position = make(map[mtproto.Secret]uint32)
	}
	s.position[secret] = uint32(old.live.len)
	s.current.Store(next)
	s.mu.Unlock()
}

// remove fills the hole with the last secret, so that the table stays dense.
func (s *secretSet) remove(secret mtproto.Secret) {
	s.changing.Lock()
	defer s.changing.Unlock()
	hole, ok := s.position[secret]
	if !ok {
		return
	}
	old := s.current.Load()
	last := old.live.at(old.live.len - 1)
	next := &tables{old.live.with(int(hole), last).withoutLast(), s.noteRemoved(old.removed, secret)}

	s.mu.Lock()
	s.position[last] = hole
	delete(s.position, secret)
	s.current.Store(next)
	s.mu.Unlock()
}

func (s *secretSet) noteRemoved(removed table, secret mtproto.Secret) table {
	s.removals++
	return removed.with((s.removals-1)%maxRemoved, secret)
}
