package config

import (
	"fmt"

	"github.com/pelletier/go-toml/v2/unstable"
)

// The decoder recurses once for each part of a dotted key, and compares each key
// with all before it, so the file's size alone bounds neither its stack nor its time.
const (
	deepestValue = 16    // parts of a key and brackets around a value, together
	mostKeys     = 30000 // each part of a dotted key counts
)

// Bounds on what the checks, and each client's search for a backend, multiply.
const (
	MaxListeners = 1024
	mostBackends = 4096 // of one pool
	longestChain = 8    // a pool and its fallbacks
)

// keyCounter measures a document before the decoder sees it.
type keyCounter struct {
	keys int
	last unstable.Range // of the latest key
}

// checkBounds refuses a document that is too deep or has too many keys. It
// leaves bad syntax to the decoder, which stops at the same place.
func checkBounds(path string, text []byte) error {
	var parser unstable.Parser
	var c keyCounter
	for parser.Reset(text); parser.NextExpression(); {
		var message string
		switch shallow := c.walk(parser.Expression(), 0); {
		case !shallow:
			message = fmt.Sprintf("nests more than %d deep, which no setting does; check that it is the right file", deepestValue)
		case c.keys > mostKeys:
			message = fmt.Sprintf("the file has more than %d keys; check that it is the right file", mostKeys)
		default:
			continue
		}
		return &Error{File: path, Line: parser.Shape(c.last).Start.Line, Message: message}
	}
	return nil
}

// walk counts the keys in node, and reports whether it keeps within deepestValue.
func (c *keyCounter) walk(node *unstable.Node, depth int) bool {
	switch node.Kind {
	case unstable.KeyValue, unstable.Table, unstable.ArrayTable:
		for keys := node.Key(); keys.Next(); depth++ {
			c.keys, c.last = c.keys+1, keys.Node().Raw
		}
		if depth > deepestValue {
			return false
		}
		if node.Kind == unstable.KeyValue {
			return c.walk(node.Value(), depth)
		}
	case unstable.Array, unstable.InlineTable:
		for children := node.Children(); children.Next(); {
			if depth >= deepestValue {
				return false
			}
			within := c.walk(children.Node(), depth+1)
			if !within {
				return false
			}
		}
	}
	return true
}
