// Package draft writes TOML for people to read and edit: in a chosen order,
// with comments. Whatever text it is given stays text.
package draft

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

const (
	commentColumn = 36
	lineWidth     = 100
)

// Draft is a document being written. The zero value is empty.
type Draft struct {
	text  strings.Builder
	lines int
}

// Raw is a value that is already TOML.
type Raw string

// Bytes returns the document.
func (d *Draft) Bytes() []byte { return []byte(d.text.String()) }

// Lines returns how many lines have been written.
func (d *Draft) Lines() int { return d.lines }

func (d *Draft) write(text string) {
	d.text.WriteString(text + "\n")
	d.lines += strings.Count(text, "\n") + 1
}

// Blank writes an empty line.
func (d *Draft) Blank() { d.write("") }

// Comment writes a line of comment for each of lines.
func (d *Draft) Comment(lines ...string) {
	for _, line := range lines {
		d.write(strings.TrimSpace("# " + escape(line, "")))
	}
}

// Table starts the table with the given dotted name.
func (d *Draft) Table(name ...string) { d.write("[" + dotted(name) + "]") }

func dotted(name []string) string {
	keys := make([]string, len(name))
	for i, part := range name {
		keys[i] = key(part)
	}
	return strings.Join(keys, ".")
}

// ArrayTable starts the next table in the list of that name.
func (d *Draft) ArrayTable(name ...string) { d.write("[[" + dotted(name) + "]]") }

// Set writes a key, with a comment beside it unless that is empty.
func (d *Draft) Set(name string, value Raw, comment string) {
	line := key(name) + " = " + string(value)
	if comment != "" {
		line = fmt.Sprintf("%-*s # %s", commentColumn-1, line, escape(comment, ""))
	}
	d.write(line)
}

// Value spells a number or a boolean as it is, and anything else as a string.
func Value(v any) Raw {
	switch v := v.(type) {
	case Raw:
		return v
	case bool, int, int64, uint16:
		return Raw(fmt.Sprint(v))
	}
	return Raw(`"` + escape(fmt.Sprint(v), `"\`) + `"`)
}

// List spells items on one line if they fit, and otherwise one a line.
func List[T any](items []T) Raw {
	spelled := make([]string, len(items))
	for i, item := range items {
		spelled[i] = string(Value(item))
	}
	if line := strings.Join(spelled, ", "); len(line) < lineWidth-len("backends = []") {
		return Raw("[" + line + "]")
	}
	return Raw("[\n  " + strings.Join(spelled, ",\n  ") + ",\n]")
}

var bare = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

func key(name string) string {
	if bare.MatchString(name) {
		return name
	}
	return string(Value(name))
}

// escape spells out unprintable characters, and puts a backslash before each of special.
func escape(text, special string) string {
	var b strings.Builder
	for _, r := range text {
		switch {
		case strings.ContainsRune(special, r):
			b.WriteString(`\` + string(r))
		case !unicode.IsGraphic(r):
			fmt.Fprintf(&b, `\U%08X`, r)
		default:
			b.WriteRune(r)
		}
	}
	return b.String()
}
