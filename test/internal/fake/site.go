package fake

import (
	"bufio"
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

// A Site's whole answers, after each of which it closes.
const (
	SitePage   = "HTTP/1.0 200 OK\r\nContent-Length: 10\r\n\r\nmask site\n"
	BadRequest = "HTTP/1.0 400 Bad Request\r\nContent-Length: 0\r\n\r\n"
)

// A Site is a web server to hide behind. It answers HTTP, with or without TLS,
// with SitePage, and anything else with BadRequest. It keeps what it was sent.
type Site struct {
	*Server
	config *tls.Config
	visits Record[*recorder]
}

// NewSite starts a mask site.
func NewSite(t testing.TB, ln net.Listener) *Site {
	t.Helper()
	certificate, err := tls.X509KeyPair(Certificate(t, mt.Domain))
	lab.Check(t, err)
	s := &Site{config: &tls.Config{Certificates: []tls.Certificate{certificate}}}
	s.Server = Serve(t, ln, s.serve)
	return s
}

func (s *Site) serve(raw net.Conn) {
	visit := &recorder{Conn: raw}
	s.visits.add(visit)
	in := bufio.NewReader(visit)
	start, err := in.Peek(3)
	if err != nil {
		return
	}
	var out io.Writer = raw
	answer := BadRequest
	if start[0] == 0x16 && start[1] == 3 {
		secure := tls.Server(buffered{raw, in}, s.config)
		in, out = bufio.NewReader(secure), secure
		start, _ = in.Peek(3) // empty if the handshake fails
	}
	if string(start) == "GET" {
		if _, err := http.ReadRequest(in); err == nil {
			answer = SitePage
		}
	}
	_, _ = io.WriteString(out, answer)
	// Closing with bytes unread would be a reset.
	raw.(interface{ CloseWrite() error }).CloseWrite()
	_, _ = io.Copy(io.Discard, visit)
}

// WaitFor waits for a connection whose bytes start with sent, and returns its
// peer. The gateway's own probes of the site do not get in the way.
func (s *Site) WaitFor(t testing.TB, sent []byte) (peer string) {
	t.Helper()
	lab.Eventually(t, "the mask site to get the client's bytes", func() bool {
		visits := s.visits.All()
		at := slices.IndexFunc(visits, func(r *recorder) bool { return r.startsWith(sent) })
		if at >= 0 {
			peer = visits[at].RemoteAddr().String()
		}
		return at >= 0
	})
	return peer
}

type buffered struct {
	net.Conn
	in io.Reader
}

func (b buffered) Read(p []byte) (int, error) { return b.in.Read(p) }

type recorder struct {
	net.Conn
	mu   sync.Mutex
	seen []byte
}

func (r *recorder) Read(p []byte) (int, error) {
	n, err := r.Conn.Read(p)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.seen = append(r.seen, p[:n]...)
	return n, err
}

func (r *recorder) startsWith(prefix []byte) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return bytes.HasPrefix(r.seen, prefix)
}

// Certificate returns a certificate for these names or addresses, which is its
// own authority, and its key.
func Certificate(t testing.TB, names ...string) (certPEM, keyPEM []byte) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	lab.Check(t, err)
	template := &x509.Certificate{
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true,
	}
	template.Subject.CommonName = names[0]
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	lab.Check(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	lab.Check(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
}
