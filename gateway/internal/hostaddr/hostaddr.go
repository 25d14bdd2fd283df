// Package hostaddr knows the addresses of this host's interfaces, and which addresses are public.
package hostaddr

import (
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"
)

const (
	// While the list is in steady use it is read again in the background, since the kernel can be
	// slow to answer and the callers are event loops. Only a list older than maxAge is waited for.
	refreshAge = 200 * time.Millisecond
	maxAge     = time.Second

	// maxRechecks bounds how often in a second strangers can make IsOwnNow ask the kernel.
	maxRechecks = 10
)

// A snapshot never changes.
type snapshot struct {
	addrs   []netip.Addr
	subnets []netip.Prefix
	read    time.Time
}

var (
	latest     atomic.Pointer[snapshot]
	refreshing atomic.Bool

	rechecks struct {
		sync.Mutex
		since time.Time
		count int
	}
)

func current() *snapshot {
	s := latest.Load()
	if s == nil || time.Since(s.read) > maxAge {
		return read()
	}
	if time.Since(s.read) <= refreshAge {
		return s
	}
	if refreshing.CompareAndSwap(false, true) {
		go func() {
			read()
			refreshing.Store(false)
		}()
	}
	return s
}

func read() *snapshot {
	list, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	s := &snapshot{read: time.Now()}
	for _, entry := range list {
		ip, _ := netip.AddrFromSlice(entry.IP) // the kernel gives 4 or 16 bytes
		bits, _ := entry.Mask.Size()
		s.addrs, s.subnets = append(s.addrs, ip.Unmap()), append(s.subnets, netip.PrefixFrom(ip.Unmap(), bits))
	}
	if old := latest.Load(); err != nil && old != nil { // as when descriptors run out; the last list is the best that we have
		s.addrs, s.subnets = old.addrs, old.subnets
	}
	latest.Store(s)
	return s
}

// Own returns the addresses of this host's interfaces, as of the last second. The caller must not change the slice.
func Own() []netip.Addr { return current().addrs }

// IsOwn reports whether ip is a loopback address or that of an interface.
func IsOwn(ip netip.Addr) bool {
	return ip.IsLoopback() || slices.Contains(Own(), ip.WithZone(""))
}

// IsOwnNow is IsOwn for a caller that refuses any other address. It also finds one that has just been added.
func IsOwnNow(ip netip.Addr) bool {
	if IsOwn(ip) {
		return true
	}
	if !mayRecheck() {
		return false
	}
	read()
	return IsOwn(ip)
}

func mayRecheck() bool {
	rechecks.Lock()
	defer rechecks.Unlock()
	if time.Since(rechecks.since) > time.Second {
		rechecks.since, rechecks.count = time.Now(), 0
	}
	rechecks.count++
	return rechecks.count <= maxRechecks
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
