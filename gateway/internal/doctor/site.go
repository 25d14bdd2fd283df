package doctor

import (
	"context"
	"crypto/tls"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"mmgate/gateway/internal/acme"
	"mmgate/gateway/internal/hostaddr"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/site"
	"mmgate/gateway/internal/subdomain"
)

// checkSite checks the gateway's own site: its content, its names, and its links behind a CDN.
func (e *exam) checkSite(ctx context.Context) (found []Finding) {
	s, m := &e.Config.Site, &e.Config.MTProto
	found = e.checkStoredCertificates()
	switch {
	case s.Root != "":
		found = append(found, about(s.Root, e.checkSiteFolder()...)...)
	case s.Upstream != nil:
		found = append(found, about(s.Upstream.String(), e.checkUpstream(ctx))...)
	default:
		return found
	}
	if m.Domain == "" || !e.Config.ServesMTProto() {
		return found
	}
	if e.Config.HasCerts() && !e.hasCertificateFor(m.Domain) {
		found = append(found, about(m.Domain, Failure.say("no certificate covers this name, so browsers refuse the site").
			withFix("add it to tls.acme, or list its certificate in tls.certs"))...)
	}
	if m.Wildcard {
		found = append(found, about(m.Domain, e.checkNamesBelow(ctx)...)...)
	}
	if len(s.TrustedProxies) > 0 && m.Modes&(mtproto.TLS|mtproto.Secure|mtproto.Classic) != 0 {
		found = append(found, about(m.Domain, e.checkHostBehindProxy(ctx))...)
	}
	return found
}

// checkStoredCertificates stands in for a gateway that does not run, and so cannot tell of those from ACME.
func (e *exam) checkStoredCertificates() (found []Finding) {
	if e.Running != nil {
		return nil
	}
	for _, cert := range acme.Stored(e.Config.ACMEOptions()) {
		f := OK.say("stored, and valid until %s", cert.NotAfter.UTC().Format(time.DateOnly))
		if !cert.Valid(time.Now()) {
			f = Warning.say("no valid one is stored").withFix("start the gateway, which orders it")
		}
		f.Check, f.Subject = "certificate", cert.ID
		found = append(found, f)
	}
	return found
}

func (e *exam) checkSiteFolder() []Finding {
	if err := e.Config.CheckSiteFolder(); err != nil {
		return Failure.explain(err.Error(), "")
	}
	index, err := os.OpenInRoot(e.Config.Site.Root, site.IndexPage)
	if err != nil {
		return []Finding{Warning.say("the front page is a 404, as %s cannot be read: %s", site.IndexPage, oneLine(err)).
			withFix("put a page of your own at %s", filepath.Join(e.Config.Site.Root, site.IndexPage))}
	}
	index.Close()
	return []Finding{OK.say("the folder can be read, and has a front page")}
}

func (e *exam) checkUpstream(ctx context.Context) Finding {
	ctx, cancel := e.step(ctx)
	defer cancel()
	upstream := e.Config.Site.Upstream
	dial := new(net.Dialer).DialContext
	if upstream.Scheme == "https" {
		dial = new(tls.Dialer).DialContext
	}
	conn, err := dial(ctx, "tcp", site.UpstreamAddr(upstream))
	if err != nil {
		return Failure.say("visitors get 502: %s", oneLine(err)).withFix("start your web server, or correct site.upstream")
	}
	conn.Close()
	return OK.say("it takes connections")
}

// hasCertificateFor counts one that ACME has yet to obtain, which the check of certificates reports.
func (e *exam) hasCertificateFor(name string) bool {
	if slices.Contains(e.Config.ACME.Names, name) {
		return true
	}
	plan, _ := e.tls() // the same check reports a bad file
	cert, err := plan.Certs.Shared.GetCertificate(&tls.ClientHelloInfo{ServerName: name})
	return err == nil && cert.Leaf.VerifyHostname(name) == nil
}

// checkNamesBelow checks what a probe of a user's own name would find.
func (e *exam) checkNamesBelow(ctx context.Context) []Finding {
	domain := e.Config.MTProto.Domain
	name := subdomain.Random(domain)
	resolves := checkWildcardDNS(name, domain, func(host string) ([]netip.Addr, error) { return e.lookUp(ctx, host) })
	if !e.hasCertificateFor(name) {
		return []Finding{resolves, Failure.say("no certificate covers *.%s, so a probe of a user's name gets a wrong one", domain).
			withFix("get a certificate for *.%s from an ACME client that answers DNS challenges, and list its files in tls.certs", domain)}
	}
	return []Finding{resolves, OK.say("a certificate covers *.%s", domain)}
}

// checkHostBehindProxy checks that links other than WEB's do not lead to whatever terminates TLS for the site.
func (e *exam) checkHostBehindProxy(ctx context.Context) Finding {
	const fix = "set mtproto.public_host to this host's own address, or a name that the CDN does not serve, and public_port to the MTProto listener's"
	m := &e.Config.MTProto
	if m.PublicHost == "" {
		return Warning.say("the site is behind a proxy, which cannot carry ee links, so they need a public_host of their own").withFix(fix)
	}
	addrs, _ := e.lookUp(ctx, m.PublicHost) // a name that does not resolve is judged by its spelling
	// A web server on this host has the same name, and leaves the other ports to us.
	if strings.EqualFold(m.PublicHost, m.Domain) && m.PublicPort == 443 || slices.ContainsFunc(addrs, e.isRemoteProxy) {
		return Failure.say("ee links lead to %s, where the proxy in front of the site terminates TLS", m.PublicHost).withFix(fix)
	}
	return OK.say("ee links lead to %s, past the proxy in front of the site", m.PublicHost)
}

func (e *exam) isRemoteProxy(addr netip.Addr) bool {
	addr = addr.Unmap()
	return !hostaddr.IsOwn(addr) && slices.ContainsFunc(e.Config.Site.TrustedProxies, func(p netip.Prefix) bool { return p.Contains(addr) })
}

func (e *exam) lookUp(ctx context.Context, host string) ([]netip.Addr, error) {
	ctx, cancel := e.step(ctx)
	defer cancel()
	return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
}
