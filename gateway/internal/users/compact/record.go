package compact

import (
	"encoding/binary"
	"strings"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// Entry is all the rows of one name.
type Entry struct {
	Name   string
	Secret mtproto.Secret // of the record in force, as is Domain
	Domain string
	Layers [store.Layers]*store.User
	Totals []store.Totals
}

// A record is a byte of flags, the secret, the domain, the file's path and the name; then a row for each
// layer that has one, and then the totals. Numbers are varints. The format never leaves this process.
const (
	hasRow     = 1                       // shifted by the layer
	hasUser    = 1 << store.Layers       // likewise: the row is no tombstone
	hasForeign = 1 << (2 * store.Layers) // totals of another edge

	secretAt = 1
	restAt   = secretAt + len(mtproto.Secret{})
)

// The flags of a row.
const (
	deleted = 1 << iota
	restored
	disabled
	otherSecret // than the entry's
	hasAdTag
)

func flag(on bool, bit byte) byte {
	if on {
		return bit
	}
	return 0
}

func (e *Entry) encode(b []byte, words *words) []byte {
	var flags byte
	for layer, u := range e.Layers {
		flags |= flag(u != nil, hasRow<<layer) | flag(u != nil && !u.Deleted, hasUser<<layer)
	}
	for i := range e.Totals {
		flags |= flag(!e.Totals[i].Mine, hasForeign)
	}
	file := ""
	if u := e.Layers[store.FromFile]; u != nil {
		file = u.Source
	}
	b = append(append(b, flags), e.Secret[:]...)
	b = appendText(appendNumbers(b, words.number(e.Domain), words.number(file)), e.Name)
	for _, u := range e.Layers {
		if u != nil {
			b = appendUser(b, u, e.Secret, words)
		}
	}
	for i := range e.Totals {
		t := &e.Totals[i]
		b = appendNumbers(append(b, flag(t.Mine, 1)), words.number(t.Slot), t.Version, t.Tag, t.Up, t.Down, t.Connects, t.Since, t.Used)
	}
	return b
}

func appendUser(b []byte, u *store.User, secret mtproto.Secret, words *words) []byte {
	flags := flag(u.Deleted, deleted) | flag(u.Restored, restored) | flag(u.Disabled, disabled) |
		flag(u.Secret != secret, otherSecret) | flag(!u.AdTag.IsZero(), hasAdTag)
	b = append(b, flags, byte(u.Period))
	if flags&otherSecret != 0 {
		b = append(b, u.Secret[:]...)
	}
	if flags&hasAdTag != 0 {
		b = append(b, u.AdTag[:]...)
	}
	b = appendNumbers(b, u.Version, u.Expires, u.RateUp, u.RateDown, limitNumber(u.MaxConns), limitNumber(u.MaxAddrs), limitNumber(u.Quota),
		words.number(u.Domain), words.number(u.Source))
	return appendText(appendText(b, u.Note), u.Extra)
}

// limitNumber is 0 for no limit, so that it takes one byte. The largest limit wraps around, and back when it is read.
func limitNumber(l record.Limit) int64 {
	if n, ok := l.Get(); ok {
		return n + 1
	}
	return 0
}

func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.AppendUvarint(b, uint64(n))
	}
	return b
}

func appendText(b []byte, text string) []byte {
	return append(appendNumbers(b, int64(len(text))), text...)
}

// Record is an entry in its compact form. Only Entry, Decode and FileRow decode more than its head.
type Record struct {
	data, name, body []byte
	domain, file     int64
	words            []string
}

func newRecord(data []byte, words []string) Record {
	in := reader{rest: data[restAt:]}
	r := Record{data: data, words: words, domain: in.number(), file: in.number()}
	r.name = in.bytes(int(in.number()))
	r.body = in.rest
	return r
}

// Name returns the entry's name.
func (r *Record) Name() string { return string(r.name) }

// Secret returns the secret in force.
func (r *Record) Secret() mtproto.Secret { return mtproto.Secret(r.data[secretAt:restAt]) }

// Domain returns the domain in force.
func (r *Record) Domain() string { return r.words[r.domain] }

// File returns the Source of the FromFile row, or "".
func (r *Record) File() string { return r.words[r.file] }

// HasRow reports whether the layer has a record or a tombstone.
func (r *Record) HasRow(layer store.Layer) bool { return r.data[0]&(hasRow<<layer) != 0 }

