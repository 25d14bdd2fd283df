package config

import (
	"net/netip"
	"strings"

	"mmgate/gateway/internal/site"
)

func (c *checker) checkAdmin() {
	if c.Admin.Listen.IsZero() {
		return
	}
	if c.Admin.TLS && !c.HasCerts() {
		c.key("admin", "tls").fail(`needs a certificate; add certs = [{ cert = "site.pem", key = "site.key" }] or acme = ["example.org"] under [tls]`)
	}
	const public = "is admin.listen, so every visitor would reach the panel; name your web server's own address and port"
	if u := c.Site.Upstream; u != nil && c.Admin.listensAt(site.UpstreamAddr(u)) {
		c.key("site", "upstream").fail(public)
	}
	mask := c.key("mtproto", "mask")
	if addr, _ := mask.raw.(string); c.Admin.listensAt(addr) {
		mask.fail(public)
	}
}

// listensAt reports whether dialling addr is sure to reach admin.listen.
func (a *Admin) listensAt(addr string) bool {
	target, err := netip.ParseAddrPort(strings.Replace(addr, "localhost:", "127.0.0.1:", 1))
	ip := target.Addr()
	return err == nil && a.Listen.Overlaps(ListenAddr{IP: ip, Port: target.Port()}) && (ip.IsLoopback() || ip == a.Listen.IP)
}
