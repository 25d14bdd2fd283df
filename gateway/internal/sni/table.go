package sni

import "strings"

// Table maps server names to routes. It is never changed, and a nil Table is empty.
type Table struct {
	exact    map[string]string
	suffixes map[string]string // ".example.org"
	prefixes map[string]string // "www."
}

// NewTable builds a table from patterns and their routes. The first of these
// that fits a name wins, as in nginx:
//
//	example.org     that name
//	*.example.org   any name below it, the longest pattern first
//	.example.org    the same, and example.org itself
//	www.*           any name that begins so, the longest pattern first
//	*               any other hello, with or without a name
//
// It returns nil for no patterns. The config has checked their spelling.
func NewTable(routes map[string]string) *Table {
	if len(routes) == 0 {
		return nil
	}
	t := &Table{exact: map[string]string{}, suffixes: map[string]string{}, prefixes: map[string]string{}}
	for pattern, route := range routes {
		t.add(Fold(pattern), route)
	}
	return t
}

func (t *Table) add(pattern, route string) {
	switch {
	case strings.HasSuffix(pattern, "*"):
		t.prefixes[pattern[:len(pattern)-1]] = route
	case strings.HasPrefix(pattern, "*"):
		t.suffixes[pattern[1:]] = route
	case strings.HasPrefix(pattern, "."):
		// The two patterns that this one stands for win where they are spelled out.
		if _, ok := t.suffixes[pattern]; !ok {
			t.suffixes[pattern] = route
		}
		if _, ok := t.exact[pattern[1:]]; !ok {
			t.exact[pattern[1:]] = route
		}
	default:
		t.exact[pattern] = route
	}
}

// Lookup returns the route for a name, which is empty for a hello without one.
func (t *Table) Lookup(name string) (route string, ok bool) {
	if t == nil {
		return "", false
	}
	name = Fold(name)
	if route, ok = t.exact[name]; ok {
		return route, true
	}
	for i := 1; i < len(name); i++ {
		if name[i] == '.' {
			if route, ok = t.suffixes[name[i:]]; ok {
				return route, true
			}
		}
	}
	for i := len(name) - 2; i > 0; i-- {
		if name[i] == '.' {
			if route, ok = t.prefixes[name[:i+1]]; ok {
				return route, true
			}
		}
	}
	route, ok = t.prefixes[""]
	return route, ok
}
