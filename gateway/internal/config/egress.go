package config

import (
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"

	"mmgate/gateway/internal/telegram/egress"
)

// readWays reads telegram.egress, or its short form telegram.socks5.
func (g *Telegram) readWays(t *table) {
	list, short := t.get("egress"), t.get("socks5")
	var proxy egress.SOCKS5
	read(short, &proxy, optional(parseSOCKS5))
	switch proxied := proxy != (egress.SOCKS5{}); {
	case proxied && list.raw != nil:
		short.fail(`cannot stand beside egress; move it into that list, as { socks5 = "…" }`)
	case proxied:
		g.Middle.Ways, g.Middle.DirectLinks = []egress.Way{{SOCKS5: proxy}}, true
	case list.raw != nil && len(list.items()) == 0:
		list.fail("is empty; write [{}] for the direct way alone, or remove the line")
	}
	for _, item := range list.atMost(egress.MaxWays) {
		if _, isTable := item.raw.(map[string]any); !isTable {
			item.fail(`must list tables, such as [{ device = "wg0" }, { socks5 = "socks5://host:1080" }, { from = "203.0.113.9" }, {}], where {} is direct`)
			continue
		}
		mistakes, keys := len(t.doc.errs), item.table()
		way := readWay(keys)
		misspelt := slices.ContainsFunc(slices.Collect(maps.Keys(keys.values)), func(key string) bool { return !slices.Contains(keys.known, key) })
		if len(t.doc.errs) == mistakes && !misspelt { // a way that was misread would pass for a repeat of the direct one
			g.addWay(item, way)
		}
	}
}

func readWay(t *table) (w egress.Way) {
	w.Bind = readBind(t)
	read(t.get("socks5"), &w.SOCKS5, text(parseSOCKS5))
	w.PublicIP, w.PublicIPv6 = readPublicIPs(t.get("public_ip"))
	return w
}

func (g *Telegram) addWay(item value, way egress.Way) {
	ways := g.Middle.Ways
	if slices.ContainsFunc(ways, func(w egress.Way) bool { return w.Bind == way.Bind && w.SOCKS5 == way.SOCKS5 }) {
		item.fail("lists the way %q twice; keep one", way.String())
		return
	}
	for n := 2; slices.ContainsFunc(ways, func(w egress.Way) bool { return w.String() == way.String() }); n++ {
		way.Nth = n
	}
	g.Middle.Ways = append(ways, way)
}

func readPublicIPs(v value) (v4, v6 netip.Addr) {
	for _, ip := range readList(v, text(parseIP)) {
		family := &v4
		if ip.Is6() {
			family = &v6
		}
		if family.IsValid() {
			v.fail("has two addresses of one family; keep the one that Telegram sees")
		}
		*family = ip
	}
	return v4, v6
}

func parseSOCKS5(s string) (egress.SOCKS5, error) {
	if proxy, err := egress.ParseSOCKS5(s); err == nil {
		_, port, _ := net.SplitHostPort(proxy.Host) // empty if there is none
		if _, err := parsePort(port); err == nil {
			return proxy, nil
		}
	}
	return egress.SOCKS5{}, errors.New(`is not a SOCKS5 URL with a port; write it like "socks5://user:password@host:1080", and percent-encode a password's special characters`)
}
