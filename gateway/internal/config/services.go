package config

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"mmgate/gateway/internal/fleet"
)

// Admin is the [admin] table. The socket in StateDir is always there.
type Admin struct {
	Listen ListenAddr // IsZero: off
	Token  Hidden     // without "Bearer "
	TLS    bool       // with the certificates of [tls]
}

func (a *Admin) read(t *table) {
	read(t.get("listen"), &a.Listen, optional(ParseListenAddr))
	read(t.get("token"), &a.Token, optional(parseToken))
	a.TLS = readOr(t.get("tls"), false, boolean)
}

// Metrics is the [metrics] table.
type Metrics struct {
	Listen  ListenAddr // IsZero: off
	PerUser bool
	Token   Hidden // without "Bearer "; empty: none is asked for
}

func (m *Metrics) read(t *table) {
	read(t.get("listen"), &m.Listen, optional(ParseListenAddr))
	m.PerUser = readOr(t.get("per_user"), true, boolean)
	read(t.get("token"), &m.Token, optional(parseToken))
}

// parseToken refuses a token that a stranger could guess.
func parseToken(s string) (Hidden, error) {
	const shortest, fix = 16, "make one with `openssl rand -hex 16`"
	token := strings.TrimSpace(strings.TrimPrefix(s, "Bearer "))
	switch {
	case strings.HasPrefix(token, "<") && strings.HasSuffix(token, ">"), token == "…":
		return "", errors.New("is the manual's placeholder; " + fix)
	case utf8.RuneCountInString(token) < shortest:
		return "", fmt.Errorf("has fewer than %d characters, so it could be guessed; %s", shortest, fix)
	}
	return Hidden(token), nil
}

// Verify is the [verify] table.
type Verify struct {
	Listen ListenAddr     // IsZero: off
	Allow  []netip.Prefix // who may ask, besides loopback
}

func (v *Verify) read(t *table) {
	read(t.get("listen"), &v.Listen, optional(ParseListenAddr))
	v.Allow = readList(t.get("allow"), text(ParsePrefix))
}

// readFleet leaves the URL empty for a host that runs alone.
func readFleet(t *table) (f fleet.Options) {
	read(t.get("redis"), &f.URL, optional(parseRedisURL))
	read(t.get("name"), &f.Name, text(word[string]))
	if !t.has("name") && f.URL != "" {
		if f.Name, _ = os.Hostname(); f.Name == "" {
			t.peek("name").fail(`this host has no name to go by; add name = "edge-1"`)
		}
	}
	f.Prefix = readOr(t.get("prefix"), "mmgate", text(word[string]))
	f.ReplayWait = readOr(t.get("replay_wait"), 50*time.Millisecond, duration)
	read(t.get("ca_file"), &f.CAFile, optional(t.doc.path))
	return f
}

// parseRedisURL checks only the scheme. The package fleet checks the rest.
func parseRedisURL(s string) (string, error) {
	if u, err := url.Parse(s); err != nil || !strings.HasPrefix(u.Scheme, "redis") && u.Scheme != "unix" {
		return "", errors.New(`is not a Redis URL; write it like "redis://10.0.0.2:6379/0", and percent-encode a password's special characters`)
	}
	return s, nil
}
