package doctor

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/netip"
	"slices"

	"mmgate/gateway/internal/mask"
	"mmgate/gateway/internal/subdomain"
)

// checkWildcard checks that a name below a wildcard domain is as real as the domain itself. The name
// is a random one, since users' names must not be all that works. addrs are the site's.
func (e *exam) checkWildcard(ctx context.Context, site mask.Target, addrs []netip.AddrPort) []Finding {
	name := subdomain.Random(site.Domain)
	network, address := "unix", site.Unix
	if len(addrs) > 0 {
		network, address = "tcp", addrs[0].String()
	}
	return []Finding{
		checkWildcardDNS(name, site.Domain, func(host string) ([]netip.Addr, error) {
			ctx, cancel := e.step(ctx)
			defer cancel()
			return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		}),
		checkWildcardCertificate(name, site.Domain, func(serverName string) (*x509.Certificate, error) {
			ctx, cancel := e.step(ctx)
			defer cancel()
			return fetchCertificate(ctx, network, address, site.Preamble, serverName)
		}),
	}
}

func checkWildcardDNS(name, domain string, lookup func(string) ([]netip.Addr, error)) Finding {
	const fix = "add a DNS record for *.%[1]s with the address of %[1]s"
	addrs, err := lookup(name)
	if err != nil {
		return Failure.say("%s does not resolve, so a censor can tell that users' names are made up: %s", name, oneLine(err)).withFix(fix, domain)
	}
	bare, err := lookup(domain)
	if err == nil && !slices.ContainsFunc(addrs, func(a netip.Addr) bool { return slices.Contains(bare, a) }) {
		return Warning.say("%s is at %v, but %s at %v", name, addrs[0].Unmap(), domain, bare[0].Unmap()).withFix(fix, domain)
	}
	return OK.say("*.%s resolves", domain)
}

func checkWildcardCertificate(name, domain string, fetch func(serverName string) (*x509.Certificate, error)) Finding {
	const fix = "have the mask site serve both %[1]s and *.%[1]s with one certificate"
	cert, err := fetch(name)
	if err != nil {
		return Failure.say("the site does not answer for %s: %s", name, oneLine(err)).withFix(fix, domain)
	}
	if err := cert.VerifyHostname(name); err != nil {
		return Failure.say("the site's certificate does not cover %s, so a probe of a user's name gets a wrong one", name).withFix(fix, domain)
	}
	if bare, err := fetch(domain); err == nil && !bare.Equal(cert) {
		return Warning.say("the site has another certificate for *.%[1]s than for %[1]s, whose size the answers to users imitate", domain).withFix(fix, domain)
	}
	return OK.say("the site's certificate covers *.%s", domain)
}

func fetchCertificate(ctx context.Context, network, address, preamble, serverName string) (*x509.Certificate, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	_, _ = io.WriteString(conn, preamble) // if it fails, so does the handshake
	// Only the names are judged, as a local site may sign its own certificate.
	client := tls.Client(conn, &tls.Config{ServerName: serverName, InsecureSkipVerify: true})
	if err := client.HandshakeContext(ctx); err != nil {
		return nil, err
	}
	return client.ConnectionState().PeerCertificates[0], nil
}
