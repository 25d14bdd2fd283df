// Package limit decides who gets in, and how fast: by prefix, by the connections
// and the rate of each address, and by the bytes a second of each connection.
package limit

import (
	"net/netip"
	"slices"

	"go4.org/netipx"
)

// Set is a set of addresses. It is never changed, and a nil Set is empty.
type Set struct{ addrs *netipx.IPSet }

// NewSet returns the addresses that lie in any of the prefixes.
func NewSet(prefixes []netip.Prefix) *Set {
	if len(prefixes) == 0 {
		return nil
	}
	return Allowed(prefixes, nil)
}

// Allowed returns the addresses that a pair of access lists lets in. The longest
// prefix wins, and deny wins a tie. An address in neither list gets in only if
// allow is empty.
func Allowed(allow, deny []netip.Prefix) *Set {
	type rule struct {
		prefix netip.Prefix
		allow  bool
	}
	var rules []rule
	for i, p := range slices.Concat(allow, deny) {
		rules = append(rules, rule{unmap(p), i < len(allow)})
	}
	// Each rule overrides those before it, so the longest go last, and among those the denials.
	slices.SortStableFunc(rules, func(a, b rule) int { return a.prefix.Bits() - b.prefix.Bits() })

	var b netipx.IPSetBuilder
	if len(allow) == 0 {
		b.Complement()
	}
	for _, r := range rules {
		if r.allow {
			b.AddPrefix(r.prefix)
		} else {
			b.RemovePrefix(r.prefix)
		}
	}
	addrs, _ := b.IPSet() // the error only lists the invalid prefixes, which hold no address
	return &Set{addrs}
}

// Contains reports whether ip belongs to the set. A mapped address counts as IPv4.
func (s *Set) Contains(ip netip.Addr) bool {
	return s != nil && s.addrs.Contains(ip.Unmap().WithZone(""))
}

// unmap turns a prefix of IPv4-mapped addresses into the IPv4 prefix.
func unmap(p netip.Prefix) netip.Prefix {
	const mappedBits = 96
	if p.Addr().Is4In6() && p.Bits() >= mappedBits {
		return netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-mappedBits)
	}
	return p
}
