package config

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"mmgate/gateway/internal/hop"
)

// mostHopSecrets bounds hop.secrets, which are tried in turn.
const mostHopSecrets = 16

// Hop is the [hop] table, which makes this gateway a far end.
type Hop struct {
	Secrets []hop.Secret
}

// Format hides the secrets from every verb of package fmt.
func (Hop) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redacted) }

// MarshalText hides the secrets from logs and JSON.
func (Hop) MarshalText() ([]byte, error) { return []byte(redacted), nil }

func (h *Hop) read(t *table) {
	for _, item := range t.get("secrets").atMost(mostHopSecrets) {
		if s := readOr(item, nil, text(hopSecret)); s != nil {
			h.Secrets = append(h.Secrets, hop.Secret(*s))
		}
	}
}

// hopSecret refuses the placeholder that anyone would try first.
func hopSecret(digits string) (*Secret, error) {
	s, err := secret(digits)
	if err == nil && *s == (Secret{}) {
		return nil, errors.New("is all zeros; make one with `openssl rand -hex 16`")
	}
	return s, err
}

// TerminatesFakeTLS reports whether the gateway answers the hellos of this pool's clients itself.
func (p *Pool) TerminatesFakeTLS() bool { return p.Rekey != nil || p.HopSecret != nil }

// applyHop follows the pool's other keys, some of which a hop fixes and some of which it gives other defaults.
func (p *Pool) applyHop(t *table) {
	if p.HopSecret == nil {
		return
	}
	if p.SNIProxy != nil {
		t.peek("hop_secret").fail("needs backends, and this pool dials the host that each client names; remove it")
	}
	for _, key := range []string{
		"rekey", "source", "tls", "tls_alpn", "tls_versions", "tls_ciphers", "tls_cert", "tls_key",
		"health_send", "health_send_hex", "health_expect", "health_expect_hex",
	} {
		if t.has(key) {
			t.peek(key).fail("does not apply to a pool with hop_secret; remove it")
		}
	}
	if p.Health == HealthUDP {
		t.peek("health").fail("a far end takes no UDP; remove the line")
	}
	if slices.ContainsFunc(p.Backends, func(b Backend) bool { return b.Unix != "" }) {
		t.peek("backends").fail(`a far end is on another host; write it like "example.org:443"`)
	}
	p.Source = SourceGateway
	p.TLS.MinVersion, p.TLS.ALPN = tls.VersionTLS13, []string{hop.ALPN}
	if !t.has("tls_verify") {
		p.TLS.Verify = t.has("tls_ca")
	}
	// A probe takes three round trips across a border, and a censor sees each one.
	if !t.has("health_interval") {
		p.Check.Interval = 10 * time.Second
	}
	if !t.has("health_timeout") {
		p.Check.Timeout = 5 * time.Second
	}
}

func (c *checker) checkHop() {
	switch table := c.key("hop"); {
	case table.raw == nil:
	case len(c.Hop.Secrets) == 0:
		table.fail("has no secret; remove the table, and let `mmgate hop` write it")
	case !c.Site.Enabled() || !c.ServesMTProto():
		table.fail(`inner edges arrive through your own site; add [site] and an MTProto listener, as mmgate init --domain example.org --site /srv/www does`)
	}
}