// HasUser reports whether the layer has a record.
func (r *Record) HasUser(layer store.Layer) bool { return r.data[0]&(hasUser<<layer) != 0 }

// HasForeignTotals reports whether another edge has billed the name.
func (r *Record) HasForeignTotals() bool { return r.data[0]&hasForeign != 0 }

// FileRow returns the FromFile row, which must exist.
func (r *Record) FileRow() store.User {
	in := reader{r.body, r.words}
	return in.user(r.Name(), store.FromFile, r.Secret())
}

// Entry returns a new copy of what was added.
func (r *Record) Entry() (e Entry) {
	r.Decode(&e)
	return e
}

// Decode is Entry that writes over e's rows and totals, so that reading many records leaves little garbage.
func (r *Record) Decode(e *Entry) {
	in := reader{r.body, r.words}
	e.Name, e.Secret, e.Domain, e.Totals = r.Name(), r.Secret(), r.Domain(), e.Totals[:0]
	for layer := range store.Layers {
		if !r.HasRow(layer) {
			e.Layers[layer] = nil
			continue
		}
		if e.Layers[layer] == nil {
			e.Layers[layer] = new(store.User)
		}
		*e.Layers[layer] = in.user(e.Name, layer, e.Secret)
	}
	for len(in.rest) > 0 {
		e.Totals = append(e.Totals, in.totals(e.Name))
	}
}

// reader takes a record apart. Go evaluates the calls in a literal from left to right, which is the order of the record.
type reader struct {
	rest  []byte
	words []string
}

func (in *reader) user(name string, layer store.Layer, secret mtproto.Secret) store.User {
	u := in.settings(layer, secret)
	u.Name, u.Note, u.Extra = name, in.text(), in.text()
	return u
}

// settings reads a row up to its two texts.
func (in *reader) settings(layer store.Layer, secret mtproto.Secret) store.User {
	flags, period := in.byte(), in.byte()
	u := store.User{Layer: layer, Deleted: flags&deleted != 0, Restored: flags&restored != 0}
	u.Secret, u.Disabled, u.Period = secret, flags&disabled != 0, record.Period(period)
	if flags&otherSecret != 0 {
		u.Secret = mtproto.Secret(in.bytes(len(u.Secret)))
	}
	if flags&hasAdTag != 0 {
		u.AdTag = record.AdTag(in.bytes(len(u.AdTag)))
	}
	u.Version, u.Expires, u.RateUp, u.RateDown = in.number(), in.number(), in.number(), in.number()
	u.MaxConns, u.MaxAddrs, u.Quota = in.limit(), in.limit(), in.limit()
	u.Domain, u.Source = in.word(), in.word()
	return u
}

func (in *reader) totals(name string) store.Totals {
	return store.Totals{
		Name: name, Mine: in.byte() != 0, Slot: in.word(), Version: in.number(), Tag: in.number(),
		Traffic: store.Traffic{Up: in.number(), Down: in.number(), Connects: in.number()}, Since: in.number(), Used: in.number(),
	}
}

func (in *reader) bytes(n int) (b []byte) {
	b, in.rest = in.rest[:n], in.rest[n:]
	return b
}

func (in *reader) number() int64 {
	n, size := binary.Uvarint(in.rest)
	in.rest = in.rest[size:]
	return int64(n)
}

func (in *reader) limit() record.Limit {
	if n := in.number(); n != 0 {
		return record.LimitOf(n - 1)
	}
	return record.Limit{}
}

func (in *reader) byte() byte   { return in.bytes(1)[0] }
func (in *reader) word() string { return in.words[in.number()] }
func (in *reader) text() string { return string(in.bytes(int(in.number()))) }

// words numbers the strings that many entries repeat: domains, paths and slots. The list is only appended to.
type words struct {
	list    []string
	numbers map[string]int64
	text    strings.Builder // holds them side by side; scattered among a start's garbage, each would pin a page
}

func newWords() words { return words{list: []string{""}, numbers: map[string]int64{}} }

func (w *words) number(text string) int64 {
	if text == "" {
		return 0
	}
	n, known := w.numbers[text]
	if !known {
		if w.text.Cap()-w.text.Len() < len(text) {
			w.text.Reset()
			w.text.Grow(max(len(text), 16<<10))
		}
		w.text.WriteString(text)
		text = w.text.String()[w.text.Len()-len(text):]
		n = int64(len(w.list))
		w.list, w.numbers[text] = append(w.list, text), n
	}
	return n
}
