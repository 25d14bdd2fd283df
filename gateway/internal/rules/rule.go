// Package rules chooses a client's pool from a listener's ordered list of rules. It does no I/O.
package rules

import (
	"cmp"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// Rule sends the clients that meet all of its conditions to a pool, or refuses them.
// A condition is met if any of its entries fits, or if it has none.
type Rule struct {
	Clients []netip.Prefix
	Ports   []Ports
	Sends   Sends

	// These three fit only a TLS hello.
	//
	// A name is in lower case: "example.org", "*.example.org" (any name below it), ".example.org" (both
	// of those), "www.*", "*" (any hello), "" (a hello with no name), or "~" and a regular expression.
	Names []string
	// An entry is a protocol that the client offers, "" if it offers none, or "~" and a regular
	// expression for its whole list, joined by commas.
	ALPN     []string
	Versions []uint16

	To     string
	Refuse bool
}

// NeedsHello reports whether only a TLS hello can fit r.
func (r *Rule) NeedsHello() bool { return len(r.Names)+len(r.ALPN)+len(r.Versions) > 0 }

// Ports is a range of ports, with both of its ends.
type Ports struct{ First, Last uint16 }

// Contains reports whether port lies in p.
func (p Ports) Contains(port uint16) bool { return p.First <= port && port <= p.Last }

// Overlaps reports whether some port lies in both p and q.
func (p Ports) Overlaps(q Ports) bool { return p.First <= q.Last && q.First <= p.Last }

// Sends is a set of ways in which a client may begin.
type Sends uint8

// The ways to begin.
const (
	TLS     Sends = 1 << iota // a whole ClientHello
	Other                     // any other bytes
	Nothing                   // it waits for the server to speak

	// Unread stands for a client whose bytes have not been looked at.
	Unread   Sends = 0
	anything       = TLS | Other | Nothing
)

// Versions are the TLS versions, by their names in the config.
var Versions = map[string]uint16{"ssl3": 0x300, "1.0": 0x301, "1.1": 0x302, "1.2": 0x303, "1.3": 0x304}

// IsRegexp reports whether an entry of Names or ALPN is a regular expression.
func IsRegexp(entry string) bool { return strings.HasPrefix(entry, "~") }

// CheckRegexp returns what is wrong with such an entry.
func CheckRegexp(entry string) error {
	_, err := regexp.Compile(entry[1:])
	return err
}

// ForNames returns the rules that send each name to the pool of the pattern that fits it best, as
// nginx's server_name and "map … hostnames" do: the name itself, then the longest "*.example.org",
// then the longest "www.*", then "*". The pool "" refuses. No pattern is a regular expression.
func ForNames(pools map[string]string) (list []Rule) {
	plain := map[string]string{}
	for pattern, pool := range pools {
		for _, part := range spellOut(pattern) {
			if _, spelled := pools[part]; part == pattern || !spelled {
				plain[part] = pool
			}
		}
	}
	patterns := slices.SortedFunc(maps.Keys(plain), func(a, b string) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(plain[a], plain[b]), cmp.Compare(a, b))
	})
	for _, pattern := range patterns {
		pool := plain[pattern]
		if len(list) == 0 || list[len(list)-1].To != pool {
			list = append(list, Rule{To: pool, Refuse: pool == ""})
		}
		last := &list[len(list)-1]
		last.Names = append(last.Names, pattern)
	}
	return list
}

// spellOut returns the two patterns that ".example.org" stands for, and any other as it is.
func spellOut(pattern string) []string {
	if name, ok := strings.CutPrefix(pattern, "."); ok {
		return []string{name, "*" + pattern}
	}
	return []string{pattern}
}

// rank orders patterns from the most specific. No name fits two patterns of one rank.
func rank(pattern string) int {
	const mostLabels = 256
	switch labels := strings.Count(pattern, "."); {
	case strings.HasPrefix(pattern, "*."):
		return mostLabels - labels
	case strings.HasSuffix(pattern, "*"):
		return 2*mostLabels - labels
	default:
		return 0
	}
}
