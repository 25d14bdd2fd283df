package tls

import (
	"crypto/tls"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/pki"
	"mmgate/test/internal/testbed"
)

func (r *rig) presents(config *tls.Config, cert *pki.Issued) bool {
	r.T.Helper()
	config.InsecureSkipVerify = true
	return r.visit(config).PeerCertificates[0].Equal(cert.TLS.Leaf)
}

func TestCertificatesAreChosenByNameAndKeyType(t *testing.T) {
	r := newRig(t)
	r.echo()
	defaultRSA, defaultEC := r.ca.Issue(pki.Cert{Names: []string{"example.org"}, RSA: true}), r.ca.For("example.org")
	wildcard, exact := r.ca.For("*.example.net"), r.ca.For("other.example", "mail.example.net")
	r.Run(r.terminating(fmt.Sprintf("tls_certs = [%s, %s, %s, %s]", defaultRSA.TOML(), wildcard.TOML(), defaultEC.TOML(), exact.TOML()), ""))
	for name, cert := range map[string]*pki.Issued{
		"example.org": defaultEC, "": defaultEC, siteName: defaultEC, "example.net": defaultEC, "a.b.example.net": defaultEC,
		"www.example.net": wildcard, "MAIL.example.net": exact,
	} {
		want(t, "the right certificate for "+name, r.presents(&tls.Config{ServerName: name}, cert), true)
	}
	for _, name := range []string{"example.org", "unknown.example"} {
		onlyRSA := &tls.Config{ServerName: name, MaxVersion: tls.VersionTLS12, CipherSuites: []uint16{tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256}}
		want(t, "RSA for an old client of "+name, r.presents(onlyRSA, defaultRSA), true)
	}
}

func TestCertificatesFollowTheirFiles(t *testing.T) {
	r := newRig(t)
	r.echo()
	dir := lab.Dir(t)
	point := func(name, target string) { // as certbot does
		link := filepath.Join(dir, name)
		lab.Check(t, os.Symlink(target, link+".new"))
		lab.Check(t, os.Rename(link+".new", link))
	}
	first, second := r.site, r.ca.Issue(pki.Cert{Names: []string{siteName}, NotAfter: time.Now().Add(48 * time.Hour)})
	point("cert.pem", first.CertFile)
	point("key.pem", first.KeyFile)
	r.site = &pki.Issued{CertFile: dir + "/cert.pem", KeyFile: dir + "/key.pem"}
	r.Run(r.terminating("", ""))
	lab.WantText(t, r.Cmd("status"), siteName+": until "+first.TLS.Leaf.NotAfter.Format(time.DateOnly))
	wantKept := func(problem string) {
		t.Helper()
		lab.Eventually(t, "status to say "+problem, func() bool { return strings.Contains(r.Try("status").Stdout, problem) })
		want(t, "the old certificate is kept", r.presents(r.clientConfig(), first), true)
		r.WaitMetric(1, "mmgate_certificate_failing")
	}

	point("cert.pem", second.CertFile)
	wantKept("is not the key of")
	chain := readFile(t, second.CertFile)
	lab.WriteFile(t, "", second.CertFile, chain[:len(chain)-100]) // the leaf is whole
	point("key.pem", second.KeyFile)
	wantKept("cut short")

	lab.WriteFile(t, "", second.CertFile, chain)
	r.WaitMetric(0, "mmgate_certificate_failing")
	lab.Eventually(t, "the new certificate", func() bool { return r.presents(r.clientConfig(), second) })
	r.WaitMetric(float64(second.TLS.Leaf.NotAfter.Unix()), "mmgate_certificate_expiry_timestamp_seconds")
	lab.WantText(t, r.Try("status").Stdout, "expires on")
	lab.WantText(t, r.Try("doctor").Stdout, "expires on")
}

func TestBadFilesAreNamedWithTheirLineAndChangeNothing(t *testing.T) {
	r := newRig(t)
	r.echo()
	r.Run(r.terminating("", ""))
	dir, cert, key := lab.Dir(t), r.site.CertFile, r.site.KeyFile
	expired := r.ca.Issue(pki.Cert{Names: []string{siteName}, NotAfter: time.Now().Add(-time.Hour)})
	early := r.ca.Issue(pki.Cert{Names: []string{siteName}, NotAfter: time.Now().AddDate(1, 0, 0)})
	encrypted := lab.WriteFile(t, dir, "encrypted", strings.ReplaceAll(readFile(t, key), "PRIVATE", "ENCRYPTED PRIVATE"))
	der := lab.WriteFile(t, dir, "der", string(r.site.TLS.Leaf.Raw))
	for _, c := range []struct{ cert, key, blamed, cause string }{
		{cert, expired.KeyFile, "key", "is not the key of"},
		{expired.CertFile, expired.KeyFile, "cert", "expired on"},
		{early.CertFile, early.KeyFile, "cert", "is not valid until"},
		{cert, dir + "/absent", "key", "no such file"},
		{dir, key, "cert", "not a regular file"},
		{key, cert, "cert", `has a "PRIVATE KEY" but no "CERTIFICATE"`},
		{cert, encrypted, "key", "has a passphrase"},
		{der, key, "cert", "is not a PEM file"},
	} {
		r.Configure(testbed.Listener(444, "tcp", "main") + "tls = true\n" + testbed.Pool("main", "", backendAddr) +
			fmt.Sprintf("[[tls.certs]]\ncert = %q\nkey = %q\n", c.cert, c.key))
		before, _, _ := strings.Cut(readFile(t, r.Dir+"/mmgate.toml"), "\n"+c.blamed+" = ")
		place := fmt.Sprintf("mmgate.toml:%d: tls.certs.%s: ", strings.Count(before, "\n")+2, c.blamed)
		for _, command := range []string{"check", "reload"} {
			result := r.Try(command)
			want(t, command+"'s status for "+c.cause, result.Code, 1)
			lab.WantText(t, result.Stderr, place, c.cause)
		}
	}
	want(t, "the old config is in force", r.presents(r.clientConfig(), r.site), true)
}

func TestAnExpiredCertificateDoesNotPreventAStart(t *testing.T) {
	r := newRig(t)
	r.echo()
	r.site = r.ca.Issue(pki.Cert{Names: []string{siteName}, NotAfter: time.Now().Add(-time.Hour)})
	r.Run(r.terminating("", ""))
	want(t, "it is presented", r.presents(r.clientConfig(), r.site), true)
	lab.WantText(t, r.Try("status").Stdout, "Outage: certificate", "expired on")
}

func TestAFileAsWindowsSavesItWorks(t *testing.T) {
	r := newRig(t)
	r.echo()
	both := "\ufeff" + strings.ReplaceAll(readFile(t, r.site.KeyFile)+"Bag Attributes\n"+readFile(t, r.site.CertFile), "\n", "\r\n")
	r.Run(r.terminating(fmt.Sprintf("tls_certs = { cert = %q }", lab.WriteFile(t, lab.Dir(t), "both.pem", both)), ""))
	r.visit(r.clientConfig())
}
