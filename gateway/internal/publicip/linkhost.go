package publicip

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"mmgate/gateway/internal/hostaddr"
)

// A Listening holds the addresses that clients' listeners are bound to. An invalid one covers both families.
type Listening []netip.Addr

// Local returns the best address of this host that the listeners cover, public or not. It asks nobody.
func (l Listening) Local() netip.Addr {
	if ip, ok := l.best(hostaddr.Own()); ok {
		return ip
	}
	if len(l) > 0 && l[0].Is6() {
		return netip.IPv6Loopback()
	}
	return netip.AddrFrom4([4]byte{127, 0, 0, 1})
}

// Public returns the address at which clients on the internet reach the listeners, and whether STUN told it.
// configured6 stands in for STUN on a host that has only IPv6. ctx is as for Lookup.
func (l Listening) Public(ctx context.Context, servers []string, configured6 netip.Addr) (ip netip.Addr, learnt bool, err error) {
	local, ok := l.best(hostaddr.Own())
	switch {
	case !ok:
		return ip, false, errors.New("the gateway listens on no address of this host but loopback")
	case local.Is6() && configured6.IsValid():
		return configured6, false, nil
	case hostaddr.IsPublic(local):
		return local, false, nil
	}
	if ip, err = Lookup(ctx, servers, l.source(local)); err != nil {
		return ip, false, fmt.Errorf("%v is a private address, and %w", local, err)
	}
	return ip, true, nil
}

// best prefers even a private IPv4 address to a public IPv6 one, since many customers have no IPv6.
func (l Listening) best(own []netip.Addr) (netip.Addr, bool) {
	var covered []netip.Addr
	for _, bound := range l {
		if bound.IsValid() && !bound.IsUnspecified() {
			covered = append(covered, bound)
			continue
		}
		for _, ip := range own {
			if !bound.IsValid() || bound.Is4() == ip.Is4() {
				covered = append(covered, ip)
			}
		}
	}
	for _, is4 := range []bool{true, false} {
		for _, fits := range []func(netip.Addr) bool{hostaddr.IsPublic, netip.Addr.IsGlobalUnicast} {
			for _, ip := range covered {
				if ip.Is4() == is4 && fits(ip) {
					return ip, true
				}
			}
		}
	}
	return netip.Addr{}, false
}

// source is where to ask from. For a wildcard listener the kernel chooses, since local may be
// the address of a container bridge or a VPN, with no way out.
func (l Listening) source(local netip.Addr) netip.Addr {
	switch {
	case slices.Contains(l, local):
		return local
	case local.Is4():
		return netip.IPv4Unspecified()
	}
	return netip.IPv6Unspecified()
}
