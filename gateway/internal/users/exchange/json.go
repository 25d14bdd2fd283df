package exchange

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
)

const maxUserSize = 1 << 20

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
			return nil, errTooMany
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

// isEmpty reports whether the value says nothing.
func (n node) isEmpty() bool { return len(bytes.Trim(n.raw, "{}[] \t\r\n")) == 0 }

type jsonReader struct {
	*importer
	known map[string]heading // by key
}

// readJSON takes a list of users, one user to a line, a map from names to
// secrets or settings, or any of those under "users" or "data".
func (im *importer) readJSON(data []byte) error {
	values, err := node{raw: data, line: 1}.children(false)
	r := jsonReader{im, map[string]heading{}}
	for _, v := range values {
		if err := r.collection(v, 0); err != nil || im.gaveUp() {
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
		r.checkSiblings(slices.Delete(slices.Clone(members), i, i+1))
		return r.collection(members[i], depth+1)
	}
	if n.isObject() && r.isUser(members) {
		return r.user(n, nil)
	}
	for _, m := range members {
		var named []cell
		if n.isObject() {
			named = []cell{{heading: heading{column: columns[0], title: "the key"}, text: strings.TrimSpace(m.key), verbatim: true, line: m.line}}
		}
		if err := r.user(m, named); err != nil || r.gaveUp() {
			return err
		}
	}
	return nil
}

func isWrapper(n node) bool {
	key := letters(n.key)
	return (key == "users" || key == "data") && (n.isArray() || n.isObject())
}

// checkSiblings refuses what stands beside the users, which could be their limits.
func (r jsonReader) checkSiblings(siblings []node) {
	for _, m := range siblings {
		if h := r.headings.use(m.key); !h.skipped && !r.skipUnknown && !envelopeKeys[m.key] && !m.isEmpty() && m.text() != "" {
			r.errors.add(m.line, "%s, beside the users, is not understood; move its values into each user, or leave it out with --skip-column %[1]s", quote(m.key))
		}
	}
}

// isUser tells {"name": "alice"} from a map that has a user called "name", whose value is a secret or an object.
func (r jsonReader) isUser(members []node) bool {
	const mostKeys = 100
	return len(members) < mostKeys && slices.ContainsFunc(members, func(m node) bool {
		h := r.headings.lookup(m.key)
		return h.column != nil && !m.isObject() && (h.field == Name && !holdsSecret(m.text()) || letters(m.key) == "secret")
	})
}

// user reads one user. In a map, cells has the name.
func (r jsonReader) user(n node, cells []cell) error {
	if len(r.entries) == maxUsers {
		return errTooMany
	}
	if len(n.raw) > maxUserSize {
		return fmt.Errorf("line %d: one user takes more than %d MiB; check that it is the right file", n.line, maxUserSize>>20)
	}
	if !n.isObject() {
		if len(cells) == 0 || n.raw[0] != '"' {
			r.errors.add(n.line, `not a user; write {"username": "…", "secret": "…"}`)
		} else {
			r.add(n.line, append(cells, cell{heading: heading{column: columns[1]}, text: n.text(), verbatim: true, line: n.line}))
		}
		return nil
	}
	members, err := n.children(true)
	fromAPI := slices.ContainsFunc(members, func(m node) bool { return m.key == answerMark })
	// An export and the API show every field, and their text is exact. In any other file, spaces around a name are a slip.
	exact := slices.ContainsFunc(members, func(m node) bool { return m.key == "user_ad_tag" })
	var seen Fields
	inMap := len(cells) > 0
	for _, m := range members {
		c := cell{heading: r.heading(m.key), text: m.text(), fromAPI: fromAPI, line: m.line}
		if !exact {
			c.text = strings.TrimSpace(c.text)
		}
		nested := m.isObject() || m.isArray()
		switch {
		case c.column == nil:
			if m.isEmpty() {
				continue
			}
		case c.field == Secret && nested && linkParameter.MatchString(c.text):
		case c.field == Secret && nested && (m.isEmpty() || fromAPI):
			continue
		case nested:
			r.errors.add(m.line, "%s must be a single value", c.name)
			continue
		case seen.Has(c.field&^Secret) || c.field == Name && inMap && c.text != cells[0].text:
			r.errors.add(m.line, "%s is given twice; keep one, or leave one out with --skip-column", c.name)
			continue
		default:
			seen |= c.field
			// A number in a string may have come from a spreadsheet.
			c.verbatim = m.raw[0] != '"' || c.field.Has(Name|Secret|AdTag)
		}
		cells = append(cells, c)
	}
	r.add(n.line, cells)
	return err
}

func (r jsonReader) heading(key string) heading {
	h, met := r.known[key]
	if !met {
		h = r.headings.use(key)
		if len(r.known) < maxColumns {
			r.known[key] = h
		}
	}
	return h
}
