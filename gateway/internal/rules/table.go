package rules

import (
	"cmp"
	"iter"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"go4.org/netipx"

	"mmgate/gateway/internal/sni"
)

// Client is what rules can ask about.
type Client struct {
	Addr  netip.Addr
	Port  uint16 // ours, to which it connected
	Sends Sends  // one way, or Unread
	Hello sni.Hello
}

// Table is a list of rules, ready for matching. It is never changed, and a nil Table is empty.
//
// Names are indexed, so a match costs a lookup for each label of the client's name, and a test for
// each earlier rule that has a regular expression or no name.
type Table struct {
	rules []compiled

	// These hold positions in rules, in order.
	exact     map[string][]int
	suffixes  map[string][]int // by ".example.org"
	prefixes  map[string][]int // by "www.", and "" for any hello
	unindexed []int
}

type compiled struct {
	*Rule
	clients     *netipx.IPSet // nil fits all
	sends       Sends
	nameRegexps []*regexp.Regexp
	alpnRegexps []*regexp.Regexp
}

// NewTable returns nil for no rules. It keeps list, whose regular expressions must have passed CheckRegexp.
func NewTable(list []Rule) *Table {
	if len(list) == 0 {
		return nil
	}
	t := &Table{exact: map[string][]int{}, suffixes: map[string][]int{}, prefixes: map[string][]int{}}
	for i := range list {
		r := compile(&list[i])
		t.rules = append(t.rules, r)
		if len(r.Names) == 0 || len(r.nameRegexps) > 0 {
			t.unindexed = append(t.unindexed, i)
		}
		for pattern := range r.patterns() {
			switch {
			case IsRegexp(pattern):
			case strings.HasSuffix(pattern, "*"):
				prefix := strings.TrimSuffix(pattern, "*")
				t.prefixes[prefix] = append(t.prefixes[prefix], i)
			case strings.HasPrefix(pattern, "*"):
				t.suffixes[pattern[1:]] = append(t.suffixes[pattern[1:]], i)
			default:
				t.exact[pattern] = append(t.exact[pattern], i)
			}
		}
	}
	return t
}

func compile(r *Rule) compiled {
	c := compiled{Rule: r, sends: cmp.Or(r.Sends, anything), nameRegexps: regexps(r.Names, "(?i)"), alpnRegexps: regexps(r.ALPN, "")}
	if r.NeedsHello() {
		c.sends &= TLS
	}
	if len(r.Clients) > 0 {
		var b netipx.IPSetBuilder
		for _, prefix := range r.Clients {
			b.AddPrefix(prefix)
		}
		c.clients, _ = b.IPSet() // the error only lists the invalid prefixes, which hold no address
	}
	return c
}

func regexps(entries []string, flags string) (list []*regexp.Regexp) {
	for _, entry := range entries {
		if IsRegexp(entry) {
			list = append(list, regexp.MustCompile(flags+entry[1:]))
		}
	}
	return list
}

// patterns yields r's names, with ".example.org" spelled out.
func (r *Rule) patterns() iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, name := range r.Names {
			for _, pattern := range spellOut(name) {
				if !yield(pattern) {
					return
				}
			}
		}
	}
}

// Match returns the first rule that fits c, or nil. If c is Unread and the answer depends on its
// bytes, needsBytes is true instead.
func (t *Table) Match(c *Client) (rule *Rule, needsBytes bool) {
	switch {
	case t == nil:
		return nil, false
	case c.Sends == Unread:
		return t.matchUnread(c)
	}
	first := len(t.rules)
	if c.Sends == TLS {
		t.eachIndexed(c.Hello.Name, func(positions []int) {
			first = t.firstBefore(first, positions, func(r *compiled) bool { return r.fitsButForName(c) })
		})
	}
	first = t.firstBefore(first, t.unindexed, func(r *compiled) bool {
		return r.fitsButForName(c) && (len(r.Names) == 0 || matchesAny(r.nameRegexps, c.Hello.Name))
	})
	if first == len(t.rules) {
		return nil, false
	}
	return t.rules[first].Rule, false
}

func (t *Table) matchUnread(c *Client) (rule *Rule, needsBytes bool) {
	for i := range t.rules {
		switch r := &t.rules[i]; {
		case !r.fitsAddresses(c):
		case r.sends == anything:
			return r.Rule, false
		default:
			return nil, true
		}
	}
	return nil, false
}

// eachIndexed visits the rules of each pattern that fits name, apart from regular expressions.
func (t *Table) eachIndexed(name string, visit func(positions []int)) {
	visit(t.exact[name])
	visit(t.prefixes[""])
	for i := 1; i < len(name)-1; i++ {
		if name[i] == '.' {
			visit(t.suffixes[name[i:]])
			visit(t.prefixes[name[:i+1]])
		}
	}
}

// firstBefore returns the first of positions that is below limit and whose rule passes, or else limit.
func (t *Table) firstBefore(limit int, positions []int, passes func(*compiled) bool) int {
	for _, i := range positions {
		if i >= limit {
			break
		}
		if passes(&t.rules[i]) {
			return i
		}
	}
	return limit
}

func (r *compiled) fitsAddresses(c *Client) bool {
	return (len(r.Ports) == 0 || slices.ContainsFunc(r.Ports, func(p Ports) bool { return p.Contains(c.Port) })) &&
		(r.clients == nil || r.clients.Contains(c.Addr.Unmap().WithZone("")))
}

func (r *compiled) fitsButForName(c *Client) bool {
	return r.sends&c.Sends != 0 && r.fitsAddresses(c) &&
		(len(r.Versions) == 0 || slices.Contains(r.Versions, c.Hello.Version)) &&
		(len(r.ALPN) == 0 || r.fitsALPN(c.Hello.ALPN))
}

func (r *compiled) fitsALPN(offered []string) bool {
	for _, entry := range r.ALPN {
		if entry == "" && len(offered) == 0 || !IsRegexp(entry) && slices.Contains(offered, entry) {
			return true
		}
	}
	return len(r.alpnRegexps) > 0 && matchesAny(r.alpnRegexps, strings.Join(offered, ","))
}

// matchesAny is false for no text, as in nginx's map: a client that names nothing fits no expression.
func matchesAny(list []*regexp.Regexp, text string) bool {
	return text != "" && slices.ContainsFunc(list, func(re *regexp.Regexp) bool { return re.MatchString(text) })
}
