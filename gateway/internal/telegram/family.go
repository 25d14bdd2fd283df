package telegram

import (
	"net/netip"
	"slices"
)

// Family says which IP family is tried first. The other is still tried.
type Family uint8

// The values of telegram.prefer.
const (
	Auto Family = iota // the family of the first address listed
	IPv4
	IPv6
)

// Order returns addrs without repeats, starting with family f and then
// alternating, so that a dead family delays the other by one attempt at most.
func (f Family) Order(addrs []netip.AddrPort) []netip.AddrPort {
	if len(addrs) == 0 {
		return nil
	}
	v4First := f == IPv4 || f == Auto && addrs[0].Addr().Unmap().Is4()
	var first, second []netip.AddrPort
	for _, a := range addrs {
		a = netip.AddrPortFrom(a.Addr().Unmap(), a.Port())
		list := &second
		if a.Addr().Is4() == v4First {
			list = &first
		}
		if !slices.Contains(*list, a) {
			*list = append(*list, a)
		}
	}
	order := make([]netip.AddrPort, 0, len(addrs))
	for i := range max(len(first), len(second)) {
		if i < len(first) {
			order = append(order, first[i])
		}
		if i < len(second) {
			order = append(order, second[i])
		}
	}
	return order
}
