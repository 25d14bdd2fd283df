package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// MaxWeight bounds a backend's weight.
const MaxWeight = 1000

func readListener(t *table) Listener {
	protocol := ProtocolMTProto
	read(t.get("protocol"), &protocol, oneOf(ProtocolMTProto, ProtocolTCP, ProtocolUDP))
	l := DefaultListener(protocol)
	if !t.has("addr") {
		t.fail(`has no address; add addr = ":443"`)
	}
	read(t.get("addr"), &l.Addr, text(ParseListenAddr))
	read(t.get("to"), &l.To, text(word[string]))
	l.SNI = readSNI(t.get("sni").table())
	l.readAccess(t)

	read(t.get("max_conns_per_ip"), &l.MaxConnsPerIP, count(0))
	read(t.get("max_rate_per_ip"), &l.MaxRatePerIP, count(0))
	read(t.get("rate_up"), &l.RateUp, byteRate)
	read(t.get("rate_down"), &l.RateDown, byteRate)
	read(t.get("first_byte_timeout"), &l.FirstByteTimeout, period)
	read(t.get("handshake_timeout"), &l.HandshakeTimeout, period)
	read(t.get("idle_timeout"), &l.IdleTimeout, duration)
	read(t.get("keepalive"), &l.Keepalive, duration)
	read(t.get("access_log"), &l.AccessLog, optional(func(s string) (string, error) {
		if s == "stdout" || s == "stderr" {
			return s, nil
		}
		return t.doc.path(s)
	}))
	read(t.get("transparent"), &l.Transparent, boolean)
	return l
}

func (l *Listener) readAccess(t *table) {
	senders := t.get("proxy_protocol")
	if _, isSwitch := senders.raw.(bool); isSwitch {
		senders.fail(`lists the senders that are trusted to send a header; write it like ["10.0.0.0/8"]`)
	} else {
		l.ProxyProtocol = readList(senders, text(ParsePrefix))
	}
	read(t.get("require_proxy_protocol"), &l.HeaderOnly, boolean)
	l.Allow = readList(t.get("allow"), text(ParsePrefix))
	l.Deny = readList(t.get("deny"), text(ParsePrefix))
	l.AllowedDestinations = readList(t.get("allowed_destinations"), text(ParseDestination))

	if file := t.get("allow_file"); read(file, &l.AllowFile, text(t.doc.path)) {
		subnets, err := ReadSubnets(l.AllowFile)
		if err != nil {
			file.fail("%v", err)
		}
		l.Allow = append(l.Allow, subnets...)
	} else if t.has("allow") && len(t.peek("allow").items()) == 0 {
		t.peek("allow").fail("is empty, which could mean nobody or everybody; list a subnet, or remove the line to admit everybody")
	}
}

func readSNI(t *table) map[string]string {
	var routes map[string]string
	for _, name := range t.names() {
		entry := t.peek(name)
		if _, dotted := entry.raw.(map[string]any); dotted {
			entry.fail(`a name with dots needs quotes; write it like "www.example.org" = "web"`)
			continue
		}
		pattern, err := ParseServerName(name)
		if err != nil {
			entry.fail("%v", err)
		} else if _, twice := routes[pattern]; twice {
			entry.fail("is listed twice, as names ignore case; remove one")
		}
		var pool string
		if read(entry, &pool, text(word[string])) {
			if routes == nil {
				routes = map[string]string{}
			}
			routes[pattern] = pool
		}
	}
	return routes
}

// ParseServerName reads a key of sni: "example.org", "*.example.org",
// ".example.org", "www.example.*" or "*".
func ParseServerName(pattern string) (string, error) {
	if pattern == "*" {
		return pattern, nil
	}
	name, before, after := pattern, "", ""
	if rest, ok := strings.CutPrefix(pattern, "*."); ok {
		name, before = rest, "*."
	} else if rest, ok := strings.CutPrefix(pattern, "."); ok {
		name, before = rest, "."
	} else if rest, ok := strings.CutSuffix(pattern, ".*"); ok {
		name, after = rest, ".*"
	}
	name, err := parseHostName(name)
	if err != nil {
		return "", fmt.Errorf(`%s is not a server name; write it like "example.org", "*.example.org" or "www.example.*"`, quote(pattern))
	}
	return before + name + after, nil
}

var (
	poolName    = regexp.MustCompile(`^[\pL\pN_.-]{1,64}$`)
	parseSource = oneOf(SourceTransparent, SourceProxyV1, SourceProxyV2, SourceGateway)
)

func readPool(name string, v value) *Pool {
	p := DefaultPool(name)
	if _, ok := v.raw.(map[string]any); !ok {
		v.fail("a pool needs a name; start it with a line such as [pool.workers]")
		return p
	}
	if name == ToTelegram {
		v.fail("this name stands for Telegram's own servers; give the pool another")
	} else if !poolName.MatchString(name) {
		v.fail(`a pool's name has up to 64 letters, digits, "_", "." and "-"; rename it`)
	}
	t := v.table()
	read(t.get("balance"), &p.Balance, oneOf(BalanceLeastConn, BalanceRoundRobin, BalanceHashIP, BalanceHashUser))
	read(t.get("source"), &p.Source, parseSource)
	read(t.get("rekey"), &p.Rekey, text(secret))
	read(t.get("fallback"), &p.Fallback, optional(word[string]))
	read(t.get("connect_timeout"), &p.ConnectTimeout, period)
	read(t.get("health"), &p.Health, oneOf(HealthAuto, HealthTCP, HealthOff))
	read(t.get("health_interval"), &p.HealthInterval, period)
	read(t.get("health_timeout"), &p.HealthTimeout, period)
	read(t.get("resolve_interval"), &p.ResolveInterval, period)
	p.readBackends(t)
	return p
}

func (p *Pool) readBackends(t *table) {
	inherited := Backend{Weight: 1, MaxFails: DefaultMaxFails, FailTimeout: DefaultFailTimeout}
	inherited.readFailures(t)
	list := t.get("backends")
	if len(list.items()) == 0 {
		list.fail(`a pool needs a backend; write backends = ["127.0.0.1:8080"]`)
	}
	seen := map[Endpoint]bool{}
	for _, item := range list.atMost(mostBackends) {
		b := inherited
		if !b.read(item) {
			continue
		}
		if seen[b.Endpoint] {
			item.fail("%s is listed twice; list it once, and give it a weight for a larger share", quote(b.String()))
		}
		seen[b.Endpoint] = true
		p.Backends = append(p.Backends, b)
	}
	if p.Source == SourceTransparent && slices.ContainsFunc(p.Backends, func(b Backend) bool { return b.Unix != "" }) {
		list.fail(`a unix socket cannot be dialled from the client's address; set source = "proxy-v2", "proxy-v1" or "gateway"`)
	}
}

func (b *Backend) read(v value) bool {
	if _, isTable := v.raw.(map[string]any); !isTable {
		return read(v, &b.Endpoint, text(v.doc.endpoint))
	}
	t := v.table()
	if !t.has("addr") {
		t.fail(`a backend has no address; write it like { addr = "127.0.0.1:8080", weight = 2 }`)
	}
	read(t.get("weight"), &b.Weight, integer(1, MaxWeight))
	read(t.get("backup"), &b.Backup, boolean)
	read(t.get("max_conns"), &b.MaxConns, count(0))
	b.readFailures(t)
	return read(t.get("addr"), &b.Endpoint, text(v.doc.endpoint))
}

func (b *Backend) readFailures(t *table) {
	read(t.get("max_fails"), &b.MaxFails, count(0))
	read(t.get("fail_timeout"), &b.FailTimeout, period)
}
