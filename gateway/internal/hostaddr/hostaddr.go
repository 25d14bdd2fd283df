// Package hostaddr knows the addresses of this host's interfaces, and which addresses are public.
package hostaddr

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
)

// maxAge bounds both how stale the list is and how often strangers can make us ask the kernel.
const maxAge = 100 * time.Millisecond

var cache struct {
	sync.Mutex
	addrs []netip.Addr
	read  time.Time
}

// Own returns the addresses that this host's interfaces have now. The caller must not change the slice.
func Own() []netip.Addr {
	cache.Lock()
	defer cache.Unlock()
	if time.Since(cache.read) < maxAge {
		return cache.addrs
	}
	list, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	cache.read = time.Now()
	if err != nil { // as when descriptors run out; the last list is the best that we have
		return cache.addrs
	}
	cache.addrs = make([]netip.Addr, len(list))
	for i, entry := range list {
		ip, _ := netip.AddrFromSlice(entry.IP) // the kernel gives 4 or 16 bytes
		cache.addrs[i] = ip.Unmap()
	}
	return cache.addrs
}

// IsOwn reports whether ip is a loopback address or that of an interface.
func IsOwn(ip netip.Addr) bool {
	return ip.IsLoopback() || slices.Contains(Own(), ip.WithZone(""))
}

var (
	global6 = netip.MustParsePrefix("2000::/3")

	// unrouted4 is what the internet does not route, beyond the ranges that package netip knows.
	unrouted4 = []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/8"),
		netip.MustParsePrefix("100.64.0.0/10"), // carrier-grade NAT, and Tailscale
		netip.MustParsePrefix("192.0.0.0/24"),  // 464XLAT and DS-Lite
		netip.MustParsePrefix("198.18.0.0/15"), // for benchmarks, and taken by tunnel programs
		netip.MustParsePrefix("240.0.0.0/4"),
	}
)

// IsPublic reports whether clients on the internet can reach ip. The documentation ranges count as public.
func IsPublic(ip netip.Addr) bool {
	if !ip.Is4() {
		return global6.Contains(ip)
	}
	unrouted := slices.ContainsFunc(unrouted4, func(p netip.Prefix) bool { return p.Contains(ip) })
	return ip.IsGlobalUnicast() && !ip.IsPrivate() && !unrouted
}
