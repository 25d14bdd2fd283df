package config

import (
	"maps"
	"slices"
	"strings"

	"mmgate/gateway/internal/rules"
	"mmgate/gateway/internal/tlsconfig"
)

// refuseTLSKeys is for a table without tls = true, whose owner would believe that it is encrypted.
func refuseTLSKeys(t *table) {
	for _, key := range slices.Sorted(maps.Keys(t.values)) {
		if strings.HasPrefix(key, "tls_") {
			t.peek(key).fail("has no effect while TLS is off; add tls = true, or remove the line")
		}
	}
}

func (c *checker) checkListenerTLS(l *Listener, t *table) {
	switch {
	case l.TLS == nil:
		refuseTLSKeys(t)
		return
	case l.Protocol != ProtocolTCP:
		t.peek("tls").fail(`only a listener with protocol = "tcp" terminates TLS; set that, or remove the line`)
	case len(l.TLS.Certs) == 0 && !c.HasCerts():
		t.peek("tls").fail(`needs a certificate; add certs = [{ cert = "site.pem", key = "site.key" }] or acme = ["example.org"] under [tls], or tls_certs here`)
	}
	for _, key := range []string{"tls_client_auth", "tls_client_crl"} {
		if t.has(key) && len(l.TLS.Clients.CAs) == 0 {
			t.peek(key).fail("needs the authority that signs clients' certificates; add tls_client_ca")
		}
	}
	for i, item := range t.peek("rule").items() {
		checkRuleTLS(l.TLS, &l.Rules[i], item.table())
	}
}

// checkRuleTLS is for a rule of a listener that terminates TLS, which sees only what was negotiated.
func checkRuleTLS(s *tlsconfig.Server, r *rules.Rule, t *table) {
	if t.has("sends") {
		t.peek("sends").fail("every client of a listener with tls = true sends TLS; remove the line")
	}
	for _, protocol := range r.ALPN {
		if protocol != "" && protocol[0] != '~' && !slices.Contains(s.ALPN, protocol) {
			t.peek("alpn").fail("can match only a protocol that the listener offers; add %s to tls_alpn", quote(protocol))
		}
	}
}

func (c *checker) checkPoolTLS(p *Pool) {
	t := c.key("pool", p.Name).table()
	switch {
	case p.TLS == nil:
		refuseTLSKeys(t)
	case !p.TLS.Verify:
		for _, key := range []string{"tls_ca", "tls_crl"} {
			if t.has(key) {
				t.peek(key).warn("has no effect with tls_verify = false; remove one of the two")
			}
		}
	case p.TLS.Name == "" && slices.ContainsFunc(p.Backends, func(b Backend) bool { return b.Unix != "" }):
		t.peek("tls").fail("a unix socket has no name to verify; add tls_name, or tls_verify = false")
	}
}

// checkRouteTLS is for a pool that the route at v leads to.
func checkRouteTLS(l *Listener, v value, p *Pool, users bool) {
	switch {
	case p.TLS == nil:
	case l.Protocol == ProtocolUDP:
		v.fail("pool %q has tls, which cannot carry UDP; use a pool without it", p.Name)
	case p.HopSecret != nil && !users:
		v.fail("pool %q has hop_secret, which works only for the users of an MTProto listener; use a pool without it", p.Name)
	case users && p.HopSecret == nil:
		v.fail("pool %q has tls, which workers do not speak; use a pool without it", p.Name)
	}
}
