// Package compact keeps idle users in about 100 bytes each, and finds them by name or by secret.
// Its memory holds next to no pointers, so it costs the garbage collector nothing to scan.
package compact

import (
	"encoding/binary"
	"hash/maphash"
	"iter"
	"slices"

	"mmgate/gateway/internal/mtproto"
)

const (
	offsetBits = 18
	chunkSize  = 1 << offsetBits
	maxChunks  = 1 << (32 - offsetBits)

	lengthSize = 2 // each record starts with the length of the rest
	maxRecord  = 1<<(8*lengthSize) - 1
)

// place is a chunk's number and an offset in it.
type place uint32

func (p place) split() (chunk, offset int) { return int(p >> offsetBits), int(p % chunkSize) }

// chunk holds records back to back. Its slices are only appended to, so a copy of it is a snapshot.
type chunk struct {
	data    []byte
	removed []int32 // offsets
	garbage int     // their bytes
}

// Table is a set of entries with distinct names and secrets. It is not safe for
// concurrent use, but its Records and the result of All are, and outlast any change.
type Table struct {
	chunks []chunk
	tail   int // the chunk that is being filled

	// The keys are hashes. An entry whose hash is taken is refused, which is rare and saves storing the keys.
	seed     maphash.Seed
	byName   map[uint32]place
	bySecret map[uint32]place

	words   words
	scratch []byte
}

// New returns an empty Table.
func New() *Table {
	return &Table{chunks: make([]chunk, 1), seed: maphash.MakeSeed(), byName: map[uint32]place{}, bySecret: map[uint32]place{}, words: newWords()}
}

func (t *Table) nameKey(name string) uint32 { return uint32(maphash.String(t.seed, name)) }

func (t *Table) secretKey(secret mtproto.Secret) uint32 {
	return uint32(maphash.Comparable(t.seed, secret))
}

// Len returns the number of entries.
func (t *Table) Len() int { return len(t.byName) }

// Add copies the entry into the table. It reports false if the name or the secret is
// there already, and for about one other entry in 4,000 among a million.
func (t *Table) Add(e *Entry) bool {
	name, secret := t.nameKey(e.Name), t.secretKey(e.Secret)
	_, nameTaken := t.byName[name]
	_, secretTaken := t.bySecret[secret]
	if nameTaken || secretTaken || len(t.chunks) >= maxChunks-1 { // Tidy may need the last one
		return false
	}
	t.scratch = e.encode(t.scratch[:0], &t.words)
	if len(t.scratch) > maxRecord {
		return false
	}
	t.put(t.scratch, name, secret)
	return true
}

func (t *Table) put(record []byte, name, secret uint32) {
	if len(t.chunks[t.tail].data)+lengthSize+len(record) > chunkSize {
		t.startChunk()
	}
	c := &t.chunks[t.tail]
	at := place(t.tail<<offsetBits | len(c.data))
	c.data = append(binary.LittleEndian.AppendUint16(c.data, uint16(len(record))), record...)
	t.byName[name], t.bySecret[secret] = at, at
}

func (t *Table) startChunk() {
	t.tail = slices.IndexFunc(t.chunks, func(c chunk) bool { return c.data == nil })
	if t.tail < 0 {
		t.tail, t.chunks = len(t.chunks), append(t.chunks, chunk{})
	}
	t.chunks[t.tail].data = make([]byte, 0, chunkSize)
}

func (c *chunk) record(offset int, words []string) Record {
	start := offset + lengthSize
	return newRecord(c.data[start:start+int(binary.LittleEndian.Uint16(c.data[offset:]))], words)
}

func (t *Table) record(at place) Record {
	number, offset := at.split()
	return t.chunks[number].record(offset, t.words.list)
}

// ByName finds a name's entry.
func (t *Table) ByName(name string) (Record, bool) {
	at, ok := t.byName[t.nameKey(name)]
	if !ok {
		return Record{}, false
	}
	r := t.record(at)
	return r, string(r.name) == name
}

// BySecret finds the entry that has a secret.
func (t *Table) BySecret(secret mtproto.Secret) (Record, bool) {
	at, ok := t.bySecret[t.secretKey(secret)]
	if !ok {
		return Record{}, false
	}
	r := t.record(at)
	return r, r.Secret() == secret
}

// Remove takes out an entry that is in the table. Tidy frees its room.
func (t *Table) Remove(r Record) {
	name := t.nameKey(r.Name())
	number, offset := t.byName[name].split()
	c := &t.chunks[number]
	c.removed, c.garbage = append(c.removed, int32(offset)), c.garbage+lengthSize+len(r.data)
	delete(t.byName, name)
	delete(t.bySecret, t.secretKey(r.Secret()))
}

// Tidy frees one chunk of which a quarter is garbage, and reports whether there was one. It takes about a millisecond.
func (t *Table) Tidy() bool {
	for i, c := range t.chunks {
		if i == t.tail || c.garbage < chunkSize/4 {
			continue
		}
		t.chunks[i] = chunk{}
		for r := range c.records(t.words.list) {
			t.put(r.data, t.nameKey(r.Name()), t.secretKey(r.Secret()))
		}
		return true
	}
	return false
}

// All returns the entries that are there now, in no order. The call itself takes microseconds.
func (t *Table) All() iter.Seq[Record] {
	chunks, words := slices.Clone(t.chunks), t.words.list
	return func(yield func(Record) bool) {
		for i := range chunks {
			for r := range chunks[i].records(words) {
				if !yield(r) {
					return
				}
			}
		}
	}
}

func (c *chunk) records(words []string) iter.Seq[Record] {
	return func(yield func(Record) bool) {
		removed := slices.Sorted(slices.Values(c.removed))
		for offset := 0; offset < len(c.data); {
			r := c.record(offset, words)
			if len(removed) > 0 && int(removed[0]) == offset {
				removed = removed[1:]
			} else if !yield(r) {
				return
			}
			offset += lengthSize + len(r.data)
		}
	}
}
