package config

import (
	"errors"
	"fmt"
	"net/mail"
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"mmgate/gateway/internal/acme"
	"mmgate/gateway/internal/mask"
	"mmgate/gateway/internal/rules"
	"mmgate/gateway/internal/site"
)

// mostACMENames bounds tls.acme, whose names are searched in turn.
const mostACMENames = 100

func readSite(t *table) (s site.Settings) {
	read(t.get("root"), &s.Root, text(t.doc.path))
	read(t.get("upstream"), &s.Upstream, text(parseUpstream))
	s.TrustedProxies = readList(t.get("trusted_proxies"), text(ParsePrefix))
	return s
}

func parseUpstream(s string) (*url.URL, error) {
	u, err := url.Parse(s)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return nil, errors.New(`is not a web server's address; write it like "http://127.0.0.1:3000"`)
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return nil, errors.New(`can have no user, query or fragment; write it like "http://127.0.0.1:3000"`)
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return nil, errors.New("has a port that is out of range; write one from 1 to 65535")
	}
	return u, nil
}

func readACME(t *table) (s acme.Settings) {
	for _, item := range t.get("acme").atMost(mostACMENames) {
		if name := readOr(item, "", text(parseACMEName)); name != "" && !slices.Contains(s.Names, name) {
			s.Names = append(s.Names, name)
		}
	}
	s.Directory = readOr(t.get("acme_directory"), acme.LetsEncrypt, text(parseACMEDirectory))
	read(t.get("acme_email"), &s.Email, optional(parseEmail))
	return s
}

func parseACMEName(s string) (string, error) {
	if strings.HasPrefix(s, wildcardPrefix) {
		return "", errors.New("a wildcard needs a DNS challenge, which mmgate does not answer; get that certificate with another client, and list its files in tls.certs")
	}
	if _, err := netip.ParseAddr(s); err == nil {
		return "", fmt.Errorf(`%s is an address; write a domain, like "example.org"`, quote(s))
	}
	return parseHostName(s)
}

func parseACMEDirectory(s string) (string, error) {
	u, err := url.Parse(s)
	if err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil {
		return "", fmt.Errorf("is not an ACME directory; write it like %q", acme.LetsEncrypt)
	}
	return s, nil
}

func parseEmail(s string) (string, error) {
	if address, err := mail.ParseAddress(s); err != nil || address.Address != s {
		return "", fmt.Errorf(`%s is not an email address; write it like "admin@example.org"`, quote(s))
	}
	return s, nil
}

// HasCerts reports whether [tls] gives any certificate, now or once it has been obtained.
func (c *Config) HasCerts() bool { return len(c.TLS.Certs)+len(c.ACME.Names) > 0 }

// CheckSiteFolder returns why site.root, if there is one, cannot be served.
func (c *Config) CheckSiteFolder() error {
	if c.Site.Root == "" {
		return nil
	}
	if err := site.CheckFolder(c.Site.Root); err != nil {
		return fmt.Errorf("%s: site.root: %w; correct the path, or let the gateway's user read the folder", c.Path, err)
	}
	return nil
}

// ReadsHello reports whether the listener waits for a TLS hello, so that it can tell an ACME challenge from its clients.
func (l *Listener) ReadsHello() bool {
	return l.Protocol == ProtocolMTProto || l.Protocol == ProtocolTCP && (l.TLS != nil || len(l.SNI) > 0 || slices.ContainsFunc(l.Rules, func(r rules.Rule) bool { return r.NeedsHello() || r.Sends != 0 }))
}

// ACMEOptions says what to order, and which listeners answer the challenges.
func (c *Config) ACMEOptions() acme.Options {
	o := acme.Options{Settings: c.ACME, Dir: filepath.Join(c.StateDir, "acme")}
	for i := range c.Listeners {
		switch l := &c.Listeners[i]; {
		case l.Protocol == ProtocolHTTP:
			o.HTTPAddr = l.Addr.firstPort()
		case l.ReadsHello():
			o.ALPNAddr = l.Addr.firstPort()
		}
	}
	return o
}

func (a ListenAddr) firstPort() string { return ListenAddr{IP: a.IP, Port: a.Port}.String() }

