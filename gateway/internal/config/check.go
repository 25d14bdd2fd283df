package config

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"mmgate/balancer"
	"mmgate/gateway/internal/mtproto"
)

// checker finds the mistakes that lie between keys, in a Config whose values are each good.
type checker struct {
	*Config
	root  *table
	used  map[string]bool // pools that some listener can reach
	bound []binding
	ports int // of the listeners so far
}

type binding struct {
	addr     ListenAddr
	udp      bool
	line     int
	listener bool // and not the API or another service
}

func crossCheck(cfg *Config, root *table) {
	c := checker{Config: cfg, root: root, used: map[string]bool{}}
	listeners := c.key("listen")
	if len(c.Listeners) == 0 {
		listeners.fail(`nothing to serve; add a [[listen]] table with addr = ":443", or let "mmgate init" write a config`)
	}
	for i, item := range listeners.items() {
		c.checkListener(&c.Listeners[i], item.table())
	}
	for _, name := range slices.Sorted(maps.Keys(c.Pools)) {
		c.checkPool(c.Pools[name])
	}
	c.checkServices()
	c.checkMTProto()
	c.checkSite()
	c.checkACME()
	c.checkWeb()
	c.checkCustomerPage()
	c.checkHop()
}

// key finds a key again, for its line.
func (c *checker) key(path ...string) value {
	v := c.root.value
	for _, name := range path {
		v = v.table().peek(name)
	}
	return v
}

func (c *checker) checkListener(l *Listener, t *table) {
	c.bind(t.peek("addr"), binding{addr: l.Addr, udp: l.Protocol == ProtocolUDP, listener: true})
	c.countPorts(l, t)
	checkAccess(l, t)
	c.checkListenerTLS(l, t)
	if l.Protocol == ProtocolUDP {
		checkUDP(l, t)
	}
	for _, key := range []string{"udp_requests", "udp_responses"} {
		if l.Protocol != ProtocolUDP && t.has(key) {
			t.peek(key).fail(`applies only with protocol = "udp"; remove it`)
		}
	}
	switch {
	case l.Protocol == ProtocolHTTP:
		c.checkHTTPListener(t)
		return
	case l.To != "":
		c.checkRoute(l, t.peek("to"), l.To, l.Protocol == ProtocolMTProto)
	case l.Protocol == ProtocolMTProto:
		t.fail(`has no destination; add to = "telegram", or the name of a pool`)
	case len(l.SNI) == 0 && len(l.Rules) == 0 && len(l.AllowedDestinations) == 0:
		t.fail(`has no destination; add to = "NAME" and a [pool.NAME] table`)
	}
	routes := t.peek("sni").table()
	for _, name := range routes.names() {
		pattern, _ := ParseServerName(name)
		c.checkRoute(l, routes.peek(name), l.SNI[pattern], false)
	}
	c.checkRules(l, t)
	c.checkFamilies(l, t)
}

// bind lets a wildcard listener share its port with one on a single address, which the kernel prefers.
func (c *checker) bind(v value, b binding) {
	b.line = v.line
	for _, other := range c.bound {
		shares := b.listener && other.listener && b.addr.IsWildcard() != other.addr.IsWildcard()
		if other.udp == b.udp && other.addr.Overlaps(b.addr) && !shares {
			v.fail("%v overlaps %v on line %d; change the port or the address of one", b.addr, other.addr, other.line)
			return
		}
	}
	c.bound = append(c.bound, b)
}

func checkAccess(l *Listener, t *table) {
	allowed := map[netip.Prefix]bool{}
	for _, prefix := range l.Allow {
		allowed[prefix] = true
	}
	for _, prefix := range l.Deny {
		if allowed[prefix] {
			t.peek("deny").fail("%v is both allowed and denied; remove it from one list", prefix)
		}
	}
	if slices.ContainsFunc(l.ProxyProtocol, func(p netip.Prefix) bool { return p.Bits() == 0 }) {
		t.peek("proxy_protocol").warn("trusts every sender, so whoever reaches this port can claim any address; list only your balancers")
	}
	if l.LimitZone != "" && l.MaxConnsPerIP == 0 && l.MaxRatePerIP == 0 {
		t.peek("limit_zone").warn("counts nothing here; add max_conns_per_ip or max_rate_per_ip")
	}
	if l.HeaderOnly && len(l.ProxyProtocol) == 0 {
		t.peek("require_proxy_protocol").fail("would refuse every sender; list your balancers in proxy_protocol")
	}
	if dynamic := t.peek("allowed_destinations"); len(l.AllowedDestinations) > 0 {
		if l.Protocol == ProtocolMTProto {
			dynamic.fail(`an MTProto listener cannot follow a header's destination; set protocol = "tcp" or remove the line`)
		} else if len(l.ProxyProtocol) == 0 {
			dynamic.fail("destinations come in PROXY headers; list their senders in proxy_protocol")
		}
	}
}

func checkUDP(l *Listener, t *table) {
	for _, key := range []string{"sni", "half_close", "rate_up", "rate_down", "first_byte_timeout", "handshake_timeout", "keepalive", "gather", "congestion_control"} {
		if t.has(key) {
			t.peek(key).fail("does not apply to a UDP listener; remove it")
		}
	}
	if l.IdleTimeout == 0 {
		t.peek("idle_timeout").fail(`a UDP flow that is not answered ends only by being idle; write a time such as "60s"`)
	}
}

