package tlsconfig

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"

	"mmgate/balancer"
	"mmgate/gateway/internal/certs"
)

// cachedSessions is for how many of a pool's backends a session is kept.
const cachedSessions = 1024

// Dialer makes the configs for one pool's backends.
type Dialer struct {
	settings *Client
	roots    *x509.CertPool
	revoked  revocations
	cert     *certs.Set // nil without a client certificate
	sessions tls.ClientSessionCache
}

func newDialer(c *Client, plan *certs.Plan) (d *Dialer, err error) {
	d = &Dialer{settings: c}
	if c.Resume {
		d.sessions = tls.NewLRUClientSessionCache(cachedSessions)
	}
	if c.Cert != nil {
		d.cert = plan.Add([]certs.Pair{*c.Cert})
	}
	d.roots, d.revoked, err = c.Backends.load()
	return d, err
}

// Config returns the config for one connection to target. host is the name that the pool gives for it, if any.
func (d *Dialer) Config(host string, target balancer.Target) *tls.Config {
	s := d.settings
	name := cmp.Or(s.Name, host)
	if name == "" && target.Path == "" {
		name = target.Addr.Addr().WithZone("").String() // crypto/tls verifies an address, and does not send it
	}
	config := s.config()
	config.RootCAs = d.roots
	// crypto/tls verifies only a name that it also sends, so otherwise VerifyConnection does it.
	config.InsecureSkipVerify = !s.Verify || !s.SendName
	switch {
	case s.Verify && s.SendName:
		config.VerifyConnection = func(state tls.ConnectionState) error { return d.revoked.check(state.VerifiedChains) }
	case s.Verify:
		config.VerifyConnection = func(state tls.ConnectionState) error { return d.verify(state.PeerCertificates, name) }
	}
	if s.SendName {
		config.ServerName = name
	}
	if d.cert != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return d.cert.First(), nil }
	}
	if d.sessions != nil {
		config.ClientSessionCache = backendSessions{d.sessions, name + " " + target.String()}
	}
	return config
}

func (d *Dialer) verify(presented []*x509.Certificate, name string) error {
	intermediates := x509.NewCertPool()
	for _, cert := range presented[1:] {
		intermediates.AddCert(cert)
	}
	chains, err := presented[0].Verify(x509.VerifyOptions{DNSName: name, Roots: d.roots, Intermediates: intermediates})
	if err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: presented, Err: err}
	}
	return d.revoked.check(chains)
}

// backendSessions keeps one backend's session. crypto/tls would file it under the server name,
// which backends with different ticket keys may share.
type backendSessions struct {
	cache   tls.ClientSessionCache
	backend string
}

func (b backendSessions) Get(string) (*tls.ClientSessionState, bool) { return b.cache.Get(b.backend) }

func (b backendSessions) Put(_ string, session *tls.ClientSessionState) {
	b.cache.Put(b.backend, session)
}

// Probe makes a full handshake over conn, so that it sees the certificate that the backend has now.
func (d *Dialer) Probe(ctx context.Context, conn net.Conn, host string, target balancer.Target) (*tls.Conn, error) {
	config := d.Config(host, target)
	config.ClientSessionCache = nil
	client := tls.Client(conn, config)
	if err := client.HandshakeContext(ctx); err != nil {
		return nil, &HandshakeError{err}
	}
	return client, nil
}

// HandshakeError is a failed handshake with a backend that took the connection.
type HandshakeError struct{ Err error }

func (e *HandshakeError) Error() string { return "TLS handshake: " + e.Err.Error() }

func (e *HandshakeError) Unwrap() error { return e.Err }

// Fix says what the operator should look at.
func (e *HandshakeError) Fix() string {
	if _, ok := errors.AsType[x509.HostnameError](e); ok {
		return "set the pool's tls_name to a name in the backend's certificate"
	}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](e); ok {
		return "set the pool's tls_ca to the authority that signed the backend's certificate"
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](e); ok {
		return "renew the backend's certificate, or check this host's clock"
	}
	return "see that the backend speaks TLS on this port, and agrees with the pool's source, tls_versions and tls_cert"
}
