package nginx

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"go4.org/netipx"
)

// condition describes some clients, in terms of nginx's variables. The zero value is all of them.
type condition struct {
	name, alpn *pattern
	versions   versionSet    // 0: any
	clients    *netipx.IPSet // nil: any
}

// versionSet has a bit for each entry of tlsVersions.
type versionSet uint8

// tlsVersions pairs nginx's names with ours.
var tlsVersions = []struct{ nginx, ours string }{
	{"SSLv3", "ssl3"}, {"TLSv1", "1.0"}, {"TLSv1.1", "1.1"}, {"TLSv1.2", "1.2"}, {"TLSv1.3", "1.3"},
}

const allVersions versionSet = 1<<5 - 1

func (v versionSet) names() (names []string) {
	for i, version := range tlsVersions {
		if v&(1<<i) != 0 {
			names = append(names, version.ours)
		}
	}
	return names
}

// pattern is a key of a map, or a server_name.
type pattern struct {
	text string         // "example.org", "*.example.org", ".example.org", "www.*", or "~" and a regular expression
	re   *regexp.Regexp // nil: text itself is the only match
}

func exactly(text string) *pattern { return &pattern{text: strings.ToLower(text)} }

// wildcard returns the pattern of a name that may start with "*." or ".", or end with ".*".
func wildcard(text string) *pattern {
	p := exactly(text)
	if rest, ok := strings.CutPrefix(p.text, "*."); ok {
		p.re = regexp.MustCompile(`(?i)\.` + quoteRegexp(rest) + `$`)
	} else if rest, ok := strings.CutPrefix(p.text, "."); ok {
		p.re = regexp.MustCompile(`(?i)(^|\.)` + quoteRegexp(rest) + `$`)
	} else if rest, ok := strings.CutSuffix(p.text, ".*"); ok {
		p.re = regexp.MustCompile(`(?i)^` + quoteRegexp(rest) + `\.`)
	}
	return p
}

func quoteRegexp(text string) string { return regexp.QuoteMeta(strings.ToValidUTF8(text, "?")) }

func (p *pattern) isRegexp() bool { return p.re != nil && strings.HasPrefix(p.text, "~") }

// matches is true of a nil pattern. As in nginx, no regular expression is tried on an empty text.
func (p *pattern) matches(text string) bool {
	switch {
	case p == nil:
		return true
	case p.re == nil:
		return strings.EqualFold(p.text, text)
	}
	return text != "" && p.re.MatchString(text)
}

// rank orders patterns as nginx tries them: exact names, the longest leading
// wildcard, the longest trailing wildcard, and then regular expressions.
func (p *pattern) rank() int {
	const mostLabels = 1 << 16
	switch labels := strings.Count(p.text, "."); {
	case p.re == nil:
		return 0
	case p.isRegexp():
		return 3 * mostLabels
	case strings.HasSuffix(p.text, "*"):
		return 2*mostLabels - labels
	default:
		return mostLabels - labels
	}
}

// overlap is what two conditions have in common.
type overlap int

const (
	some    overlap = iota
	none            // no client meets both
	unknown         // no single rule says "both"
)

func bothPatterns(a, b *pattern) (*pattern, overlap) {
	switch {
	case a == nil:
		return b, some
	case b == nil, a.text == b.text:
		return a, some
	case a.re == nil && b.matches(a.text):
		return a, some
	case b.re == nil && a.matches(b.text):
		return b, some
	case a.re == nil, b.re == nil:
		return nil, none
	}
	return nil, unknown
}

// and returns the condition of the clients that meet both a and b.
func (a condition) and(b condition) (condition, overlap) {
	name, ofNames := bothPatterns(a.name, b.name)
	alpn, ofALPN := bothPatterns(a.alpn, b.alpn)
	both := condition{name: name, alpn: alpn, versions: a.versions | b.versions, clients: bothSets(a.clients, b.clients)}
	if a.versions != 0 && b.versions != 0 {
		if both.versions = a.versions & b.versions; both.versions == 0 {
			return both, none
		}
	}
	if ofNames == none || ofALPN == none || both.clients != nil && len(both.clients.Ranges()) == 0 {
		return both, none
	}
	return both, max(ofNames, ofALPN)
}

func bothSets(a, b *netipx.IPSet) *netipx.IPSet {
	if a == nil {
		return b
	} else if b == nil {
		return a
	}
	var both netipx.IPSetBuilder
	both.AddSet(a)
	both.Intersect(b)
	return built(&both)
}

func setOf(prefixes ...netip.Prefix) *netipx.IPSet {
	var set netipx.IPSetBuilder
	for _, p := range prefixes {
		set.AddPrefix(p)
	}
	return built(&set)
}

func built(b *netipx.IPSetBuilder) *netipx.IPSet {
	set, _ := b.IPSet() // the error only lists invalid input, which was reported when it was parsed
	return set
}

// branch is the value that an expression has for some clients. In a list of
// branches the first that fits wins, and the last fits everyone.
type branch struct {
	when  condition
	value string
	from  *directive // the entry that gave the value, or nil
}

func always(value string) []branch { return []branch{{value: value}} }

// simplify joins neighbours that have one value and differ only in the versions or only in the clients.
func simplify(list []branch) []branch {
	var short []branch
	for _, b := range list {
		if len(short) > 0 {
			last := &short[len(short)-1]
			if joined, ok := either(last.when, b.when); ok && last.value == b.value {
				last.when = joined
				continue
			}
		}
		short = append(short, b)
	}
	if i := slices.IndexFunc(short, func(b branch) bool { return b.when == condition{} }); i >= 0 {
		return short[:i+1]
	}
	return short
}

func either(a, b condition) (condition, bool) {
	switch {
	case a.name != b.name || a.alpn != b.alpn:
		return a, false
	case a.clients == b.clients && a.versions != 0 && b.versions != 0:
		a.versions |= b.versions
		return a, true
	case a.versions == b.versions && a.clients != nil && b.clients != nil:
		var union netipx.IPSetBuilder
		union.AddSet(a.clients)
		union.AddSet(b.clients)
		a.clients = built(&union)
		return a, true
	}
	return a, false
}
