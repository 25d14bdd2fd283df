package nginx

import (
	"cmp"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/config/draft"
)

// pool is an upstream, or a lone address, as one kind of server dials it.
// nginx keeps source, timeouts and TLS with the server, so one upstream can give several.
type pool struct {
	name     string
	from     *directive
	settings settings
	servers  map[*directive]bool // that lead to it
	limited  bool                // a backend has max_conns
}

// target is where a proxy_pass leads.
type target struct {
	text       string
	from       *directive
	computed   bool   // it came from a variable, so nginx reads it anew for each client
	serverName string // of all its clients, or ""
}

// poolFor returns the name of the pool that reaches a target with the server's settings, or refused.
func (s *session) poolFor(t target) string {
	p := &pool{from: t.from}
	var u upstream
	switch block := s.upstreams[strings.ToLower(t.text)]; {
	case block != nil:
		p.from, u = block, s.readUpstream(block)
	case t.computed && t.text == "":
		return refused
	case t.computed && !strings.Contains(t.text, ":") && !s.fragment:
		s.note(t.from, "%q is neither an upstream nor an address with a port, so nginx closes these clients; so does this config", t.text)
		return refused
	case !strings.Contains(t.text, ":"):
		s.fail(t.from, "%q is neither an upstream nor a fixed address with a port; name one", t.text)
		return refused
	default:
		u = s.loneBackend(&t)
	}
	if len(u.backends) == 0 || !s.canReach(u) {
		return refused
	}
	p.settings, p.limited = u.settings(), slices.ContainsFunc(u.backends, func(b backend) bool { return b.maxConns > 0 })
	if u.resolves != nil {
		p.settings = append(p.settings, s.resolver(u.resolves, u.resolver)...)
	}
	p.settings = slices.Concat(p.settings, s.dialling(), s.backendTLS(t, withoutPort(t.text)))
	return s.addPool(p, t.text)
}

// loneBackend stands in for an upstream, where the target is an address.
func (s *session) loneBackend(t *target) (u upstream) {
	if host, port, err := net.SplitHostPort(t.text); err == nil && t.computed && s.keepsPort(port) {
		u.keepPort, t.text = true, net.JoinHostPort(host, strconv.Itoa(int(s.socket.addr.Port)))
	}
	s.addBackend(&u, t.from, t.text, nil)
	if t.computed && len(u.backends) > 0 && u.backends[0].endpoint.Host != "" {
		u.resolves = t.from
	}
	return u
}

// keepsPort reports whether a target's port follows the port that the client came to, over a range.
func (s *session) keepsPort(port string) bool {
	return s.uses.port && s.socket.addr.LastPort != 0 && port == strconv.Itoa(int(s.port))
}

func withoutPort(addr string) string {
	if host, _, err := net.SplitHostPort(addr); err == nil {
		return host
	}
	return addr
}

// poolByServerName returns the pool that dials whichever host a hello names.
func (s *session) poolByServerName(t target, port string) string {
	if s.one("resolver") == nil {
		s.warn(t.from, "with no resolver nginx cannot look up the name, and closes these clients; so does this config")
		return refused
	}
	p := &pool{from: t.from}
	keeps := s.keepsPort(port)
	if keeps {
		port = strconv.Itoa(int(s.socket.addr.Port))
	}
	p.settings.add("server_name_port", s.number(t.from, port), nil)
	p.settings.addIf(keeps, "keep_port", true, nil)
	p.settings.add("allowed_addresses", draft.List(everyone), nil)
	s.note(t.from, "lets clients reach any host that they name, even on a private network, as in nginx; remove allowed_addresses to allow only public ones")
	if s.on("proxy_ssl") {
		s.fail(s.one("proxy_ssl"), "mmgate does not speak TLS to a host that the client names; list the hosts in a map")
	}
	p.settings = slices.Concat(p.settings, s.resolver(t.from, nil), s.dialling())
	return s.addPool(p, "server_name_"+port)
}

// resolver returns the settings for names that nginx looks up as it runs. An upstream may have its own directive.
func (s *session) resolver(user, own *directive) (list settings) {
	d := cmp.Or(own, s.one("resolver"))
	if d == nil {
		s.warn(user, "with no resolver nginx may fail to look up this name; mmgate looks it up as /etc/resolv.conf says")
		return nil
	}
	var servers []netip.AddrPort
	for _, word := range d.args {
		switch name, value, isOption := strings.Cut(word, "="); {
		case name == "valid":
			list.add("resolve_interval", formatDuration(s.time(d, value)), d)
		case word == "ipv6=off":
			list.add("resolve_family", "ipv4", d)
		case word == "ipv4=off":
			list.add("resolve_family", "ipv6", d)
		case isOption:
		default:
			server, err := config.ParseDNSServer(word)
			if err != nil {
				s.fail(d, "%v", err)
			}
			servers = append(servers, server)
		}
	}
	if timeout := s.one("resolver_timeout"); timeout != nil {
		s.note(timeout, "is left out: a lookup may take 5 s")
	}
	list.add("resolver", draft.List(servers), d)
	return list
}

