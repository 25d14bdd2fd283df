package exchange

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
)

var looksLikeJSON = regexp.MustCompile(`\A\s*(?:\{|\[\s*(?:[\[\]{"/]|\z)|/[/*])`)

// node is a JSON value and its place.
type node struct {
	key  string // in its object
	raw  []byte
	line int
}

// children lists the members of an object or an array, or with bracketed false the values of a whole file.
func (n node) children(bracketed bool) (nodes []node, err error) {
	d := json.NewDecoder(bytes.NewReader(n.raw))
	if bracketed {
		_, _ = d.Token() // the bracket of a value that has been checked
	}
	for line, counted := n.line, 0; !bracketed || d.More(); {
		var key json.Token
		if bracketed && n.isObject() {
			key, _ = d.Token()
		}
		var raw json.RawMessage
		if err := d.Decode(&raw); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, n.syntaxError(d.InputOffset())
		}
		if len(nodes) == maxUsers {
			return nil, fmt.Errorf("line %d: more than %d values; split the file", line, maxUsers)
		}
		start := int(d.InputOffset()) - len(raw)
		line, counted = line+bytes.Count(n.raw[counted:start], []byte("\n")), start
		name, _ := key.(string)
		nodes = append(nodes, node{name, n.raw[start : start+len(raw)], line})
	}
	return nodes, nil
}

// syntaxError describes the fault in the value that starts at offset.
func (n node) syntaxError(offset int64) error {
	err := json.Unmarshal(n.raw[offset:], new(json.RawMessage))
	if syntax := (*json.SyntaxError)(nil); errors.As(err, &syntax) {
		offset += max(syntax.Offset-1, 0)
	}
	return fmt.Errorf("line %d: not JSON: %w; look for a cut-off file, a comment, or a comma too many or too few",
		n.line+bytes.Count(n.raw[:offset], []byte("\n")), err)
}

func (n node) isObject() bool { return n.raw[0] == '{' }
func (n node) isArray() bool  { return n.raw[0] == '[' }

// text returns a string's content, "" for null, and anything else as it is written.
func (n node) text() (text string) {
	if json.Unmarshal(n.raw, &text) != nil {
		return string(n.raw)
	}
	return text
}

type jsonReader struct {
	*importer
	headings map[string]heading
}

// readJSON takes a list of users, one user to a line, a map from names to
// secrets or settings, or any of those under "users" or "data".
func (im *importer) readJSON(data []byte) error {
	values, err := node{raw: data, line: 1}.children(false)
	r := jsonReader{im, map[string]heading{}}
	for _, v := range values {
		if err := r.collection(v, 0); err != nil {
			return err
		}
	}
	return err
}

func (r jsonReader) collection(n node, depth int) error {
	const maxWrappers = 2
	if !n.isArray() && !n.isObject() {
		return fmt.Errorf(`line %d: not a list of users; write [{"username": "…", "secret": "…"}]`, n.line)
	}
	members, err := n.children(true)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(members, isWrapper); i >= 0 && depth < maxWrappers {
		return r.collection(members[i], depth+1)
	}
	if n.isObject() && isUser(members) {
		return r.user(n, nil)
	}
	for _, m := range members {
		var named []cell
		if n.isObject() {
			named = []cell{{heading: heading{column: columns[0]}, text: m.key, line: m.line}}
		}
		if err := r.user(m, named); err != nil {
			return err
		}
	}
	return nil
}

func isWrapper(n node) bool {
	key := letters(n.key)
	return (key == "users" || key == "data") && (n.isArray() || n.isObject())
}

// isUser tells {"name": "alice"} from a map that has a user called "name", whose value is a secret or an object.
func isUser(members []node) bool {
	const mostKeys = 100
	return len(members) < mostKeys && slices.ContainsFunc(members, func(m node) bool {
		h, ok := findHeading(m.key)
		return ok && (h.field == Secret || h.field == Name && !secretLike.Match(m.raw)) && !m.isObject()
	})
}

func (r jsonReader) user(n node, cells []cell) error {
	if !n.isObject() {
		if len(cells) == 0 || n.raw[0] != '"' {
			r.errors.add(n.line, `not a user; write {"username": "…", "secret": "…"}`)
		} else {
			r.add(n.line, append(cells, cell{heading{column: columns[1]}, n.text(), true, n.line}))
		}
		return nil
	}
	members, err := n.children(true)
	var seen Fields
	for _, m := range members {
		switch h := r.heading(m); {
		case h.column == nil:
		case seen.Has(h.field):
			r.errors.add(m.line, "%s is given twice; keep one", h.name)
		case m.isObject() || m.isArray():
			r.errors.add(m.line, "%s must be a single value", h.name)
		default:
			seen |= h.field
			// A number in a string may have come from a spreadsheet.
			cells = append(cells, cell{h, m.text(), m.raw[0] != '"' || h.field == Secret, m.line})
		}
	}
	r.add(n.line, cells)
	return err
}

func (r jsonReader) heading(m node) heading {
	h, met := r.headings[m.key]
	if !met {
		if h, met = findHeading(m.key); !met {
			r.unknownHeading(m.line, m.key)
		}
		r.headings[m.key] = h
	}
	return h
}
