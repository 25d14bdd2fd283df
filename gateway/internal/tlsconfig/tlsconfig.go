// Package tlsconfig turns the TLS settings of listeners and pools into crypto/tls's, reading the files that they name.
package tlsconfig

import (
	"crypto/tls"
	"errors"
	"log/slog"
	"time"

	"mmgate/gateway/internal/certs"
)

// Options is all the TLS of one config.
type Options struct {
	Shared    []certs.Pair // for the listeners that have none of their own
	Listeners []*Server
	Pools     []*Client
}

// Protocol is what one end of a handshake offers. An empty list stands for crypto/tls's default.
type Protocol struct {
	MinVersion, MaxVersion uint16
	Ciphers                []uint16 // up to TLS 1.2
	Groups                 []tls.CurveID
	ALPN                   []string
}

func (p *Protocol) config() *tls.Config {
	return &tls.Config{ //nolint:gosec // the default is TLS 1.2
		MinVersion: p.MinVersion, MaxVersion: p.MaxVersion, CipherSuites: p.Ciphers, CurvePreferences: p.Groups, NextProtos: p.ALPN,
	}
}

// Server is the settings of a listener that terminates TLS.
type Server struct {
	Protocol
	Listener       string       // its address; a session ticket is good there alone
	Certs          []certs.Pair // empty: the shared ones
	Clients        Trust        // with no CA, clients are not asked for a certificate
	ClientOptional bool
	TicketLifetime time.Duration // 0: no session tickets
}

// Client is the settings of a pool whose backends speak TLS.
type Client struct {
	Protocol
	Verify   bool
	Backends Trust  // with no CA, the system's
	Name     string // empty: each backend's own host name or address
	SendName bool
	Cert     *certs.Pair
	Resume   bool
}

// Files lists every file that the options name.
func (o Options) Files() (files []certs.File) {
	addPairs := func(pairs ...certs.Pair) {
		for _, pair := range pairs {
			files = append(files, pair.Cert)
			if pair.Key.Path != pair.Cert.Path {
				files = append(files, pair.Key)
			}
		}
	}
	addPairs(o.Shared...)
	for _, s := range o.Listeners {
		addPairs(s.Certs...)
		files = append(files, s.Clients.files()...)
	}
	for _, c := range o.Pools {
		if c.Cert != nil {
			addPairs(*c.Cert)
		}
		files = append(files, c.Backends.files()...)
	}
	return files
}

// Plan is Options with its files read. Committing Certs puts it in force.
type Plan struct {
	Certs     *certs.Plan
	Listeners map[*Server]*tls.Config
	Pools     map[*Client]*Dialer
}

// Prepare reads the files. Its error has a line for each that is bad, and leaves out Certs.DatesErr.
func Prepare(o Options, store *certs.Store, tickets *Tickets) (*Plan, error) {
	p := &Plan{Certs: store.Prepare(o.Shared), Listeners: map[*Server]*tls.Config{}, Pools: map[*Client]*Dialer{}}
	var errs []error
	for _, s := range o.Listeners {
		config, err := s.config(p.Certs, tickets)
		p.Listeners[s], errs = config, append(errs, err)
	}
	for _, c := range o.Pools {
		dialer, err := newDialer(c, p.Certs)
		p.Pools[c], errs = dialer, append(errs, err)
	}
	return p, errors.Join(p.Certs.Err(), errors.Join(errs...))
}

// Inspect is Prepare for a command that serves nobody.
func Inspect(o Options) (*Plan, error) {
	return Prepare(o, certs.NewStore(slog.New(slog.DiscardHandler)), new(Tickets))
}

func (s *Server) config(plan *certs.Plan, tickets *Tickets) (*tls.Config, error) {
	set := plan.Shared
	if len(s.Certs) > 0 {
		set = plan.Add(s.Certs)
	}
	config := s.Protocol.config()
	config.GetCertificate = set.GetCertificate
	tickets.configure(config, s.Listener, s.TicketLifetime)
	if len(s.Clients.CAs) == 0 {
		return config, nil
	}
	roots, revoked, err := s.Clients.load()
	config.ClientCAs, config.ClientAuth = roots, tls.RequireAndVerifyClientCert
	if s.ClientOptional {
		config.ClientAuth = tls.VerifyClientCertIfGiven
	}
	// Unlike VerifyPeerCertificate, this also runs for a resumed session.
	config.VerifyConnection = func(state tls.ConnectionState) error { return revoked.check(state.VerifiedChains) }
	return config, err
}
