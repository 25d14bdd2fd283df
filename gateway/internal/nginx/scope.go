package nginx

import (
	"slices"
	"strings"
)

// scope is a server's directives over the stream block's.
type scope struct {
	server *directive
	outer  []*directive
}

func (c *converter) scopeOf(server *directive) scope {
	c.spend(len(c.stream))
	declares := func(d *directive) bool { return declarations[d.name] || moduleSetup.MatchString(d.name) }
	return scope{server, slices.DeleteFunc(slices.Clone(c.stream), declares)}
}

// declarations stand in the stream block, and no server inherits them.
var declarations = map[string]bool{"server": true, "upstream": true, "map": true, "geo": true, "split_clients": true, "match": true}

// own returns the server's own directives with these names.
func (s scope) own(names ...string) []*directive { return named(s.server.block, names...) }

// all returns the directives with these names. A server that has any inherits none.
func (s scope) all(names ...string) []*directive {
	if own := s.own(names...); len(own) > 0 {
		return own
	}
	return named(s.outer, names...)
}

// one returns the directive in force, or nil.
func (s scope) one(name string) *directive {
	if list := s.all(name); len(list) > 0 {
		return list[0]
	}
	return nil
}

func (s scope) on(name string) bool  { return strings.EqualFold(s.one(name).arg(), "on") }
func (s scope) off(name string) bool { return strings.EqualFold(s.one(name).arg(), "off") }

// inForce returns the server's directives, after those that it inherits.
func (s scope) inForce() []*directive {
	own := map[string]bool{}
	for _, d := range s.server.block {
		own[d.name] = true
	}
	inherited := slices.DeleteFunc(slices.Clone(s.outer), func(d *directive) bool { return own[d.name] })
	return append(inherited, s.server.block...)
}

func named(list []*directive, names ...string) []*directive {
	var found []*directive
	for _, d := range list {
		if slices.Contains(names, d.name) {
			found = append(found, d)
		}
	}
	return found
}
