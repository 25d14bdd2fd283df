package resolver

import (
	"slices"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/resolver/internal/kernel"
)

// table is a list of secrets in the kernels' layout. Once published it never changes: a new version
// shares every chunk but the one that differs, so a change copies at most 30 KB and a pointer for each chunk.
type table struct {
	chunks []*kernel.Chunk
	len    int
}

func newTable(secrets []mtproto.Secret, layout kernel.Layout) table {
	t := table{len: len(secrets)}
	for part := range slices.Chunk(secrets, kernel.ChunkLen) {
		t.chunks = append(t.chunks, kernel.NewChunk(part, layout))
	}
	return t
}

func (t table) at(i int) mtproto.Secret {
	return t.chunks[i/kernel.ChunkLen].Secret(i % kernel.ChunkLen)
}

// with returns t with secret at position i, which may be one past the end.
func (t table) with(i int, secret mtproto.Secret, layout kernel.Layout) table {
	chunks := slices.Clone(t.chunks)
	if n := i / kernel.ChunkLen; n < len(chunks) {
		chunks[n] = chunks[n].With(i%kernel.ChunkLen, secret)
	} else {
		chunks = append(chunks, kernel.NewChunk([]mtproto.Secret{secret}, layout))
	}
	return table{chunks, max(t.len, i+1)}
}

// withoutLast returns t one secret shorter.
func (t table) withoutLast() table {
	n := t.len - 1
	if n == 0 {
		return table{}
	}
	return table{t.chunks[:(n+kernel.ChunkLen-1)/kernel.ChunkLen], n}
}

// tableID numbers the tables of users: noDomain, and then one for each domain.
type tableID uint32

const noDomain tableID = 0

// layout trades speed for memory where a scan usually reads only one small table.
func (id tableID) layout() kernel.Layout {
	if id == noDomain {
		return kernel.Fast
	}
	return kernel.Compact
}

const (
	pageLen = 256 // tables in a page, so that a change does not copy the list of all

	// maxRemoved is how many removed secrets are kept, to know their owners' retries without a whole scan.
	maxRemoved = 256

	// smallDomain is the most users of a domain whom an event loop tries itself, for a hello of the usual length.
	smallDomain = 128
)

// tables is one version of what a scan reads. Once published it never changes.
type tables struct {
	pages   []*[pageLen]table
	ids     tableID // those below it may be in use
	secrets int     // in all tables of users
	hinted  int     // of those, how many need hints to be found quickly
	removed table   // a ring
}

func newTables() *tables { return &tables{pages: []*[pageLen]table{{}}, ids: noDomain + 1} }

func (ts *tables) get(id tableID) table {
	if id >= ts.ids {
		return table{}
	}
	return ts.pages[id/pageLen][id%pageLen]
}

func (ts *tables) at(l location) mtproto.Secret { return ts.get(l.table).at(int(l.position)) }

// withDomain returns how many secrets have a domain.
func (ts *tables) withDomain() int { return ts.secrets - ts.get(noDomain).len }

// with returns a version in which t has the given id, which may be ts.ids.
func (ts *tables) with(id tableID, t table) *tables {
	next := *ts
	next.pages = slices.Clone(ts.pages)
	if n := int(id / pageLen); n < len(next.pages) {
		next.pages[n] = new(*next.pages[n])
	}
	next.put(id, t)
	return &next
}

// put is with for a version that is not yet published, and shares no page that it changes.
func (ts *tables) put(id tableID, t table) {
	hinted := func(t table) int {
		if id != noDomain && t.len <= smallDomain {
			return 0
		}
		return t.len
	}
	old := ts.get(id)
	ts.secrets += t.len - old.len
	ts.hinted += hinted(t) - hinted(old)
	ts.ids = max(ts.ids, id+1)
	if int(id/pageLen) == len(ts.pages) {
		ts.pages = append(ts.pages, new([pageLen]table))
	}
	ts.pages[id/pageLen][id%pageLen] = t
}

// all yields every user's secret.
func (ts *tables) all(yield func(mtproto.Secret) bool) {
	for id := range ts.ids {
		t := ts.get(id)
		for i := range t.len {
			if !yield(t.at(i)) {
				return
			}
		}
	}
}
