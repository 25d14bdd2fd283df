package nginx

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The placeholders that stand in a value for what only a client can supply.
const (
	nameOfHello = "${ssl_preread_server_name}"
	alpnOfHello = "${ssl_preread_alpn_protocols}"
	addrOfPeer  = "${remote_addr}"
	packedAddr  = "${binary_remote_addr}"
)

var variable = regexp.MustCompile(`\$(\w+|\{\w+\})`)

// variableName returns "name" for "$name" and "${name}", and "" for anything else.
func variableName(word string) string {
	if variable.FindString(word) != word {
		return ""
	}
	return strings.ToLower(strings.Trim(word, "${}"))
}

// session works out nginx's variables for the clients of one port.
type session struct {
	*converter
	scope
	socket *socket
	port   uint16

	sets []*directive // those of the default server, which run before another is chosen
	open []*directive // the maps and sets being worked out, innermost last
	uses *uses
}

// uses records which facts of a connection have decided something.
type uses struct{ port, peer bool }

// evaluate returns the values of a word with variables in it.
func (s *session) evaluate(d *directive, word string) []branch {
	list, done := always(""), 0
	for _, at := range variable.FindAllStringIndex(word, -1) {
		text := word[done:at[0]]
		values := s.variable(d, variableName(word[at[0]:at[1]]))
		list = s.expand(d, list, func(head branch) []branch { return prefixed(head.value+text, values) })
		done = at[1]
	}
	for i := range list {
		list[i].value += word[done:]
	}
	return list
}

func prefixed(text string, list []branch) []branch {
	list = slices.Clone(list)
	for i := range list {
		list[i].value = text + list[i].value
	}
	return list
}

// expand replaces each branch with those that next gives for it, narrowed to its clients.
func (s *session) expand(d *directive, list []branch, next func(branch) []branch) []branch {
	var expanded []branch
	for _, outer := range list {
		for _, inner := range next(outer) {
			s.spend(1 + len(inner.value))
			if s.spent() {
				return always("")
			}
			when, overlap := outer.when.and(inner.when)
			if overlap == unknown {
				s.fail(d, "depends on two different wildcards or regular expressions at once, and a rule of mmgate takes one; join them in one map")
			}
			if overlap != some {
				continue
			}
			if inner.from == nil {
				inner.from = outer.from
			}
			expanded = append(expanded, branch{when, inner.value, inner.from})
			if when == outer.when { // the rest of next's branches are left no client
				break
			}
		}
	}
	return simplify(expanded)
}

// constant returns the value of a word that must be the same for all clients of a port.
func (s *session) constant(d *directive, word string) string {
	list := s.evaluate(d, word)
	differs := func(b branch) bool { return b.value != list[0].value }
	if slices.ContainsFunc(list, differs) || strings.Contains(list[0].value, "${") {
		s.fail(d, "%s differs from client to client, and mmgate has one value for a port; write a fixed one", word)
	}
	return list[0].value
}

func (s *session) variable(d *directive, name string) []branch {
	if s.spend(200); s.spent() {
		return always("")
	}
	for i, set := range slices.Backward(s.sets) {
		if len(set.args) == 2 && variableName(set.arg()) == name {
			before := s.entering(set)
			before.sets = s.sets[:i]
			return before.evaluate(set, set.args[1])
		}
	}
	table := s.tables[name]
	switch {
	case table == nil:
		return s.builtIn(d, name)
	case slices.Contains(s.open, table) || len(s.open) > maxDepth:
		s.fail(table, "$%s depends on itself, or on more than %d maps in a chain", name, maxDepth)
		return always("")
	case table.name == "geo":
		return s.entering(table).geo(table)
	}
	return s.entering(table).mapped(table)
}

func (s *session) entering(d *directive) *session {
	inner := *s
	inner.open = append(slices.Clone(s.open), d)
	return &inner
}

func (s *session) builtIn(d *directive, name string) []branch {
	switch name {
	case "ssl_preread_server_name", "ssl_server_name":
		return s.ofHello(d, name, always(nameOfHello))
	case "ssl_preread_alpn_protocols", "ssl_alpn_protocol":
		return s.ofHello(d, name, always(alpnOfHello))
	case "ssl_preread_protocol", "ssl_protocol":
		var list []branch
		for i, version := range tlsVersions {
			list = append(list, branch{when: condition{versions: 1 << i}, value: version.nginx})
		}
		return s.ofHello(d, name, append(list, branch{}))
	case "remote_addr", "binary_remote_addr":
		s.uses.peer = true
		return always("${" + name + "}")
	case "proxy_protocol_addr":
		if s.socket.proxyProtocol {
			return always(addrOfPeer)
		}
		return always("")
	case "server_port":
		s.uses.port = true
		return always(strconv.Itoa(int(s.port)))
	case "server_addr":
		if ip := s.socket.addr.IP; ip.IsValid() && !ip.IsUnspecified() {
			return always(ip.String())
		}
	case "protocol":
		return always(strings.ToUpper(string(s.socket.protocol)))
	}
	s.fail(d, "mmgate cannot follow $%s here; it follows map, geo and set over the TLS hello, the client's address and the port", name)
	return always("")
}

// ofHello returns values if nginx has read the hello that a variable comes from, and else "".
func (s *session) ofHello(d *directive, name string, values []branch) []branch {
	preread := strings.HasPrefix(name, "ssl_preread_")
	switch {
	case preread && !s.socket.prereads():
		s.note(d, "ssl_preread is off, so $%s is always empty; this config routes as nginx does then", name)
		return always("")
	case !preread && !s.socket.ssl:
		return always("")
	case preread && s.socket.ssl:
		s.fail(d, "with listen … ssl, $%s comes from a second handshake inside the first, which mmgate does not read; use $ssl_server_name", name)
	case len(named(s.open, "set")) > 0:
		s.fail(d, "set runs before nginx has read the hello, so $%s is empty there; use the variable in proxy_pass itself", name)
	}
	return values
}
