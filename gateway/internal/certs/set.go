package certs

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
)

// ErrNoCertificate fails a handshake while there is no certificate at all.
var ErrNoCertificate = errors.New("there is no certificate yet")

// Set chooses among some pairs by server name. It follows their files.
type Set struct {
	entries []*entry
	store   *Store // not nil if its Source counts too
	index   atomic.Pointer[index]
}

// index lists the candidates for each name, best first.
type index struct {
	byName   map[string][]*tls.Certificate
	defaults []*tls.Certificate // the first certificate, and those with the same names
}

func (s *Set) reindex() {
	var all []*tls.Certificate
	for _, e := range s.entries {
		all = append(all, e.cert.Load())
	}
	// RSA comes last, since its signature costs some twenty times as much.
	var preferred, rsa []*tls.Certificate
	for _, cert := range all {
		if cert.Leaf.PublicKeyAlgorithm == x509.RSA {
			rsa = append(rsa, cert)
		} else {
			preferred = append(preferred, cert)
		}
	}
	x := &index{byName: map[string][]*tls.Certificate{}}
	for _, cert := range append(preferred, rsa...) {
		for _, name := range Names(cert.Leaf) {
			x.byName[name] = append(x.byName[name], cert)
		}
		if slices.Equal(sortedNames(cert), sortedNames(all[0])) {
			x.defaults = append(x.defaults, cert)
		}
	}
	s.index.Store(x)
}

func sortedNames(cert *tls.Certificate) []string {
	return slices.Sorted(slices.Values(Names(cert.Leaf)))
}

// GetCertificate suits tls.Config. It prefers a file with the exact name, then one with a wildcard,
// then the Source's certificate, and then the first file.
func (s *Set) GetCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	x := s.index.Load()
	name := strings.ToLower(hello.ServerName)
	candidates := x.byName[name]
	if _, parent, ok := strings.Cut(name, "."); ok {
		candidates = append(slices.Clip(candidates), x.byName["*."+parent]...)
	}
	if len(candidates) > 0 {
		return firstSupported(hello, candidates), nil
	}
	if cert := s.fromSource(hello); cert != nil {
		return cert, nil
	}
	if len(x.defaults) > 0 {
		return firstSupported(hello, x.defaults), nil
	}
	if cert := s.fromSource(withoutName(hello)); cert != nil {
		return cert, nil
	}
	return nil, ErrNoCertificate
}

// First returns the first pair's certificate as it is now.
func (s *Set) First() *tls.Certificate { return s.entries[0].cert.Load() }

func (s *Set) fromSource(hello *tls.ClientHelloInfo) *tls.Certificate {
	if s.store == nil {
		return nil
	}
	source := s.store.currentSource()
	if source == nil {
		return nil
	}
	return source.Certificate(hello)
}

// firstSupported falls back on the first candidate, so that crypto/tls sends the fitting alert.
func firstSupported(hello *tls.ClientHelloInfo, candidates []*tls.Certificate) *tls.Certificate {
	if len(candidates) == 1 {
		return candidates[0]
	}
	hello = withoutName(hello) // only the key's type is in question
	for _, cert := range candidates {
		if hello.SupportsCertificate(cert) == nil {
			return cert
		}
	}
	return candidates[0]
}

func withoutName(hello *tls.ClientHelloInfo) *tls.ClientHelloInfo {
	nameless := *hello
	nameless.ServerName = ""
	return &nameless
}
