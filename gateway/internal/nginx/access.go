package nginx

import (
	"net/netip"
	"slices"
	"strings"

	"mmgate/gateway/internal/config/draft"
)

var everyone = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}

// accessRule is an allow or a deny.
type accessRule struct {
	prefix netip.Prefix
	allow  bool
}

// subnets reads the argument of allow, deny or set_real_ip_from.
func (c *converter) subnets(d *directive) []netip.Prefix {
	switch d.arg() {
	case "all":
		return everyone
	case "unix:": // no listener of ours is a unix socket
		return nil
	}
	if prefix := c.prefix(d, d.arg()); prefix.IsValid() {
		return []netip.Prefix{prefix}
	}
	return nil
}

func (c *converter) accessRules(s scope, dualStack bool) []accessRule {
	var rules []accessRule
	for _, d := range s.all("allow", "deny") {
		for _, prefix := range c.subnets(d) {
			rules = append(rules, accessRule{prefix, d.name == "allow"})
		}
	}
	// With no IPv4 rule, nginx judges an IPv4 client of a dual-stack socket by its mapped address.
	if dualStack && !slices.ContainsFunc(rules, func(r accessRule) bool { return r.prefix.Addr().Is4() }) {
		mapped := netip.MustParseAddr("::ffff:0.0.0.0")
		if i := slices.IndexFunc(rules, func(r accessRule) bool { return r.prefix.Contains(mapped) }); i >= 0 {
			rules = append(rules, accessRule{everyone[0], rules[i].allow})
		}
	}
	return rules
}

// accessLists turns rules of which the first match wins, and no match admits,
// into lists of which the most specific prefix wins, and no match admits only
// if nothing is allowed.
//
// A rule inside an earlier one never matches. Without those, each rule comes
// before all that enclose it, so the first match is the most specific one.
func accessLists(rules []accessRule) (allow, deny []netip.Prefix) {
	verdicts := map[netip.Prefix]bool{}
	var live []accessRule
	for _, r := range append(slices.Clone(rules), accessRule{everyone[0], true}, accessRule{everyone[1], true}) {
		if _, shadowed := enclosing(verdicts, r.prefix, r.prefix.Bits()); !shadowed {
			verdicts[r.prefix], live = r.allow, append(live, r)
		}
	}
	for _, r := range live {
		outer, enclosed := enclosing(verdicts, r.prefix, r.prefix.Bits()-1)
		switch {
		case enclosed && outer == r.allow: // says nothing new
		case r.allow:
			allow = append(allow, r.prefix)
		default:
			deny = append(deny, r.prefix)
		}
	}
	if slices.Equal(allow, everyone) {
		return nil, deny
	}
	if len(allow) > 0 {
		deny = slices.DeleteFunc(deny, func(p netip.Prefix) bool { return p.Bits() == 0 })
	}
	return allow, deny
}

// enclosing returns the verdict of the most specific prefix around p that has at most bits.
func enclosing(verdicts map[netip.Prefix]bool, p netip.Prefix, bits int) (allow, found bool) {
	for ; bits >= 0 && !found; bits-- {
		allow, found = verdicts[netip.PrefixFrom(p.Addr(), bits).Masked()]
	}
	return allow, found
}

// access adds who may connect. It comes after the routes, as it must know whether they use the client's address.
func (s *session) access(l *listener) {
	allow, deny := accessLists(s.accessRules(s.scope, s.socket.addr.DualStack()))
	limit, zone := s.connectionLimit()
	if s.socket.proxyProtocol {
		l.settings = append(l.settings, s.headerSenders()...)
	}
	l.settings.addIf(len(allow) > 0, "allow", draft.List(allow), nil)
	l.settings.addIf(len(deny) > 0, "deny", draft.List(deny), nil)
	l.settings.addIf(limit > 0, "max_conns_per_ip", limit, nil)
	l.zone = zone
}

// connectionLimit returns the tightest limit_conn in force, or 0, and the zone in which it counts.
func (s *session) connectionLimit() (limit int, zone string) {
	if s.on("limit_conn_dry_run") {
		s.note(s.one("limit_conn_dry_run"), "refuses nobody, so this server gets no limit, and nothing is logged of one")
		return 0, ""
	}
	limits := s.all("limit_conn")
	for _, d := range limits {
		declared := s.zones[d.arg()]
		if declared == nil || len(d.args) != 2 {
			s.fail(d, "needs the name of a limit_conn_zone, and a number")
			continue
		}
		// A fixed text beside the address, such as the port, makes a count of its own.
		keys := s.evaluate(declared, declared.arg())
		rest := strings.NewReplacer(packedAddr, "", addrOfPeer, "").Replace(keys[0].value)
		if len(keys) > 1 || rest == keys[0].value || strings.Contains(rest, "${") {
			s.fail(d, "counts by %s, and mmgate counts only by address; use $binary_remote_addr, or remove the line and set [limits] connections", declared.arg())
		}
		if n := s.number(d, d.args[1]); limit == 0 || n < limit {
			limit, zone = n, notInName.ReplaceAllString(strings.TrimSuffix(d.arg()+"-"+rest, "-"), "_")
		}
	}
	if len(limits) > 1 {
		s.warn(limits[1], "a listener counts in one zone, so only the tightest limit_conn is kept")
	}
	return limit, zone
}

// headerSenders returns whose PROXY headers a port believes.
func (s *session) headerSenders() (list settings) {
	var senders []netip.Prefix
	for _, d := range s.all("set_real_ip_from") {
		senders = append(senders, s.subnets(d)...)
	}
	if len(s.all("set_real_ip_from")) == 0 {
		// nginx reads the header and ignores its address. We cannot, so the two
		// agree only where the address decides nothing.
		senders = everyone
		if len(s.all("allow", "deny")) > 0 || s.uses.peer || slices.ContainsFunc(s.socket.servers, passesAddressOn) {
			s.fail(s.socket.listen, "without set_real_ip_from nginx goes by the sender's own address, while mmgate would believe any header; add set_real_ip_from with your balancers' addresses")
		}
	}
	list.add("proxy_protocol", draft.List(senders), nil)
	if sendsHeader(s.scope) {
		s.warn(s.one("proxy_protocol"), "mmgate passes on the destination of the header that it got, where nginx names its own address")
	}
	trusted := setOf(senders...)
	ip := s.socket.addr.IP
	if !ip.Is6() && !trusted.ContainsPrefix(everyone[0]) || !ip.Is4() && !trusted.ContainsPrefix(everyone[1]) {
		list.add("require_proxy_protocol", true, nil)
		s.warn(s.socket.listen, "nginx serves a sender outside set_real_ip_from if it sends a header, and ignores that; mmgate refuses such a sender")
	}
	return list
}

func sendsHeader(s scope) bool { return s.one("proxy_protocol") != nil && !s.off("proxy_protocol") }

func passesAddressOn(s scope) bool {
	return sendsHeader(s) || strings.Contains(s.one("proxy_bind").arg(), "remote_addr")
}
