package nginx

import (
	"cmp"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"mmgate/gateway/internal/config"
)

// entry is a line of a map, or one name of a server.
type entry struct {
	key *pattern // nil for the default
	*directive
}

// byPrecedence orders entries as nginx tries them. Regular expressions keep their order.
func byPrecedence(entries []entry) {
	slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Compare(a.key.rank(), b.key.rank()) })
}

// readMap returns the entries in the order in which nginx tries them, with the default last.
func (c *converter) readMap(table *directive) []entry {
	c.spend(len(table.block))
	var entries []entry
	otherwise := entry{directive: &directive{name: "default", file: table.file, line: table.line}}
	wildcards := false
	for _, d := range table.block {
		switch key := strings.TrimPrefix(d.name, `\`); {
		case len(d.args) == 0 && (d.name == "hostnames" || d.name == "volatile"):
			wildcards = wildcards || d.name == "hostnames"
		case len(d.args) != 1:
			c.fail(d, `a map's entry has a name and one value; is a ";" missing?`)
		case d.name == "default":
			otherwise.directive = d
		case strings.HasPrefix(d.name, "~"):
			entries = append(entries, entry{c.regexp(d, d.name), d})
		case wildcards:
			entries = append(entries, entry{wildcard(key), d})
		default:
			entries = append(entries, entry{exactly(key), d})
		}
	}
	byPrecedence(entries)
	return append(entries, otherwise)
}

// regexp reads "~expression", or "~*expression" which ignores case.
func (c *converter) regexp(d *directive, word string) *pattern {
	c.spend(100 + len(word))
	expression := word[1:]
	if rest, ok := strings.CutPrefix(expression, "*"); ok {
		expression = "(?i)" + rest
	}
	re, err := regexp.Compile(expression)
	if err != nil {
		c.fail(d, "mmgate's regular expressions (RE2) have no lookaround and no backreferences: %v", err)
		return exactly(word)
	}
	return &pattern{"~" + expression, re}
}

// mapped returns the values of the variable that a map sets.
func (s *session) mapped(table *directive) []branch {
	entries := s.readMap(table)
	chosen := s.expand(table, s.evaluate(table, table.arg()), func(key branch) []branch { return s.lookUp(table, entries, key.value) })
	return s.expand(table, chosen, func(b branch) []branch { return s.evaluate(cmp.Or(b.from, table), b.value) })
}

// lookUp returns the words that a map gives for a key, which may hold a placeholder.
func (s *session) lookUp(table *directive, entries []entry, key string) []branch {
	s.spend(len(entries))
	if !strings.Contains(key, "${") {
		e := entries[slices.IndexFunc(entries, func(e entry) bool { return e.key.matches(key) })]
		return []branch{{value: e.withCaptures(key), from: e.directive}}
	}
	if key != nameOfHello && key != alpnOfHello && key != addrOfPeer && len(entries) > 1 {
		s.fail(table, "mmgate cannot match %s as one text; use a map for each variable, and name one map in another's values", table.arg())
		return always("")
	}
	var list []branch
	for _, e := range entries {
		b := branch{value: e.arg(), from: e.directive}
		possible := true
		switch {
		case e.key == nil:
		case key == nameOfHello:
			b.when.name, possible = e.key, s.canBeName(e)
		case key == alpnOfHello:
			b.when.alpn = e.key
		default:
			prefix := s.addresses(e)
			b.when.clients, possible = setOf(prefix), prefix.IsValid()
		}
		if possible {
			list = append(list, b)
		}
	}
	return list
}

// withCaptures returns the entry's value, with what its regular expression captures in key.
func (e entry) withCaptures(key string) string {
	if e.key == nil || !e.key.isRegexp() {
		return e.arg()
	}
	captured := e.key.re.FindStringSubmatch(key)
	return capture.ReplaceAllStringFunc(e.arg(), func(reference string) string {
		name := strings.Trim(reference, "${}")
		i, err := strconv.Atoi(name)
		if err != nil {
			i = e.key.re.SubexpIndex(name)
		}
		if i < 0 || i >= len(captured) {
			return reference
		}
		return captured[i]
	})
}

var capture = regexp.MustCompile(`\$([1-9]|\w+|\{\w+\})`)

// canBeName reports whether the name in some hello can match an entry.
func (c *converter) canBeName(e entry) bool {
	if e.key.text == "" || e.key.isRegexp() {
		return true
	}
	if e.key.re == nil && (strings.Contains(e.key.text, "*") || strings.HasPrefix(e.key.text, ".")) {
		c.note(e.directive, `is left out: with no "hostnames;" above it, nginx never matches it either`)
		return false
	}
	if _, err := config.ParseServerName(e.key.text); err != nil {
		c.note(e.directive, "%q is left out, as it is no host name that a client would send", e.key.text)
		return false
	}
	return true
}

// leadingOctets matches a regular expression for the start of an IPv4 address, such as ^10\.1\. or ^10\.1\..*
var leadingOctets = regexp.MustCompile(`^~(?:\(\?i\))?\^((?:\d{1,3}\\\.){1,3})(?:\.[*+]\$?)?$`)

// addresses returns the clients whose address, as text, matches an entry. It is invalid if there are none.
func (s *session) addresses(e entry) netip.Prefix {
	if s.socket.addr.DualStack() {
		s.fail(e.directive, "with ipv6only=off nginx spells an IPv4 client ::ffff:192.0.2.1, and mmgate does not; use geo instead of map")
	}
	if e.key.re == nil {
		ip, err := netip.ParseAddr(e.key.text)
		if err != nil || ip.String() != e.key.text {
			s.note(e.directive, "is left out: a map compares text, so nginx never matches it either; subnets need geo")
			return netip.Prefix{}
		}
		return netip.PrefixFrom(ip, ip.BitLen())
	}
	if m := leadingOctets.FindStringSubmatch(e.key.text); m != nil {
		octets := strings.Count(m[1], ".")
		ip, _ := netip.ParseAddr(strings.ReplaceAll(m[1], `\`, "") + strings.Repeat("0.", 3-octets) + "0") // invalid if no address starts so
		return netip.PrefixFrom(ip, 8*octets)
	}
	s.fail(e.directive, "mmgate matches an address by its subnet, not by a pattern; use geo instead of map")
	return netip.Prefix{}
}
