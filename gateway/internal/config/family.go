package config

import (
	"net/netip"
	"slices"

	"go4.org/netipx"
)

// checkFamilies finds a listener that would refuse its IPv6 clients, because a transparent dial
// cannot take their address to an IPv4 backend. An MTProto listener serves them from our own address.
func (c *checker) checkFamilies(l *Listener, t *table) {
	if l.Protocol == ProtocolMTProto || l.Addr.IP.Is4() {
		return
	}
	left := admittedIPv6(l) // those whom no rule has surely taken yet
	reported := map[string]bool{}
	report := func(pool string) {
		chain := c.Chain(pool)
		if reported[pool] || len(chain) == 0 || slices.ContainsFunc(chain, (*Pool).mayServeIPv6) {
			return
		}
		reported[pool] = true
		ipv4 := ListenAddr{IP: netip.IPv4Unspecified(), Port: l.Addr.Port, LastPort: l.Addr.LastPort}
		c.Faults = append(c.Faults, t.peek("addr").problem(
			`IPv6 clients are refused, since pool %q dials from the client's address and has only IPv4 backends; `+
				`add an IPv6 backend such as "[::1]:%d", or write addr = "%v", or give the pool source = "proxy-v2" or "gateway"`,
			pool, chain[0].Backends[0].Port, ipv4))
	}
	for _, r := range l.AllRules() {
		clients := left
		if len(r.Clients) > 0 {
			clients = setOf(r.Clients, nil)
		}
		if clients.Overlaps(left) {
			report(r.To)
		}
		if len(r.Ports) == 0 && r.Sends == 0 && !r.NeedsHello() && clients.Overlaps(left) {
			left = setOf(left.Prefixes(), clients.Prefixes())
		}
	}
	if len(left.Ranges()) > 0 {
		report(l.To)
	}
}

func (p *Pool) mayServeIPv6() bool {
	return p.Source != SourceTransparent || slices.ContainsFunc(p.Backends, func(b Backend) bool { return !b.Addr.Addr().Is4() })
}

// admittedIPv6 returns the IPv6 clients that l's access lists may let in.
func admittedIPv6(l *Listener) *netipx.IPSet {
	if len(l.Allow) > 0 {
		return setOf(l.Allow, []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0")})
	}
	return setOf([]netip.Prefix{netip.MustParsePrefix("::/0")}, l.Deny)
}

func setOf(prefixes, except []netip.Prefix) *netipx.IPSet {
	var b netipx.IPSetBuilder
	for _, p := range prefixes {
		b.AddPrefix(p)
	}
	for _, p := range except {
		b.RemovePrefix(p)
	}
	set, _ := b.IPSet() // the error only lists the invalid prefixes, and ParsePrefix returns none
	return set
}
