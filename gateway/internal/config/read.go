package config

import (
	"errors"
	"fmt"
	"math"
	"net/url"
	"os"
	"strings"
	"unicode/utf8"
)

// MaxLoops bounds the number of event loops.
const MaxLoops = 1024

func readConfig(t *table) *Config {
	c := Default()
	read(t.get("state_dir"), &c.StateDir, text(t.doc.path))
	read(t.get("routing"), &c.Routing, oneOf(RoutingAuto, RoutingOff))
	read(t.get("mark"), &c.Mark, integer[uint32](0, math.MaxUint32))
	read(t.get("loops"), &c.Loops, integer(0, MaxLoops))
	read(t.get("drain_timeout"), &c.DrainTimeout, duration)
	read(t.get("upgrade_timeout"), &c.UpgradeTimeout, duration)
	if servers := t.get("stun"); servers.raw != nil {
		c.STUN = readList(servers, text(parseSTUNServer))
	}
	c.Log.read(t.get("log").table())

	pools := t.get("pool").table()
	for _, name := range pools.names() {
		c.Pools[name] = readPool(name, pools.peek(name))
	}
	for _, item := range t.get("listen").atMost(MaxListeners) {
		l := readListener(item.table())
		if l.Protocol == ProtocolMTProto {
			if l.To == "" && len(c.Pools) == 0 {
				l.To = ToTelegram
			}
			if c.MTProto.PublicPort == 0 {
				c.MTProto.PublicPort = l.Addr.Port
			}
		}
		c.Listeners = append(c.Listeners, l)
	}

	c.MTProto.read(t.get("mtproto").table())
	c.Users.read(t.get("users").table())
	c.Telegram.read(t.get("telegram").table())
	c.Admin.read(t.get("admin").table())
	c.Metrics.read(t.get("metrics").table())
	c.Verify.read(t.get("verify").table())
	c.Fleet.read(t.get("fleet").table())
	c.Limits.read(t.get("limits").table())
	return c
}

func (l *Log) read(t *table) {
	var level string
	if read(t.get("level"), &level, oneOf("debug", "info", "warn", "error")) {
		_ = l.Level.UnmarshalText([]byte(level)) // slog knows these four
	}
	read(t.get("format"), &l.Format, oneOf(LogText, LogJSON))
}

func (a *Admin) read(t *table) {
	read(t.get("listen"), &a.Listen, optional(ParseListenAddr))
	read(t.get("token"), &a.Token, optional(parseToken))
}

func (m *Metrics) read(t *table) {
	read(t.get("listen"), &m.Listen, optional(ParseListenAddr))
	read(t.get("per_user"), &m.PerUser, boolean)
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

// parseSTUNServer also takes the "stun:" prefix with which lists of servers are published.
func parseSTUNServer(s string) (string, error) {
	e, err := ParseEndpoint(s)
	if bare, ok := strings.CutPrefix(s, "stun:"); ok && err != nil {
		e, err = ParseEndpoint(bare)
	}
	if err != nil || e.Unix != "" {
		return "", fmt.Errorf(`%s is not a STUN server; write it like "stun.example.org:3478"`, quote(s))
	}
	return e.String(), nil
}

func (v *Verify) read(t *table) {
	read(t.get("listen"), &v.Listen, optional(ParseListenAddr))
	v.Allow = readList(t.get("allow"), text(ParsePrefix))
}

func (f *Fleet) read(t *table) {
	read(t.get("redis"), &f.Redis, optional(parseRedisURL))
	if !read(t.get("name"), &f.Name, text(word[string])) && f.Redis != "" {
		if f.Name, _ = os.Hostname(); f.Name == "" {
			t.peek("name").fail(`this host has no name to go by; add name = "edge-1"`)
		}
	}
	read(t.get("prefix"), &f.Prefix, text(word[string]))
	read(t.get("replay_wait"), &f.ReplayWait, duration)
	read(t.get("ca_file"), &f.CAFile, optional(t.doc.path))
}

// parseRedisURL checks the outline; the fleet knows the details.
func parseRedisURL(s string) (Hidden, error) {
	if u, err := url.Parse(s); err != nil || !strings.HasPrefix(u.Scheme, "redis") && u.Scheme != "unix" {
		return "", errors.New(`is not a Redis URL; write it like "redis://10.0.0.2:6379/0", and percent-encode a password's special characters`)
	}
	return Hidden(s), nil
}

func (l *Limits) read(t *table) {
	const mostHints = 1 << 26
	read(t.get("connections"), &l.Connections, count(0))
	read(t.get("waiting"), &l.Waiting, count(1))
	read(t.get("masked"), &l.Masked, count(1))
	read(t.get("masked_bytes"), &l.MaskedBytes, size)
	read(t.get("udp_flows"), &l.UDPFlows, count(1))
	read(t.get("hints"), &l.Hints, integer(0, mostHints))
	read(t.get("replay"), &l.Replay, count(0))
	read(t.get("scan_queue"), &l.ScanQueue, count(0))
	read(t.get("tagged_memory"), &l.TaggedMemory, size)
}
