// Package limit decides who gets in, and how fast: by prefix, by the connections
// and the rate of each address, and by the bytes a second of each connection.
package limit

import (
	"cmp"
	"net/netip"
	"slices"
	"sort"
)

// Set is a set of addresses. It is never changed, and a nil Set is empty.
type Set struct {
	rules []rule // by first address, then from wide to narrow
	rest  bool   // whether addresses under no rule belong
}

type rule struct {
	prefix netip.Prefix
	parent int32 // the narrowest rule around this one, or -1
	in     bool
}

// NewSet returns the addresses that lie in any of the prefixes.
func NewSet(prefixes []netip.Prefix) *Set {
	if len(prefixes) == 0 {
		return nil
	}
	return Allowed(prefixes, nil)
}

// Allowed returns the addresses that a pair of access lists lets in. The most
// specific prefix wins, and deny wins a tie. An address in neither list gets in
// only if allow is empty.
func Allowed(allow, deny []netip.Prefix) *Set {
	s := &Set{rules: make([]rule, 0, len(allow)+len(deny)), rest: len(allow) == 0}
	for i, p := range slices.Concat(deny, allow) {
		if p.IsValid() {
			s.rules = append(s.rules, rule{prefix: canonical(p), in: i >= len(deny)})
		}
	}
	slices.SortStableFunc(s.rules, func(a, b rule) int {
		return cmp.Or(a.prefix.Addr().Compare(b.prefix.Addr()), a.prefix.Bits()-b.prefix.Bits())
	})
	s.rules = slices.CompactFunc(s.rules, func(a, b rule) bool { return a.prefix == b.prefix })
	for i := range s.rules {
		s.rules[i].parent = s.around(int32(i-1), s.rules[i].prefix.Addr())
	}
	return s
}

// Contains reports whether ip belongs to the set. A mapped address counts as IPv4.
func (s *Set) Contains(ip netip.Addr) bool {
	if s == nil {
		return false
	}
	if len(s.rules) == 0 {
		return s.rest
	}
	ip = ip.Unmap().WithZone("")
	after := sort.Search(len(s.rules), func(i int) bool { return ip.Less(s.rules[i].prefix.Addr()) })
	if i := s.around(int32(after-1), ip); i >= 0 {
		return s.rules[i].in
	}
	return s.rest
}

// around returns the narrowest rule that holds ip, given the last one that
// starts at or before it. Prefixes nest, so it is that one or an ancestor.
func (s *Set) around(i int32, ip netip.Addr) int32 {
	for i >= 0 && !s.rules[i].prefix.Contains(ip) {
		i = s.rules[i].parent
	}
	return i
}

// canonical clears a prefix's host bits, and unmaps one of mapped addresses.
func canonical(p netip.Prefix) netip.Prefix {
	const mappedBits = 96
	if p.Addr().Is4In6() && p.Bits() >= mappedBits {
		p = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-mappedBits)
	}
	return p.Masked()
}
