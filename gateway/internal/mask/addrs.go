package mask

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"

	"mmgate/gateway/internal/hostaddr"
)

const (
	addrsPerFamily = 2
	maxAddrs       = 2 * addrsPerFamily
)

func lookupHost(ctx context.Context, host string) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
}

// probeHost returns the host's addresses, best first, and what the best one showed.
func (s *Site) probeHost(ctx context.Context, m *Mask, last []netip.AddrPort) ([]netip.AddrPort, probeResult) {
	addrs := last // for a lookup that fails
	found, err := m.lookup(ctx, s.Host)
	if err == nil {
		addrs = s.candidates(found)
	}
	if len(addrs) == 0 {
		return nil, probeResult{err: cmp.Or(err, ErrLoop)}
	}
	results := make([]probeResult, len(addrs))
	var probes sync.WaitGroup
	for i, addr := range addrs {
		probes.Go(func() {
			results[i] = s.probe(ctx, i, dialer("tcp", addr.String()))
			results[i].addr = addr
		})
	}
	probes.Wait()
	slices.SortStableFunc(results, func(a, b probeResult) int { return a.rank() - b.rank() })
	addrs = nil
	for _, f := range results {
		if !errors.Is(f.err, ErrLoop) {
			addrs = append(addrs, f.addr)
		}
	}
	return addrs, results[0]
}

// candidates keeps a few addresses of each family, since either may be out of reach.
func (s *Site) candidates(found []netip.Addr) []netip.AddrPort {
	var addrs []netip.AddrPort
	for _, addr := range found {
		addrs = append(addrs, netip.AddrPortFrom(addr.Unmap(), s.Port))
	}
	taken := map[bool]int{}
	return slices.DeleteFunc(withoutOwn(addrs, s.own), func(a netip.AddrPort) bool {
		taken[a.Addr().Is4()]++
		return taken[a.Addr().Is4()] > addrsPerFamily
	})
}

// withoutOwn returns a copy of addrs without those that one of our listeners would answer.
func withoutOwn(addrs, own []netip.AddrPort) []netip.AddrPort {
	return slices.DeleteFunc(slices.Clone(addrs), func(to netip.AddrPort) bool {
		return slices.ContainsFunc(own, func(listener netip.AddrPort) bool { return reaches(to, listener) })
	})
}

func reaches(to, listener netip.AddrPort) bool {
	addr, bound := to.Addr(), listener.Addr().Unmap()
	switch {
	case to.Port() != listener.Port():
		return false
	case !bound.IsValid():
		return isLocal(addr)
	case bound.Is4() != addr.Is4():
		return false
	case bound.IsUnspecified():
		return isLocal(addr)
	}
	return addr == bound || addr.IsUnspecified() && bound.IsLoopback() // the kernel dials loopback for 0.0.0.0
}

func isLocal(addr netip.Addr) bool { return addr.IsUnspecified() || hostaddr.IsOwn(addr) }
