package config

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"mmgate/gateway/internal/telegram"
	"mmgate/gateway/internal/telegram/middle"
)

// Telegram is the [telegram] table.
type Telegram struct {
	AdTag  *Secret // nil: only users with a tag of their own go through middle proxies
	DCs    telegram.Options
	Middle middle.Options // Links is 0 for the default, which depends on the number of loops
}

// read comes after the listeners and pools of c.
func (g *Telegram) read(t *table, c *Config) {
	read(t.get("ad_tag"), &g.AdTag, optional(secret))
	g.Middle.PublicIP, g.Middle.PublicIPv6 = readPublicIPs(t.get("public_ip"))
	read(t.get("middle_config"), &g.Middle.List, optional(t.doc.urlOrPath))
	read(t.get("middle_config_v6"), &g.Middle.ListV6, optional(t.doc.urlOrPath))
	read(t.get("middle_secret"), &g.Middle.Secret, optional(t.doc.urlOrPath))
	g.readWays(t)
	prefer := readOr(t.get("prefer"), "auto", oneOf("auto", "ipv4", "ipv6"))
	g.DCs.Prefer = map[string]telegram.Family{"auto": telegram.Auto, "ipv4": telegram.IPv4, "ipv6": telegram.IPv6}[prefer]
	read(t.get("links"), &g.Middle.Links, integer(1, middle.MaxLinks))
	g.DCs.Overrides = readDCs(t.get("dc").table())

	// The middle proxies also follow keys that are not theirs alone.
	g.Middle.Enabled, g.Middle.Eager = c.LeadsToTelegram(), g.AdTag != nil
	g.Middle.Prefer, g.Middle.StateDir, g.Middle.STUN = g.DCs.Prefer, c.StateDir, c.STUN
}

func readDCs(t *table) map[int][]netip.AddrPort {
	dcs := map[int][]netip.AddrPort{}
	for _, name := range t.names() {
		entry := t.peek(name)
		id, err := strconv.ParseInt(name, 10, 16)
		if err != nil || id == 0 {
			entry.fail(`is not a DC's number; write it like 2 = ["149.154.167.51:443"]`)
		} else if len(entry.items()) == 0 {
			entry.fail("is empty; list an address, or remove the line to use the built-in one")
		}
		dcs[int(id)] = readList(entry, text(func(s string) (netip.AddrPort, error) {
			e, err := ParseEndpoint(s)
			if err == nil && !e.Addr.IsValid() {
				err = fmt.Errorf(`%s is not an IP address and port; write it like "149.154.167.51:443"`, quote(s))
			}
			return e.Addr, err
		}))
	}
	return dcs
}

func parseIP(s string) (netip.Addr, error) {
	ip, err := netip.ParseAddr(s)
	if err != nil || ip.IsUnspecified() {
		return ip, fmt.Errorf(`%s is not a host's IP address; write it like "203.0.113.5"`, quote(s))
	}
	return ip.Unmap(), nil
}

func (d *document) urlOrPath(s string) (string, error) {
	if !strings.Contains(s, "://") {
		return d.path(s)
	}
	u, err := url.Parse(s)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return "", errors.New("is neither a file nor a web address; write a path, or a URL that starts with https://")
	}
	return u.String(), nil
}

// LeadsToTelegram reports whether any client can be sent there. If not, the
// gateway contacts none of Telegram's servers.
func (c *Config) LeadsToTelegram() bool {
	for i := range c.Listeners {
		if c.Listeners[i].To == ToTelegram {
			return true
		}
	}
	for _, pool := range c.Pools {
		if pool.Fallback == ToTelegram {
			return true
		}
	}
	return len(c.Hop.Secrets) > 0
}
