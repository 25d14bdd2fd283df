// Package pki makes certificate authorities and certificates for tests.
package pki

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"
)

// CA is a root authority.
type CA struct {
	File string // its certificate, as PEM
	Pool *x509.CertPool

	t    testing.TB
	dir  string
	cert *x509.Certificate
	key  crypto.Signer
}

// Cert describes a certificate, which is good for both a server and a client.
type Cert struct {
	Names    []string  // host names and IP addresses
	RSA      bool      // else ECDSA with P-256
	NotAfter time.Time // zero: in 60 days. It is valid for the 90 days before.
}

// Issued is a certificate and its key.
type Issued struct {
	CertFile, KeyFile string // CertFile has the authority's certificate too
	TLS               tls.Certificate
}

const day = 24 * time.Hour

// rsaKey is shared, since making one is slow.
var rsaKey = sync.OnceValues(func() (*rsa.PrivateKey, error) { return rsa.GenerateKey(rand.Reader, 2048) })

// NewCA returns an authority whose files go when the test ends.
func NewCA(t testing.TB) *CA {
	t.Helper()
	ca := &CA{t: t, dir: t.TempDir(), Pool: x509.NewCertPool()}
	ca.key = ca.newKey(false)
	ca.cert = ca.sign(&x509.Certificate{
		Subject:   pkix.Name{CommonName: "Test CA " + rand.Text()},
		NotBefore: time.Now().Add(-365 * day), NotAfter: time.Now().Add(365 * day),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}, ca.key)
	ca.Pool.AddCert(ca.cert)
	ca.File = ca.write("CERTIFICATE", ca.cert.Raw)
	return ca
}

// For issues an ECDSA certificate for these names.
func (ca *CA) For(names ...string) *Issued {
	ca.t.Helper()
	return ca.Issue(Cert{Names: names})
}

// Issue signs a certificate and writes its files.
func (ca *CA) Issue(c Cert) *Issued {
	ca.t.Helper()
	notAfter := cmp.Or(c.NotAfter, time.Now().Add(60*day))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: c.Names[0]}, NotBefore: notAfter.Add(-90 * day), NotAfter: notAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, name := range c.Names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	key := ca.newKey(c.RSA)
	leaf := ca.sign(template, key)
	keyBytes, err := x509.MarshalPKCS8PrivateKey(key)
	ca.check(err)
	return &Issued{
		CertFile: ca.write("CERTIFICATE", leaf.Raw, ca.cert.Raw), KeyFile: ca.write("PRIVATE KEY", keyBytes),
		TLS: tls.Certificate{Certificate: [][]byte{leaf.Raw, ca.cert.Raw}, PrivateKey: key, Leaf: leaf},
	}
}

// Revoke writes a revocation list with these certificates, and returns its path.
func (ca *CA) Revoke(revoked ...*Issued) string {
	ca.t.Helper()
	list := &x509.RevocationList{Number: big.NewInt(1), ThisUpdate: time.Now(), NextUpdate: time.Now().Add(day)}
	for _, c := range revoked {
		entry := x509.RevocationListEntry{SerialNumber: c.TLS.Leaf.SerialNumber, RevocationTime: time.Now()}
		list.RevokedCertificateEntries = append(list.RevokedCertificateEntries, entry)
	}
	der, err := x509.CreateRevocationList(rand.Reader, list, ca.cert, ca.key)
	ca.check(err)
	return ca.write("X509 CRL", der)
}

// TOML returns the pair as an entry of certs.
func (c *Issued) TOML() string { return fmt.Sprintf("{ cert = %q, key = %q }", c.CertFile, c.KeyFile) }

func (ca *CA) newKey(useRSA bool) crypto.Signer {
	if useRSA {
		key, err := rsaKey()
		ca.check(err)
		return key
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	ca.check(err)
	return key
}

func (ca *CA) sign(template *x509.Certificate, key crypto.Signer) *x509.Certificate {
	der, err := x509.CreateCertificate(rand.Reader, template, cmp.Or(ca.cert, template), key.Public(), ca.key)
	ca.check(err)
	cert, err := x509.ParseCertificate(der)
	ca.check(err)
	return cert
}

func (ca *CA) write(kind string, blocks ...[]byte) string {
	var text []byte
	for _, der := range blocks {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})...)
	}
	path := filepath.Join(ca.dir, rand.Text()[:8]+".pem")
	ca.check(os.WriteFile(path, text, 0o600))
	return path
}

func (ca *CA) check(err error) {
	ca.t.Helper()
	if err != nil {
		ca.t.Fatal(err)
	}
}
