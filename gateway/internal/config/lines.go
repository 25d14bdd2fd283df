package config

import (
	"slices"

	"github.com/pelletier/go-toml/v2/unstable"
)

// place says on which line a key or a list's item is first written, which the
// decoder forgets. Places nest as the document's values do.
type place struct {
	line  int // 0: not known
	keys  map[string]*place
	items []*place
}

var nowhere = &place{}

func (p *place) key(name string) *place {
	if child := p.keys[name]; child != nil {
		return child
	}
	return nowhere
}

func (p *place) item(i int) *place {
	if i < len(p.items) {
		return p.items[i]
	}
	return nowhere
}

// newlines holds the offset of each line's end.
type newlines []int

// indexLines reads a document that the decoder has already accepted.
func indexLines(text []byte) *place {
	var ends newlines
	for i, b := range text {
		if b == '\n' {
			ends = append(ends, i)
		}
	}
	var parser unstable.Parser
	parser.Reset(text)
	root := &place{}
	for current := root; parser.NextExpression(); {
		if node := parser.Expression(); node.Kind == unstable.KeyValue {
			ends.value(ends.descend(current, node), node.Value())
		} else {
			current = ends.descend(root, node)
		}
	}
	return root
}

func (n newlines) placeOf(node *unstable.Node) *place {
	if node.Raw.Length == 0 {
		return &place{}
	}
	before, _ := slices.BinarySearch(n, int(node.Raw.Offset))
	return &place{line: before + 1}
}

// descend follows a node's dotted key. Through [[tables]] it takes the latest.
func (n newlines) descend(at *place, node *unstable.Node) *place {
	for keys := node.Key(); keys.Next(); {
		name := string(keys.Node().Data)
		if at.keys == nil {
			at.keys = map[string]*place{}
		}
		if at.keys[name] == nil {
			at.keys[name] = n.placeOf(keys.Node())
		}
		at = at.keys[name]
		if node.Kind == unstable.ArrayTable && keys.IsLast() {
			at.items = append(at.items, n.placeOf(keys.Node()))
		}
		if len(at.items) > 0 {
			at = at.items[len(at.items)-1]
		}
	}
	return at
}

func (n newlines) value(at *place, node *unstable.Node) {
	for children := node.Children(); children.Next(); {
		if child := children.Node(); node.Kind == unstable.Array {
			at.items = append(at.items, n.placeOf(child))
			n.value(at.items[len(at.items)-1], child)
		} else {
			n.value(n.descend(at, child), child.Value())
		}
	}
}
