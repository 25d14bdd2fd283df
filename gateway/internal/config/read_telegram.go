package config

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

func (m *MTProto) read(t *table) {
	const httpsPort = 443
	if modes := t.get("modes"); modes.raw != nil {
		if len(modes.items()) == 0 {
			modes.fail(`is empty, so nobody could connect; write ["tls"]`)
		}
		on := readList(modes, oneOf("tls", "secure", "classic"))
		m.Modes = Modes{Classic: slices.Contains(on, "classic"), Secure: slices.Contains(on, "secure"), TLS: slices.Contains(on, "tls")}
	}
	read(t.get("domain"), &m.Domain, optional(parseHostName))
	m.Domains = readList(t.get("domains"), text(parseHostName))
	if m.Domain != "" {
		m.Mask = Endpoint{Host: m.Domain, Port: httpsPort}
	}
	read(t.get("mask"), &m.Mask, optional(func(s string) (Endpoint, error) {
		if !strings.Contains(s, ":") {
			s += ":" + strconv.Itoa(httpsPort)
		}
		return t.doc.endpoint(s)
	}))
	read(t.get("mask_source"), &m.MaskSource, parseSource)
	read(t.get("mask_group"), &m.MaskGroup, oneOf("auto", "x25519", "mlkem"))
	read(t.get("public_host"), &m.PublicHost, optional(ParseHost))
	read(t.get("public_port"), &m.PublicPort, integer[uint16](1, math.MaxUint16))
	read(t.get("clock_ahead"), &m.ClockAhead, period)
	read(t.get("clock_behind"), &m.ClockBehind, period)
	read(t.get("ignore_time_skew"), &m.IgnoreTimeSkew, boolean)
	read(t.get("kernel"), &m.Kernel, text(word[string]))
}

// ParseHost reads a host name or an IP address.
func ParseHost(s string) (string, error) {
	if ip, err := netip.ParseAddr(strings.Trim(s, "[]")); err == nil {
		return ip.Unmap().WithZone("").String(), nil
	}
	return parseHostName(s)
}

func (u *Users) read(t *table) {
	u.Files = readList(t.get("files"), text(t.doc.path))
	read(t.get("python"), &u.Python, optional(func(s string) (string, error) {
		if !strings.Contains(s, "/") {
			return "", errors.New(`must be a path; write it like "/usr/bin/python3"`)
		}
		return t.doc.path(s)
	}))
	secrets := t.get("secrets").table()
	owners := map[Secret]string{}
	for _, name := range secrets.names() {
		entry, user := secrets.peek(name), NamedSecret{Name: name}
		if name == "" {
			entry.fail("a user needs a name; write it like alice = \"<32 hex digits>\"")
		}
		if !read(entry, &user.Secret, text(parseSecret)) {
			continue
		}
		if first, shared := owners[user.Secret]; shared {
			entry.fail("has the same secret as %s, so the two cannot be told apart; give it its own", quote(first))
		}
		owners[user.Secret] = name
		u.Secrets = append(u.Secrets, user)
	}
}

func (g *Telegram) read(t *table) {
	const mostLinks = 16
	read(t.get("ad_tag"), &g.AdTag, optional(secret))
	public := t.get("public_ip")
	for _, ip := range readList(public, text(parseIP)) {
		family := &g.PublicIP
		if ip.Is6() {
			family = &g.PublicIPv6
		}
		if family.IsValid() {
			public.fail("has two addresses of one family; keep the one that Telegram sees")
		}
		*family = ip
	}
	read(t.get("middle_config"), &g.MiddleConfig, optional(t.doc.urlOrPath))
	read(t.get("middle_config_v6"), &g.MiddleConfigV6, optional(t.doc.urlOrPath))
	read(t.get("middle_secret"), &g.MiddleSecret, optional(t.doc.urlOrPath))
	read(t.get("socks5"), &g.SOCKS5, optional(parseSOCKS5))
	read(t.get("prefer"), &g.Prefer, oneOf(FamilyAuto, FamilyIPv4, FamilyIPv6))
	read(t.get("links"), &g.Links, integer(1, mostLinks))
	g.DC = readDCs(t.get("dc").table())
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

func parseSOCKS5(s string) (Hidden, error) {
	u, err := url.Parse(s)
	if err == nil && (u.Scheme == "socks5" || u.Scheme == "socks5h") && u.Hostname() != "" {
		if _, err := parsePort(u.Port()); err == nil {
			return Hidden(s), nil
		}
	}
	return "", errors.New(`is not a SOCKS5 URL with a port; write it like "socks5://user:password@host:1080", and percent-encode a password's special characters`)
}
