package pyconfig

import (
	"maps"
	"math"
	"math/big"
	"slices"
)

// value is nil, bool, int64, float64, string, *dict, tuple, opaque or symbol.
// A whole number too large for int64 becomes a float64.
type value any

type (
	tuple  []value // also a list or a set, none of which can be changed here
	opaque string  // a value that no setting can use; holds its type's name
	symbol string  // a module or a function, by its dotted name
)

// dict keeps the order in which keys first came, as Python's does.
type dict struct {
	entries []entry
	index   map[value]int
}

type entry struct {
	key, value value
	line       int
	deleted    bool
}

func newDict() *dict { return &dict{index: map[value]int{}} }

// reserve makes room for n more entries.
func (d *dict) reserve(n int) {
	index := make(map[value]int, len(d.index)+n)
	maps.Copy(index, d.index)
	d.entries, d.index = slices.Grow(d.entries, n), index
}

// hashable makes keys that Python holds equal, such as 1 and True, the same.
func hashable(key value, line int) value {
	switch k := key.(type) {
	case nil, string, int64:
		return key
	case bool, float64:
		if f, _ := asFloat(k); f == math.Trunc(f) && math.Abs(f) < math.MaxInt64 {
			return int64(f)
		}
		return key
	}
	failProgram(line, "%s as a key", kindOf(key))
	return nil
}

func (d *dict) get(key value) (entry, bool) {
	if i, ok := d.index[key]; ok {
		return d.entries[i], true
	}
	return entry{}, false
}

func (d *dict) set(key, v value, line int) {
	hash := hashable(key, line)
	if i, ok := d.index[hash]; ok {
		d.entries[i].value, d.entries[i].line = v, line
		return
	}
	d.index[hash] = len(d.entries)
	d.entries = append(d.entries, entry{key: key, value: v, line: line})
}

func (d *dict) remove(key value) {
	if i, ok := d.index[key]; ok {
		d.entries[i] = entry{deleted: true}
		delete(d.index, key)
	}
}

func (d *dict) all(yield func(entry) bool) {
	for _, e := range d.entries {
		if !e.deleted && !yield(e) {
			return
		}
	}
}

func kindOf(v value) string {
	switch v := v.(type) {
	case nil:
		return "None"
	case bool:
		return "True or False"
	case int64, float64:
		return "a number"
	case string:
		return "a string"
	case *dict:
		return "a dict"
	case tuple:
		return "a list"
	case opaque:
		return "a value of type " + string(v)
	default:
		return "a module or a function"
	}
}

func truth(v value) bool {
	switch v := v.(type) {
	case nil:
		return false
	case string:
		return v != ""
	case *dict:
		return len(v.index) > 0
	case tuple:
		return len(v) > 0
	}
	f, isNumber := asFloat(v)
	return !isNumber || f != 0
}

func asInt(v value) (n int64, ok bool) {
	if b, isBool := v.(bool); isBool {
		if b {
			n = 1
		}
		return n, true
	}
	n, ok = v.(int64)
	return n, ok
}

func asFloat(v value) (float64, bool) {
	if n, ok := asInt(v); ok {
		return float64(n), true
	}
	f, ok := v.(float64)
	return f, ok
}

func narrow(n *big.Int) value {
	if n.IsInt64() {
		return n.Int64()
	}
	f, _ := n.Float64()
	return f
}