// dialling returns the settings that nginx takes from the server for each dial.
func (s *session) dialling() (list settings) {
	source, from := s.source()
	list.add("source", source, s.one("proxy_bind"))
	list.addIf(from.IsValid(), "from", from, s.one("proxy_bind"))
	list.add("connect_timeout", formatDuration(s.timeout(s.scope, "proxy_connect_timeout", connectTimeout)), nil)
	if s.off("proxy_next_upstream") {
		list.add("max_tries", 1, nil)
		return list
	}
	if d := s.one("proxy_next_upstream_tries"); d != nil {
		tries := s.number(d, d.arg())
		list.addIf(tries > 0, "max_tries", tries, d)
	}
	if d := s.one("proxy_next_upstream_timeout"); d != nil {
		timeout := s.time(d, d.arg())
		list.addIf(timeout > 0, "retry_timeout", formatDuration(timeout), d)
	}
	return list
}

var bindsToClient = regexp.MustCompile(`^\$\{?(remote|proxy_protocol)_addr\}?(:\$\{?(remote|proxy_protocol)_port\}?)?$`)

// source returns how a backend learns the client's address, and the address of ours to dial from, if one is set.
func (s *session) source() (source config.Source, from netip.Addr) {
	switch d := s.one("proxy_protocol"); strings.ToLower(d.arg()) {
	case "", "off":
		source = config.SourceGateway
	case "on":
		source = config.SourceProxyV1
	case "v2":
		source = config.SourceProxyV2
		if s.socket.ssl {
			s.warn(d, "mmgate's header carries the addresses, and nothing of the TLS session")
		}
	default:
		s.fail(d, `%q is not known; write "on", "v2" or "off"`, d.arg())
	}
	bind := s.one("proxy_bind")
	toClient, transparent := bindsToClient.MatchString(bind.arg()), slices.Contains(bind.arguments(), "transparent")
	switch {
	case bind == nil || bind.arg() == "off":
	case toClient && transparent && source == config.SourceGateway:
		source = config.SourceTransparent
	case toClient && transparent:
		s.warn(bind, "is left out: a pool has one source, and the PROXY header already carries the address")
	case toClient || transparent:
		s.warn(bind, "is left out: mmgate dials from an address of this host, or transparently from the client's")
	default:
		from = s.bindAddress(bind)
	}
	return source, from
}

func (s *session) bindAddress(bind *directive) netip.Addr {
	word := s.constant(bind, bind.arg())
	ip, err := netip.ParseAddr(strings.Trim(word, "[]"))
	if err != nil && word != "" {
		s.fail(bind, "mmgate dials from an IP address with no port, not from %q", word)
	}
	if ip.IsUnspecified() {
		return netip.Addr{}
	}
	return ip
}

// canReach is false where IPv6 clients would be dialled transparently to IPv4 backends, which no kernel can do.
func (s *session) canReach(u upstream) bool {
	notIPv4 := func(b backend) bool { return !b.endpoint.Addr.Addr().Is4() }
	if source, _ := s.source(); source != config.SourceTransparent || s.socket.addr.IP.Is4() || slices.ContainsFunc(u.backends, notIPv4) {
		return true
	}
	if s.socket.addr.DualStack() {
		s.fail(s.socket.listen, "IPv6 clients cannot be dialled transparently to IPv4 backends; listen on IPv4 alone, or add an IPv6 backend")
	} else {
		s.warn(s.socket.listen, "neither nginx nor mmgate can dial an IPv4 backend from an IPv6 client's address, so these clients are refused; add an IPv6 backend")
	}
	return false
}

// addPool returns the name of p, or of an earlier pool that is just like it.
func (c *converter) addPool(p *pool, target string) string {
	identity := strings.ToLower(target) + "\n" + p.settings.text()
	c.spend(len(identity) / 8)
	if known := c.poolsBy[identity]; known != nil {
		known.servers[c.current] = true
		return known.name
	}
	c.spend(len(c.pools))
	p.name, p.servers = c.freeName(target), map[*directive]bool{c.current: true}
	c.pools, c.poolsBy[identity] = append(c.pools, p), p
	return p.name
}

var notInName = regexp.MustCompile(`[^A-Za-z0-9_-]+`)

func (c *converter) freeName(target string) string {
	const longest = 56
	base := cmp.Or(strings.Trim(notInName.ReplaceAllString(target, "_"), "_"), "pool")
	base = base[:min(len(base), longest)]
	name := base
	for n := 2; name == config.ToTelegram || slices.ContainsFunc(c.pools, func(p *pool) bool { return p.name == name }); n++ {
		c.spend(len(c.pools))
		name = base + "-" + strconv.Itoa(n)
	}
	return name
}

// reviewSplitUpstreams names each upstream whose max_conns now counts in several pools.
func (c *converter) reviewSplitUpstreams() {
	seen := map[*directive]bool{}
	for _, p := range c.pools {
		if p.limited && seen[p.from] {
			c.warn(p.from, "becomes several pools, as its servers dial it differently, and max_conns counts in each")
		}
		seen[p.from] = true
	}
}