// checkRoute follows a destination through its fallbacks. users says whether
// the clients that take this route are MTProto users.
func (c *checker) checkRoute(l *Listener, v value, to string, users bool) {
	exists := c.checkName(v, to)
	if !exists {
		return
	}
	last := to
	for _, p := range c.Chain(to) {
		c.used[p.Name], last = true, p.Fallback
		checkRouteTLS(l, v, p, users)
		checkRouteSNIProxy(l, v, p, to)
		if p.Rekey != nil && !users {
			v.fail("pool %q has rekey, which works only for the users of an MTProto listener; use a pool without it", p.Name)
		}
		if p.Policy == balancer.HashUser && !users {
			v.fail(`pool %q balances by user, and these clients have none; use "hash-ip" there`, p.Name)
		}
		for _, b := range p.Backends {
			if l.Protocol == ProtocolUDP && b.Unix != "" {
				v.fail("pool %q has a unix socket, which cannot take UDP; give it an address and port", p.Name)
			}
			if c.leadsBack(l, p, b) {
				v.fail("backend %v of pool %q is this listener itself; change the port of one", b.Addr, p.Name)
			}
		}
	}
	if last == ToTelegram && !users {
		v.fail("leads to Telegram, where only the users of an MTProto listener can go; name a pool that does not")
	}
}

func (c *checker) checkName(v value, name string) bool {
	if name == ToTelegram || c.Pools[name] != nil {
		return true
	}
	fix := "add a [pool.NAME] table of that name"
	if len(c.root.doc.errs) < mostErrors {
		if guess, distance := nearest(name, append(slices.Sorted(maps.Keys(c.Pools)), ToTelegram)); distance <= len(name)/2 {
			fix = fmt.Sprintf("did you mean %q?", guess)
		}
	}
	v.fail("there is no pool %s; %s", quote(name), fix)
	return false
}

func (c *checker) checkPool(p *Pool) {
	c.checkPoolTLS(p)
	if !c.used[p.Name] {
		c.key("pool", p.Name).warn("no listener leads to this pool; name it in to, sni, a rule or fallback, or remove it")
	}
	fallback := c.key("pool", p.Name, "fallback")
	if p.Fallback == "" {
		return
	}
	exists := c.checkName(fallback, p.Fallback)
	if !exists {
		return
	}
	var path []string
	for _, next := range c.Chain(p.Name) {
		path = append(path, next.Name)
		if next.Fallback == p.Name {
			fallback.fail("goes round in a circle (%s -> %s); remove one fallback", strings.Join(path, " -> "), p.Name)
			return
		}
		if len(path) == longestChain && c.Pools[next.Fallback] != nil {
			fallback.fail("starts a chain of more than %d pools; join some, and mark backends with backup = true", longestChain)
		}
	}
}

func (c *checker) checkServices() {
	for _, s := range []struct {
		table   string
		addr    ListenAddr
		exposes string
	}{
		{"admin", c.Admin.Listen, "its token and users' secrets travel in the clear"},
		{"metrics", c.Metrics.Listen, "what it serves travels in the clear"},
		{"verify", c.Verify.Listen, "users' names travel in the clear"},
	} {
		if s.addr.IsZero() {
			continue
		}
		listen := c.key(s.table, "listen")
		c.bind(listen, binding{addr: s.addr})
		if encrypted := s.table == "admin" && c.Admin.TLS; !encrypted && !s.addr.IP.IsLoopback() && !s.addr.IP.IsPrivate() {
			listen.warn("may be open to the internet, and %s; bind it to 127.0.0.1 or a private address", s.exposes)
		}
	}
	if !c.Admin.Listen.IsZero() && c.Admin.Token == "" {
		c.key("admin", "listen").fail("the API needs a token on TCP; add token = \"…\", made with `openssl rand -hex 16`")
	}
	c.checkAdmin()
	offLoopback := func(a ListenAddr) bool { return !a.IsZero() && !a.IP.IsLoopback() }
	if offLoopback(c.Verify.Listen) && len(c.Verify.Allow) == 0 {
		c.key("verify", "listen").fail(`would tell users' names to whoever reaches it; list your workers' hosts, like allow = ["10.0.0.0/24"]`)
	}
	if offLoopback(c.Metrics.Listen) && c.Metrics.Token == "" && c.key("metrics", "per_user").raw == nil {
		c.key("metrics", "listen").fail("would show users' names to whoever reaches it; " +
			"add token = \"…\", or per_user = false to leave the names out, or per_user = true to show them all the same")
	}
}

func (c *checker) checkMTProto() {
	m := &c.MTProto
	if c.ServesMTProto() && m.Modes.Has(mtproto.TLS) && m.Domain == "" {
		at := c.key("mtproto", "domain")
		if c.key("mtproto").raw == nil {
			at.line = c.key("listen").line
		}
		at.fail(`mode "tls" needs a site to pose as; add domain = "example.org" under [mtproto], or give a listener that is not for Telegram protocol = "tcp"`)
	}
	if m.MaskSource == SourceTransparent && m.Mask.Unix != "" {
		c.key("mtproto", "mask_source").fail(`a unix socket cannot be dialled from the visitor's address; use "proxy-v2", "proxy-v1" or "gateway"`)
	}
	if m.MaskSource != SourceGateway && !m.Mask.IsZero() && c.key("mtproto", "mask").raw == nil {
		c.key("mtproto", "mask_source").warn(`suits only a web server of your own; set mask to its address, such as "127.0.0.1:8443"`)
	}
}
