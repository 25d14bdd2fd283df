package config

import (
	"bytes"
	"slices"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// decode reads TOML into maps. The decoder compares each key with all before it, which is too slow
// for tens of thousands of users, so the entries of [users.secrets] are taken out and read here.
func decode(path string, text []byte) (map[string]any, error) {
	rest, secrets, err := liftSecrets(path, text)
	if err != nil {
		return nil, err
	}
	if err := checkBounds(path, rest); err != nil {
		return nil, err
	}
	var values map[string]any
	if err := toml.Unmarshal(rest, &values); err != nil {
		return nil, syntaxError(path, text, err)
	}
	users, _ := values["users"].(map[string]any)
	if table, ok := users["secrets"].(map[string]any); ok {
		for name, secret := range secrets {
			if _, other := table[name]; !other { // any other value of that name is refused later
				table[name] = secret
			}
		}
	}
	return values, nil
}

// lifter takes the users' secrets out of a document.
type lifter struct {
	rest     []byte // the document, with spaces in their place
	secrets  map[string]string
	repeated *unstable.Range // the first name that is there twice
}

// liftSecrets leaves the first secret of each table in place, so that the decoder still checks how the
// table is defined. It leaves bad syntax to the decoder too, and moves no line or column.
func liftSecrets(path string, text []byte) (rest []byte, secrets map[string]string, err error) {
	l := lifter{rest: bytes.Clone(text), secrets: map[string]string{}}
	var parser unstable.Parser
	var table []string
	first := true
	for parser.Reset(text); parser.NextExpression() && l.repeated == nil; {
		node := parser.Expression()
		if node.Kind != unstable.KeyValue {
			table, first = keyPath(nil, node), true
		} else if l.take(table, node) {
			if !first {
				l.blank(node.Raw.Offset, end(node))
			}
			first = false
		}
	}
	if l.repeated != nil {
		line := parser.Shape(*l.repeated).Start.Line
		return nil, nil, &Error{File: path, Line: line, Key: "users.secrets", Message: "this user is already listed above; keep one of the two"}
	}
	return l.rest, l.secrets, nil
}

var secretsTable = []string{"users", "secrets"}

// take records a key and value that is a user's secret, and reports whether it is one.
func (l *lifter) take(table []string, node *unstable.Node) bool {
	path, value := keyPath(table, node), node.Value()
	depth := min(len(path), len(secretsTable))
	switch {
	case !slices.Equal(path[:depth], secretsTable[:depth]):
	case len(path) == depth && value.Kind == unstable.InlineTable:
		l.takeInline(path, value)
	case len(path) == depth+1 && value.Kind == unstable.String:
		if _, twice := l.secrets[path[depth]]; twice && l.repeated == nil {
			l.repeated = new(node.Raw)
		}
		l.secrets[path[depth]] = string(value.Data)
		return true
	}
	return false
}

// takeInline takes the secrets in { … }, each with the comma before it.
func (l *lifter) takeInline(table []string, inline *unstable.Node) {
	var previousEnd uint32
	first := true
	for children := inline.Children(); children.Next(); {
		node := children.Node()
		if l.take(table, node) {
			if !first {
				l.blank(previousEnd, end(node))
			}
			first = false
		}
		previousEnd = end(node)
	}
}

func (l *lifter) blank(from, to uint32) {
	for i := from; i < to; i++ {
		if l.rest[i] != '\n' {
			l.rest[i] = ' '
		}
	}
}

func end(node *unstable.Node) uint32 { return node.Raw.Offset + node.Raw.Length }

// keyPath returns table with a node's dotted key after it. It stops where the path is too long for a secret's.
func keyPath(table []string, node *unstable.Node) []string {
	path := slices.Clone(table)
	for keys := node.Key(); keys.Next() && len(path) <= len(secretsTable)+1; {
		path = append(path, string(keys.Node().Data))
	}
	return path
}
