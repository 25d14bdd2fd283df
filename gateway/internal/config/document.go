package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

// mostErrors is how many mistakes one load reports.
const mostErrors = 20

// document is a file being read. Reading goes on past a mistake, so that one
// run reports them all.
type document struct {
	name     string   // as errors spell it
	dir      string   // where relative paths start
	tables   []*table // every table opened, for the unknown-key check
	errs     []*Error
	warnings []string
}

// value is something written in a document, or the place where it would be.
type value struct {
	doc  *document
	at   *place
	name string // dotted, for messages
	line int    // its own, or that of the nearest thing around it
	raw  any    // nil when absent
}

func (v value) within(at *place, name string, raw any) value {
	return value{doc: v.doc, at: at, name: name, line: cmp.Or(at.line, v.line), raw: raw}
}

func (v value) problem(format string, args ...any) *Error {
	return &Error{File: v.doc.name, Line: v.line, Key: v.name, Message: fmt.Sprintf(format, args...)}
}

func (v value) fail(format string, args ...any) {
	const mostKept = 50 * mostErrors // enough that the first in the file are among them
	if len(v.doc.errs) < mostKept {
		v.doc.errs = append(v.doc.errs, v.problem(format, args...))
	}
}

func (v value) warn(format string, args ...any) {
	v.doc.warnings = append(v.doc.warnings, v.problem(format, args...).Error())
}

// items returns a list's items. A lone value counts as a list of one.
func (v value) items() []value {
	list, isList := v.raw.([]any)
	if !isList && v.raw != nil {
		return []value{v}
	}
	items := make([]value, len(list))
	for i, raw := range list {
		items[i] = v.within(v.at.item(i), v.name, raw)
	}
	return items
}

// atMost is items for a list that has a bound.
func (v value) atMost(most int) []value {
	items := v.items()
	if len(items) > most {
		items[most].fail("has more than %d entries; remove some", most)
		return items[:most]
	}
	return items
}

// table opens v as a table. An absent one is empty.
func (v value) table() *table {
	values, ok := v.raw.(map[string]any)
	if !ok && v.raw != nil {
		v.fail("must be a table, not %s; write it as [%s] with its keys on the lines below", kindOf(v.raw), v.name)
	}
	t := &table{value: v, values: values}
	v.doc.tables = append(v.doc.tables, t)
	return t
}

// table remembers which keys were asked for; any other is unknown.
type table struct {
	value
	values map[string]any
	known  []string
	open   bool // its keys are the user's own names
}

var bareKey = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

func (t *table) peek(key string) value {
	name := scrub(key)
	if !bareKey.MatchString(key) {
		name = quote(key)
	}
	if t.name != "" {
		name = t.name + "." + name
	}
	return t.within(t.at.key(key), name, t.values[key])
}

func (t *table) get(key string) value {
	t.known = append(t.known, key)
	return t.peek(key)
}

func (t *table) has(key string) bool { return t.values[key] != nil }

// names returns the keys of a table of the user's own names, in the file's order.
func (t *table) names() []string {
	t.open = true
	lines := make(map[string]int, len(t.values))
	for key := range t.values {
		lines[key] = t.at.key(key).line
		if isGarbled(key) {
			t.peek(key).fail(notUTF8)
		}
	}
	return slices.SortedFunc(maps.Keys(lines), func(a, b string) int {
		return cmp.Or(cmp.Compare(lines[a], lines[b]), cmp.Compare(a, b))
	})
}

const notUTF8 = "is not UTF-8 text; save the file as UTF-8"

// isGarbled reports whether ReadFile has replaced bytes of text. In a comment they do no harm.
func isGarbled(text string) bool { return strings.ContainsRune(text, utf8.RuneError) }

// read stores v in dst, and reports whether it was there and good.
func read[T any](v value, dst *T, parse parser[T]) bool {
	if v.raw == nil {
		return false
	}
	if text, _ := v.raw.(string); isGarbled(text) {
		v.fail(notUTF8)
		return false
	}
	parsed, err := parse(v.raw)
	if err != nil {
		v.fail("%v", err)
		return false
	}
	*dst = parsed
	return true
}

// readOr returns v, or fallback if v is absent or bad.
func readOr[T any](v value, fallback T, parse parser[T]) T {
	read(v, &fallback, parse)
	return fallback
}

// tableOf returns a table that is in no file, from which a read function gives its defaults.
// Nothing reports its mistakes.
func tableOf(values map[string]any) *table {
	return value{doc: new(document), at: nowhere, raw: values}.table()
}

// readList returns the good items of a list.
func readList[T any](v value, parse parser[T]) []T {
	var list []T
	for _, item := range v.items() {
		var parsed T
		ok := read(item, &parsed, parse)
		if ok {
			list = append(list, parsed)
		}
	}
	return list
}

func (d *document) rejectUnknownKeys() {
	for _, t := range d.tables {
		if t.open {
			continue
		}
		for _, key := range slices.Sorted(maps.Keys(t.values)) {
			if slices.Contains(t.known, key) {
				continue
			}
			t.peek(key).fail("unknown key; %s", d.fixFor(t, key))
			if len(d.errs) > mostErrors {
				return
			}
		}
	}
}

// fixFor names the nearest key of the same table, or else the table that has this one.
func (d *document) fixFor(t *table, key string) string {
	const typo = 2 // edits
	guess, distance := nearest(key, t.known)
	home := slices.IndexFunc(d.tables, func(other *table) bool { return slices.Contains(other.known, key) })
	switch {
	case distance > typo && home == 0:
		return "it belongs at the top of the file, above the first [table]"
	case distance > typo && home > 0:
		return fmt.Sprintf("it belongs in the table %q", d.tables[home].name)
	case distance > max(typo, len(key)/2):
		return fmt.Sprintf("remove it (the nearest known key is %q)", guess)
	}
	return fmt.Sprintf("did you mean %q?", guess)
}

func nearest(word string, known []string) (best string, distance int) {
	const longest = 64 // bounds the work that a huge key can cause
	word = word[:min(len(word), longest)]
	for i, candidate := range known {
		if d := levenshtein.ComputeDistance(word, candidate[:min(len(candidate), longest)]); i == 0 || d < distance {
			best, distance = candidate, d
		}
	}
	return best, distance
}

// err joins the mistakes found so far, in the order of their lines.
func (d *document) err() error {
	slices.SortStableFunc(d.errs, func(a, b *Error) int { return cmp.Compare(a.Line, b.Line) })
	var errs []error
	for _, e := range slices.CompactFunc(d.errs, func(a, b *Error) bool { return *a == *b }) {
		if len(errs) == mostErrors {
			errs = append(errs, fmt.Errorf("%s: there are more mistakes; fix these first", d.name))
			break
		}
		errs = append(errs, e)
	}
	return errors.Join(errs...)
}
