// Package hostaddr knows the addresses of this host's interfaces, and which addresses are public.
package hostaddr

import (
	"cmp"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"
)

// maxAge bounds both how stale the list is and how often strangers can make us ask the kernel.
const maxAge = 100 * time.Millisecond

// A snapshot never changes.
type snapshot struct {
	addrs   []netip.Addr
	subnets []netip.Prefix
	read    time.Time
}

var (
	latest  atomic.Pointer[snapshot]
	reading sync.Mutex
)

func current() *snapshot {
	if s := latest.Load(); s != nil && time.Since(s.read) < maxAge {
		return s
	}
	reading.Lock()
	defer reading.Unlock()
	old := cmp.Or(latest.Load(), new(snapshot))
	if time.Since(old.read) < maxAge {
		return old
	}
	list, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	s := &snapshot{read: time.Now()}
	for _, entry := range list {
		ip, _ := netip.AddrFromSlice(entry.IP) // the kernel gives 4 or 16 bytes
		bits, _ := entry.Mask.Size()
		s.addrs, s.subnets = append(s.addrs, ip.Unmap()), append(s.subnets, netip.PrefixFrom(ip.Unmap(), bits))
	}
	if err != nil { // as when descriptors run out; the last list is the best that we have
		s.addrs, s.subnets = old.addrs, old.subnets
	}
	latest.Store(s)
	return s
}

// Own returns the addresses that this host's interfaces have now. The caller must not change the slice.
func Own() []netip.Addr { return current().addrs }

// IsOwn reports whether ip is a loopback address or that of an interface.
func IsOwn(ip netip.Addr) bool {
	return ip.IsLoopback() || slices.Contains(Own(), ip.WithZone(""))
}

// OnOneLink reports whether two hosts are in one of this host's subnets, and so reach each other directly.
func OnOneLink(a, b netip.Addr) bool {
	return slices.ContainsFunc(current().subnets, func(p netip.Prefix) bool { return hasHost(p, a) && hasHost(p, b) })
}

func hasHost(subnet netip.Prefix, ip netip.Addr) bool {
	broadcast := ip.Is4() && subnet.Bits() < 31 && !subnet.Contains(ip.Next())
	return subnet.Contains(ip) && !broadcast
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
