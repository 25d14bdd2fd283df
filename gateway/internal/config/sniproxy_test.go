package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestMistakesAroundAnSNIProxyAreNamed(t *testing.T) {
	const named = "server_name_port = 443\n"
	for _, c := range []struct{ protocol, pool, want string }{
		{"tcp", named + `backends = "a:1"`, ":7: pool.p.backends: does not apply to a pool with server_name_port"},
		{"tcp", named + `source = "transparent"`, ":7: pool.p.source: the named hosts would not answer"},
		{"tcp", named + `resolver = "dns.example"`, `:7: pool.p.resolver: "dns.example" is not the IP address of a DNS server`},
		{"tcp", "backends = \"a:1\"\nallowed_addresses = \"10.0.0.0/8\"", ":7: pool.p.allowed_addresses: applies only with server_name_port"},
		{"tcp", "backends = \"a:1\"\nfallback = \"q\"\n[pool.q]\n" + named, "it cannot be a fallback"},
		{"udp", named, `:4: listen.to: pool "p" passes on the client's TLS hello`},
	} {
		_, err := Parse("mmgate.toml", fmt.Appendf(nil, "[[listen]]\naddr = \":1\"\nprotocol = %q\nto = \"p\"\n[pool.p]\n%s", c.protocol, c.pool))
		if !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s\n got %v\nwant %s", c.pool, err, c.want)
		}
	}
}
