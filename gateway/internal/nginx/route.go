package nginx

import (
	"cmp"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// refused is the value of a route that leads to no pool.
const refused = ""

// routes returns the pools that the clients of a port go to.
func (s *session) routes() []branch {
	servers := s.socket.servers
	if len(servers) == 1 {
		return s.serverRoutes()
	}
	var names []entry
	owners := map[*directive]*session{}
	for _, server := range servers {
		inner := *s
		inner.scope = server
		for _, name := range s.serverNames(server) {
			taken := slices.ContainsFunc(names, func(e entry) bool { return e.key.text == name.key.text })
			if !taken && s.canBeName(name) {
				names, owners[name.directive] = append(names, name), &inner
			}
		}
		s.spend(len(names))
	}
	byPrecedence(names)
	var list []branch
	for _, name := range names {
		list = append(list, branch{when: condition{name: name.key}, from: name.directive})
	}
	return s.expand(s.socket.listen, append(list, branch{}), func(b branch) []branch { return cmp.Or(owners[b.from], s).serverRoutes() })
}

// serverNames returns the names by which a client reaches a server. One that sends no name stays with the default server.
func (c *converter) serverNames(server scope) (names []entry) {
	for _, d := range server.own("server_name") {
		for _, name := range d.args {
			switch {
			case strings.HasPrefix(name, "~"):
				names = append(names, entry{c.regexp(d, "~*"+name[1:]), d})
			case strings.Contains(name, "$"):
				c.fail(d, "%s is known only to nginx; write the name", name)
			case name != "_" && name != "":
				names = append(names, entry{wildcard(name), d})
			}
		}
	}
	return names
}

// serverRoutes returns the pools of one server.
func (s *session) serverRoutes() []branch {
	passes := s.own("proxy_pass")
	if s.socket.ssl && s.on("ssl_reject_handshake") {
		s.warn(s.one("ssl_reject_handshake"), "mmgate closes these clients after the handshake, so they see a certificate")
		return always(refused)
	}
	if len(passes) == 0 {
		if answer := s.one("return"); answer.arg() != "" {
			s.lose(answer, "mmgate only relays, so these clients are closed with no answer")
		}
		return always(refused)
	}
	pass := passes[0]
	if !strings.Contains(pass.arg(), "$") {
		return always(s.poolFor(target{text: pass.arg(), from: pass}))
	}
	return s.expand(pass, s.evaluate(pass, pass.arg()), func(b branch) []branch {
		t := target{text: b.value, from: cmp.Or(b.from, pass), computed: true}
		if name := b.when.name; name != nil && name.re == nil {
			t.text, t.serverName = strings.ReplaceAll(t.text, nameOfHello, name.text), name.text
		}
		if alpn := b.when.alpn; alpn != nil && alpn.re == nil {
			t.text = strings.ReplaceAll(t.text, alpnOfHello, alpn.text)
		}
		if strings.Contains(t.text, "${") {
			return s.chosenByClient(t)
		}
		return always(s.poolFor(t))
	})
}

// chosenByClient routes to a target that holds text from the hello. nginx looks
// for an upstream of that name and, if the target has a port, for a host.
func (s *session) chosenByClient(t target) []branch {
	host, port, err := net.SplitHostPort(t.text)
	if err == nil && host == nameOfHello && !strings.Contains(port, "$") {
		return always(s.poolByServerName(t, port))
	}
	placeholder := variable.FindString(t.text)
	before, after, _ := strings.Cut(t.text, placeholder)
	if strings.ContainsAny(before+after, ":$") || placeholder != nameOfHello && placeholder != alpnOfHello {
		s.fail(t.from, "mmgate cannot build an address such as %s; list the targets in a map", t.text)
		return always(refused)
	}
	var list []branch
	for _, name := range slices.Sorted(maps.Keys(s.upstreams)) {
		rest, starts := strings.CutPrefix(name, strings.ToLower(before))
		sent, ends := strings.CutSuffix(rest, strings.ToLower(after))
		if !starts || !ends {
			continue
		}
		when, upstream := condition{alpn: exactly(sent)}, target{text: name, from: t.from}
		if placeholder == nameOfHello {
			when, upstream.serverName = condition{name: exactly(sent)}, sent
		}
		if when.name == nil || s.canBeName(entry{when.name, s.upstreams[name]}) {
			list = append(list, branch{when: when, value: s.poolFor(upstream)})
		}
	}
	return append(list, branch{value: refused})
}

// rule is one [[listen.rule]].
type rule struct {
	names, alpn []string
	versions    versionSet
	sends       string
	clients     []netip.Prefix
	to          string
}

// rulesFor returns the rules for all of a list's branches but the last.
func rulesFor(routes []branch, terminated bool) []rule {
	var list []rule
	add := func(r rule) {
		if n := len(list) - 1; n >= 0 && list[n].differsOnlyByName(r) {
			list[n].names = append(list[n].names, r.names...)
		} else {
			list = append(list, r)
		}
	}
	for _, b := range routes[:len(routes)-1] {
		r := rule{to: b.value, versions: b.when.versions}
		if b.when.clients != nil {
			r.clients = b.when.clients.Prefixes()
		}
		// To nginx, a client that does not speak TLS has an empty name and an empty list of protocols.
		readsHello := b.when.name != nil || b.when.alpn != nil
		if readsHello && !terminated && r.versions == 0 && b.when.name.matches("") && b.when.alpn.matches("") {
			add(rule{to: r.to, clients: r.clients, sends: "other"})
		}
		if b.when.name != nil {
			r.names = []string{nameEntry(b.when.name)}
		}
		if b.when.alpn != nil {
			r.alpn = []string{alpnEntry(b.when.alpn)}
		}
		if r.versions == allVersions {
			r.versions = 0
			if !readsHello && !terminated {
				r.sends = "tls"
			}
		}
		add(r)
	}
	return list
}

func (r rule) differsOnlyByName(other rule) bool {
	return len(r.names) > 0 && len(other.names) > 0 && r.to == other.to && r.versions == other.versions &&
		slices.Equal(r.alpn, other.alpn) && slices.Equal(r.clients, other.clients)
}

// nameEntry spells a pattern for a rule, whose regular expressions ignore case.
func nameEntry(p *pattern) string {
	if p.isRegexp() {
		return "~" + strings.TrimPrefix(p.text[1:], "(?i)")
	}
	return p.text
}

// alpnEntry spells a pattern for a rule. nginx compares the client's whole list, not one protocol of it.
func alpnEntry(p *pattern) string {
	switch {
	case p.re != nil:
		return "~" + p.re.String()
	case p.text == "":
		return ""
	}
	return "~(?i)^" + quoteRegexp(p.text) + "$"
}

// shortForm returns the sni table that routes as the branches before the last do, or nil.
func shortForm(routes []branch) (sni settings) {
	rank, seen := 0, map[string]bool{}
	for _, b := range routes[:len(routes)-1] {
		name := b.when.name
		if name == nil || b.when != (condition{name: name}) || b.value == refused {
			return nil
		}
		bare := strings.TrimPrefix(name.text, ".")
		if name.text == "" || name.isRegexp() || name.rank() < rank || seen[bare] {
			return nil
		}
		rank, seen[bare] = name.rank(), true
		sni.add(name.text, b.value, nil)
	}
	return sni
}