// siteTargets are the mask's targets when the gateway has a site of its own.
func (c *Config) siteTargets() []mask.Target {
	m := &c.MTProto
	targets := []mask.Target{{Domain: m.Domain, Local: true}}
	if m.Wildcard {
		targets = append(targets, mask.Target{Domain: m.Domain, Wildcard: true, Local: true, OnlyBelow: true})
	}
	for _, domain := range m.Domains {
		targets = append(targets, mask.Target{Domain: domain, Wildcard: slices.Contains(m.Wildcards, domain), Host: domain, Port: httpsPort, Local: true})
	}
	return targets
}

func (c *checker) checkHTTPListener(t *table) {
	for _, key := range []string{"to", "sni", "rule", "allowed_destinations", "tls", "gather"} {
		if t.has(key) {
			t.peek(key).fail(`does not apply to an "http" listener, which leads to [site]; remove it`)
		}
	}
}

func (c *checker) checkACME() {
	if o := c.ACMEOptions(); len(o.Names) > 0 && o.ALPNAddr == "" && o.HTTPAddr == "" {
		c.key("tls", "acme").fail(`no listener can answer a challenge; add one with addr = ":80" and protocol = "http"`)
	}
}

func (c *checker) checkSite() {
	s, table := &c.Site, c.key("site")
	behindProxy := len(s.TrustedProxies) > 0 && c.ACMEOptions().HTTPAddr != ""
	switch {
	case table.raw == nil:
		return
	case !s.Enabled():
		table.fail(`has nothing to serve; add root = "/srv/www", or upstream = "http://127.0.0.1:3000"`)
	case s.Root != "" && s.Upstream != nil:
		c.key("site", "upstream").fail("the site has a root already; keep one of the two")
	case !c.ServesMTProto() && !behindProxy:
		table.fail(`no listener leads to it; add an MTProto listener, or an "http" one with site.trusted_proxies`)
	case !c.HasCerts() && c.ServesMTProto():
		const fix = `add [tls] with acme = ["example.org"], or with certs`
		if behindProxy {
			table.warn("has no certificate, so a probe of the MTProto port gets a TLS error; " + fix)
		} else {
			table.fail("has no certificate; " + fix)
		}
	}
	for _, key := range []string{"mask", "mask_source"} {
		if v := c.key("mtproto", key); v.raw != nil {
			v.fail("with [site], that is the mask; remove this line, or the table")
		}
	}
	if slices.ContainsFunc(s.TrustedProxies, func(p netip.Prefix) bool { return p.Bits() == 0 }) {
		c.key("site", "trusted_proxies").warn("trusts every sender, so any visitor can claim any address; list only your CDN or web server")
	}
	if s.Root != "" {
		c.checkSiteRoot()
	}
	if s.Upstream != nil {
		c.checkUpstream()
	}
}

// checkSiteRoot refuses a folder that would publish users' secrets or private keys.
func (c *checker) checkSiteRoot() {
	private := append([]string{c.StateDir, filepath.Join(c.root.doc.dir, filepath.Base(c.root.doc.name))}, c.Users.Files...)
	pairs := slices.Clone(c.TLS.Certs)
	for _, l := range c.TLSOptions().Listeners {
		pairs = append(pairs, l.Certs...)
	}
	for _, pair := range pairs {
		private = append(private, pair.Key.Path)
	}
	for _, path := range private {
		if below, err := filepath.Rel(realPath(c.Site.Root), realPath(path)); err == nil && filepath.IsLocal(below) {
			c.key("site", "root").fail("would publish %s; give the site a folder of its own", path)
			return
		}
	}
}

// realPath resolves the symbolic links in as much of an absolute path as exists.
func realPath(path string) string {
	resolved, err := filepath.EvalSymlinks(path)
	if err == nil || path == filepath.Dir(path) {
		return resolved
	}
	return filepath.Join(realPath(filepath.Dir(path)), filepath.Base(path))
}

func (c *checker) checkUpstream() {
	u := c.Site.Upstream
	addr, err := netip.ParseAddrPort(strings.Replace(site.UpstreamAddr(u), "localhost:", "127.0.0.1:", 1))
	ip := addr.Addr()
	isOurs := err == nil && slices.ContainsFunc(c.Listeners, func(l Listener) bool {
		reached := l.Addr.Overlaps(ListenAddr{IP: ip, Port: addr.Port()}) && (ip.IsLoopback() || ip == l.Addr.IP)
		return reached && (l.Protocol == ProtocolHTTP || l.Protocol == ProtocolMTProto)
	})
	if isOurs || slices.Contains(c.ACME.Names, strings.ToLower(u.Hostname())) && u.Port() == "" {
		c.key("site", "upstream").fail("is this gateway itself; name your web server's own address and port")
	}
}
