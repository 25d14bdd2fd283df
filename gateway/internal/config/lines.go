package config

import (
	"slices"
	"strconv"

	"github.com/pelletier/go-toml/v2/unstable"
)

// place identifies a key or a list's item within a document. The root is "".
type place string

func (p place) key(name string) place { return p + place(strconv.Quote(name)) }
func (p place) item(i int) place      { return p + place("#"+strconv.Itoa(i)) }

// lineIndex notes where each place is first written, which the decoder forgets.
type lineIndex struct {
	lines    map[place]int
	tables   map[place]int // how many [[tables]] each name has had so far
	newlines []int         // offsets
}

// indexLines reads a document that the decoder has already accepted.
func indexLines(text []byte) map[place]int {
	x := lineIndex{lines: map[place]int{}, tables: map[place]int{}}
	for i, b := range text {
		if b == '\n' {
			x.newlines = append(x.newlines, i)
		}
	}
	var parser unstable.Parser
	parser.Reset(text)
	var current place
	for parser.NextExpression() {
		node := parser.Expression()
		if node.Kind == unstable.KeyValue {
			x.keyValue(current, node)
		} else {
			current = x.header(node)
		}
	}
	return x.lines
}

func (x *lineIndex) note(at place, node *unstable.Node) {
	if _, seen := x.lines[at]; !seen && node.Raw.Length > 0 {
		before, _ := slices.BinarySearch(x.newlines, int(node.Raw.Offset))
		x.lines[at] = before + 1
	}
}

func (x *lineIndex) header(node *unstable.Node) place {
	var at place
	for keys := node.Key(); keys.Next(); {
		at = at.key(string(keys.Node().Data))
		x.note(at, keys.Node())
		if node.Kind == unstable.ArrayTable && keys.IsLast() {
			x.tables[at]++
		}
		if n := x.tables[at]; n > 0 {
			at = at.item(n - 1)
			x.note(at, keys.Node())
		}
	}
	return at
}

func (x *lineIndex) keyValue(at place, node *unstable.Node) {
	for keys := node.Key(); keys.Next(); {
		at = at.key(string(keys.Node().Data))
		x.note(at, keys.Node())
	}
	x.value(at, node.Value())
}

func (x *lineIndex) value(at place, node *unstable.Node) {
	x.note(at, node)
	for i, children := 0, node.Children(); children.Next(); i++ {
		if node.Kind == unstable.Array {
			x.value(at.item(i), children.Node())
		} else {
			x.keyValue(at, children.Node())
		}
	}
}
