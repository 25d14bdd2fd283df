package nginx

import (
	"net/netip"
	"slices"
	"strings"

	"mmgate/gateway/internal/config"
)

var everyone = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}

// rule is an allow or a deny.
type rule struct {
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
	prefix, err := config.ParsePrefix(d.arg())
	if err != nil {
		c.fail(d, "%v", err)
		return nil
	}
	if prefix.Addr().Is4() && strings.Contains(d.arg(), ":") {
		c.fail(d, "nginx seldom applies an IPv4-mapped rule, and mmgate always would; write %v or remove the line", prefix)
	}
	return []netip.Prefix{prefix}
}

func (c *converter) rules(s scope, dualStack bool) []rule {
	var rules []rule
	for _, d := range s.all("allow", "deny") {
		for _, prefix := range c.subnets(d) {
			rules = append(rules, rule{prefix, d.name == "allow"})
		}
	}
	// With no IPv4 rule, nginx judges an IPv4 client of a dual-stack socket by its mapped address.
	if dualStack && !slices.ContainsFunc(rules, func(r rule) bool { return r.prefix.Addr().Is4() }) {
		mapped := netip.MustParseAddr("::ffff:0.0.0.0")
		if i := slices.IndexFunc(rules, func(r rule) bool { return r.prefix.Contains(mapped) }); i >= 0 {
			rules = append(rules, rule{everyone[0], rules[i].allow})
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
func accessLists(rules []rule) (allow, deny []netip.Prefix) {
	verdicts := map[netip.Prefix]bool{}
	var live []rule
	for _, r := range append(slices.Clone(rules), rule{everyone[0], true}, rule{everyone[1], true}) {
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

// connectionLimit returns the tightest limit_conn in force, or 0.
func (c *converter) connectionLimit(s scope) int {
	if s.on("limit_conn_dry_run") {
		return 0
	}
	limit := 0
	for _, d := range s.all("limit_conn") {
		zone := c.zones[d.arg()]
		switch {
		case zone == nil || len(d.args) != 2:
			c.fail(d, "needs the name of a limit_conn_zone, and a number")
		case !isClientAddress(zone.arg()):
			c.fail(d, "counts by %s, and mmgate counts only by address; use $binary_remote_addr, or remove the line and set [limits] connections", zone.arg())
		default:
			if n := c.number(d, d.args[1]); limit == 0 || n < limit {
				limit = n
			}
			if c.zoneUsers[d.arg()]++; c.zoneUsers[d.arg()] > 1 {
				c.note(zone, "nginx counts an address over all the listeners that use this zone; mmgate counts on each")
			}
		}
	}
	return limit
}

// headerSenders returns whose PROXY headers a listen directive believes.
func (c *converter) headerSenders(listen *directive, s scope) []netip.Prefix {
	var senders []netip.Prefix
	for _, d := range s.all("set_real_ip_from") {
		senders = append(senders, c.subnets(d)...)
	}
	if len(senders) > 0 {
		if !slices.Contains(senders, everyone[0]) {
			c.note(listen, "nginx wants a PROXY header from everyone; mmgate wants one from the senders in set_real_ip_from, and takes any other for a client")
		}
		return senders
	}
	// nginx reads the header and ignores its address. We cannot, so the two
	// agree only where the address decides nothing.
	bindsToSender := strings.Contains(s.one("proxy_bind").arg(), "remote_addr")
	if len(s.all("allow", "deny")) > 0 || len(s.all("limit_conn")) > 0 || s.on("proxy_protocol") || bindsToSender {
		c.fail(listen, "without set_real_ip_from nginx goes by the sender's own address, while mmgate would believe any header; add set_real_ip_from with your balancers' addresses")
	}
	return everyone
}
