package config

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"mmgate/gateway/internal/rules"
)

// mostRules bounds a listener's [[listen.rule]] tables.
const mostRules = 10000

func readRules(v value) (list []rules.Rule) {
	for _, item := range v.atMost(mostRules) {
		list = append(list, readRule(item.table()))
	}
	return list
}

func readRule(t *table) (r rules.Rule) {
	r.Clients = readCondition(t.get("client"), text(ParsePrefix))
	r.Ports = readCondition(t.get("port"), portRange)
	ways := map[string]rules.Sends{"tls": rules.TLS, "other": rules.Other, "nothing": rules.Nothing}
	for _, way := range readCondition(t.get("sends"), oneOf("tls", "other", "nothing")) {
		r.Sends |= ways[way]
	}
	r.Names = readCondition(t.get("name"), text(ParseRuleName))
	r.ALPN = readCondition(t.get("alpn"), text(parseRuleALPN))
	for _, name := range readCondition(t.get("tls_version"), oneOf(slices.Sorted(maps.Keys(rules.Versions))...)) {
		r.Versions = append(r.Versions, rules.Versions[name])
	}
	read(t.get("to"), &r.To, text(word[string]))
	read(t.get("refuse"), &r.Refuse, boolean)
	return r
}

func readCondition[T any](v value, parse parser[T]) []T {
	if v.raw != nil && len(v.items()) == 0 {
		v.fail("is empty, which could mean nobody or everybody; list something, or remove the line")
	}
	return readList(v, parse)
}

// portRange reads 443 or "8000-8099".
func portRange(raw any) (rules.Ports, error) {
	if amount(raw) == "" {
		return rules.Ports{}, errors.New(`is not a port; write it like 443 or "8000-8099"`)
	}
	return parsePorts(amount(raw))
}

// ParseRuleName reads an entry of a rule's name: what ParseServerName reads, "", or "~" and a regular expression.
func ParseRuleName(entry string) (string, error) {
	switch {
	case entry == "":
		return "", nil
	case rules.IsRegexp(entry):
		return entry, checkRegexp(entry)
	}
	return ParseServerName(entry)
}

func parseRuleALPN(entry string) (string, error) {
	switch {
	case rules.IsRegexp(entry):
		return entry, checkRegexp(entry)
	case strings.Contains(entry, ","):
		return "", fmt.Errorf(`%s is several protocols; list them like ["h2", "http/1.1"]`, quote(entry))
	}
	return entry, nil
}

func checkRegexp(entry string) error {
	if err := rules.CheckRegexp(entry); err != nil {
		return fmt.Errorf("%s; write it in RE2's syntax, which has no lookaround and no backreferences", quote(err.Error()))
	}
	return nil
}

// AllRules returns the listener's rules, followed by those that sni stands for.
func (l *Listener) AllRules() []rules.Rule { return slices.Concat(l.Rules, rules.ForNames(l.SNI)) }

// Targets names each destination that to, sni and the rules give, once and without its fallbacks.
func (l *Listener) Targets() []string {
	names := append(slices.Collect(maps.Values(l.SNI)), l.To)
	for i := range l.Rules {
		names = append(names, l.Rules[i].To)
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
}

// servesSilentClients reports whether a rule asks for the clients that wait for the server to speak.
func (l *Listener) servesSilentClients() bool {
	return slices.ContainsFunc(l.Rules, func(r rules.Rule) bool { return r.Sends&rules.Nothing != 0 })
}

func (c *checker) checkRules(l *Listener, t *table) {
	items := t.peek("rule").items()
	if len(items) == 0 {
		return
	}
	if len(l.AllowedDestinations) > 0 {
		items[0].fail("would not apply to clients whose header names a destination; remove the rules or allowed_destinations")
	}
	all := l.AllRules()
	matcher := rules.NewTable(all)
	for i := range all {
		earlier, shadowed := matcher.ShadowedBy(i)
		if i >= len(items) {
			if shadowed && earlier < len(items) {
				t.peek("sni").warn("%s can never match, since the rule on line %d comes first; remove one", quote(all[i].Names[0]), items[earlier].line)
			}
			continue
		}
		c.checkRule(l, &all[i], items[i].table())
		if why := whyNoClientFits(l, &all[i]); why != "" {
			items[i].warn("can never match: %s; change or remove it", why)
		} else if shadowed {
			items[i].warn("can never match: the rule on line %d takes its clients first; move it up, or remove it", items[earlier].line)
		}
	}
}

func (c *checker) checkRule(l *Listener, r *rules.Rule, t *table) {
	switch {
	case r.To != "" && r.Refuse:
		t.peek("refuse").fail("the rule also has to; keep one of the two")
	case r.To != "":
		c.checkRoute(l, t.peek("to"), r.To, false)
	case !r.Refuse:
		t.fail(`has no destination; add to = "NAME" or refuse = true`)
	}
	for _, key := range []string{"sends", "name", "alpn", "tls_version"} {
		if l.Protocol == ProtocolUDP && t.has(key) {
			t.peek(key).fail("does not apply to a UDP listener, whose rules can ask for client and port; remove it")
		}
	}
}

// whyNoClientFits returns "" if some client of l could meet r's conditions.
func whyNoClientFits(l *Listener, r *rules.Rule) string {
	ownFamily := func(p netip.Prefix) bool { return p.Addr().Is4() == l.Addr.IP.Is4() }
	switch {
	case r.NeedsHello() && r.Sends != 0 && r.Sends&rules.TLS == 0:
		return `name, alpn and tls_version fit only a client that sends "tls"`
	case len(r.Ports) > 0 && !l.Transparent && !slices.ContainsFunc(r.Ports, l.Addr.Ports().Overlaps):
		return fmt.Sprintf("%v has none of its ports", l.Addr)
	case len(r.Clients) > 0 && !l.Addr.DualStack() && len(l.ProxyProtocol) == 0 && !slices.ContainsFunc(r.Clients, ownFamily):
		return fmt.Sprintf("%v has no clients of that address family", l.Addr)
	}
	return ""
}
