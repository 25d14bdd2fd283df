package tlsconfig

import (
	"crypto/x509"
	"fmt"
	"slices"

	"mmgate/gateway/internal/certs"
)

// Trust says whose certificates are accepted.
type Trust struct {
	CAs []certs.File
	CRL *certs.File
}

func (t *Trust) files() []certs.File {
	if t.CRL == nil {
		return t.CAs
	}
	return append(slices.Clip(t.CAs), *t.CRL)
}

// load returns nil roots if there is no CA.
func (t *Trust) load() (roots *x509.CertPool, revoked revocations, err error) {
	if len(t.CAs) > 0 {
		roots = x509.NewCertPool()
	}
	for _, file := range t.CAs {
		all, err := file.Certificates()
		if err != nil {
			return nil, nil, err
		}
		for _, ca := range all {
			roots.AddCert(ca)
		}
	}
	if t.CRL == nil {
		return roots, nil, nil
	}
	lists, err := t.CRL.RevocationLists()
	revoked = revocations{}
	for _, list := range lists {
		issuer := list.Issuer.String()
		for _, entry := range list.RevokedCertificateEntries {
			revoked[serial{issuer, entry.SerialNumber.String()}] = true
		}
	}
	return roots, revoked, err
}

// revocations is the set of revoked certificates. A list comes from the operator and can only
// refuse, so neither its signature nor its age is checked.
type revocations map[serial]bool

type serial struct{ issuer, number string }

func (r revocations) check(chains [][]*x509.Certificate) error {
	if len(r) == 0 {
		return nil
	}
	for _, cert := range slices.Concat(chains...) {
		if r[serial{cert.Issuer.String(), cert.SerialNumber.String()}] {
			return fmt.Errorf("tls: the certificate of %q has been revoked", cert.Subject)
		}
	}
	return nil
}
