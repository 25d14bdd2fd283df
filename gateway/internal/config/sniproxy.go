package config

import (
	"fmt"
	"net/netip"
	"strings"

	"mmgate/gateway/internal/sniproxy"
	"mmgate/gateway/internal/upstream"
)

// readDNS reads how a pool looks up host names.
func readDNS(t *table) upstream.DNS {
	family := readOr(t.get("resolve_family"), "any", oneOf("any", "ipv4", "ipv6"))
	return upstream.DNS{
		Servers: readList(t.get("resolver"), text(ParseDNSServer)),
		Network: map[string]string{"ipv4": "ip4", "ipv6": "ip6"}[family],
	}
}

// ParseDNSServer reads an IP address, with a port unless that is 53.
func ParseDNSServer(s string) (netip.AddrPort, error) {
	if ip, err := netip.ParseAddr(strings.Trim(s, "[]")); err == nil {
		return netip.AddrPortFrom(ip, 53), nil
	}
	server, err := netip.ParseAddrPort(s)
	if err != nil || server.Port() == 0 {
		return server, fmt.Errorf(`%s is not the IP address of a DNS server; write it like "192.0.2.53" or "[::1]:5353"`, quote(s))
	}
	return server, nil
}

// readSNIProxy returns nil unless the pool dials the host that each client names.
func readSNIProxy(t *table) *sniproxy.Options {
	port := readOr(t.get("server_name_port"), 0, integer(1, 65535))
	allowed := readList(t.get("allowed_addresses"), text(ParsePrefix))
	if !t.has("server_name_port") {
		if t.has("allowed_addresses") {
			t.peek("allowed_addresses").fail("applies only with server_name_port; for clients, use the listener's allow")
		}
		return nil
	}
	for _, key := range []string{"backends", "balance", "fallback", "rekey", "health", "tls", "retry_timeout"} {
		if t.has(key) {
			t.peek(key).fail("does not apply to a pool with server_name_port, which dials the host that the client names; remove one of the two")
		}
	}
	if t.peek("source").raw == string(SourceTransparent) {
		t.peek("source").fail(`the named hosts would not answer through this one; use "gateway"`)
	}
	return &sniproxy.Options{Port: uint16(port), Allowed: allowed} //nolint:gosec // checked above
}

// checkRouteSNIProxy is for a pool that the route at v leads to, directly if its name is first.
func checkRouteSNIProxy(l *Listener, v value, p *Pool, first string) {
	switch {
	case p.SNIProxy == nil:
	case p.Name != first:
		v.fail("pool %q has server_name_port, so it cannot be a fallback; name it in to or in a rule", p.Name)
	case l.Protocol != ProtocolTCP || l.TLS != nil:
		v.fail(`pool %q passes on the client's TLS hello; it needs a listener with protocol = "tcp" and no tls`, p.Name)
	}
}
