// Package site tests the gateway's own site, and its certificates from pebble, an ACME authority.
//
//	client: browsers, users and pebble ---- veth ---- edge: mmgate on :443 and :80, a DC on 127.0.0.1:4430
package site

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/pki"
	"mmgate/test/internal/testbed"
)

const (
	home      = "https://" + mt.Domain + "/"
	frontPage = "<h1>Bakery</h1>"
	folder    = "[site]\nroot = \"www\"\n"
	port80    = "[[listen]]\naddr = \":80\"\nprotocol = \"http\"\n"
)

type rig struct {
	*testbed.Bed
	ca    *pki.CA
	roots *x509.CertPool // what browsers trust
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	return rigOn(testbed.New(t).WithTelegram())
}

func rigOn(b *testbed.Bed) *rig {
	w := &rig{Bed: b, ca: pki.NewCA(b.T)}
	w.roots = w.ca.Pool
	w.page("index.html", frontPage)
	return w
}

// page writes a file of the site, and returns its path.
func (w *rig) page(name, text string) string {
	lab.Check(w.T, os.MkdirAll(filepath.Join(w.Dir, "www", filepath.Dir(name)), 0o755))
	path := filepath.Join(w.Dir, "www", name)
	lab.Check(w.T, os.WriteFile(path, []byte(text), 0o644))
	return path
}

// config takes more lines for the listener on port 443, and whole tables.
func config(listen, tables string) string {
	return withoutMask(testbed.Config{Listen: listen, MTProto: `modes = ["tls"]`, Tables: tables, Users: testbed.Secrets("alice")})
}

func withoutMask(c testbed.Config) string {
	return strings.Replace(c.String(), `mask = "`+testbed.SiteAddr+`"`, "", 1)
}

// certFiles returns a [tls] table with a certificate for the domain.
func (w *rig) certFiles() string { return "[tls]\ncerts = [" + w.ca.For(mt.Domain).TOML() + "]\n" }

// browser reaches the edge whatever a URL's host, from an address or "". It follows no redirect.
func (w *rig) browser(from string, http2 bool) *http.Client {
	transport := &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: w.roots}, ForceAttemptHTTP2: http2,
		DialContext: func(_ context.Context, _, addr string) (net.Conn, error) {
			_, port, _ := net.SplitHostPort(addr)
			return w.Client.TryDial("tcp", from, net.JoinHostPort(w.EdgeIP, port))
		},
	}
	w.T.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

type answer struct {
	*http.Response
	text string
}

// get takes headers as pairs of name and value.
func (w *rig) get(browser *http.Client, url string, headers ...string) answer {
	w.T.Helper()
	request, err := http.NewRequest(http.MethodGet, url, nil)
	lab.Check(w.T, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	response, err := browser.Do(request)
	lab.Check(w.T, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	lab.Check(w.T, err)
	return answer{response, string(text)}
}

func (w *rig) wantPage(browser *http.Client, url string, status int, text string) answer {
	w.T.Helper()
	got := w.get(browser, url)
	if got.StatusCode != status || got.text != text {
		w.T.Errorf("%s: %d %.100q, want %d %q", url, got.StatusCode, got.text, status, text)
	}
	return got
}

// handshake does not judge the certificate. The connection ends with the test.
func (w *rig) handshake(port int, name string, alpn ...string) (*tls.Conn, error) {
	conn := tls.Client(w.Client.Dial(lab.Addr(w.EdgeIP, port)), &tls.Config{ServerName: name, NextProtos: alpn, InsecureSkipVerify: true})
	return conn, conn.Handshake()
}

// userFlight returns the size of the answer to a user's hello.
func (w *rig) userFlight(name string) int {
	w.T.Helper()
	conn := mt.Connect(w.T, w.Client.Dial(lab.Addr(w.EdgeIP, 443)), mt.Options{Secret: mt.Secret("alice"), Domain: name, HelloSize: 1800})
	defer conn.Close()
	return len(conn.Hello)
}

// recordingConn keeps what it reads.
type recordingConn struct {
	net.Conn
	read []byte
}

func (c *recordingConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	c.read = append(c.read, b[:n]...)
	return n, err
}

// awaitSameFlight waits until a user is answered with as many bytes as a browser is, and returns that size.
func (w *rig) awaitSameFlight(name string) (size int) {
	w.T.Helper()
	const signatureVaries = 4
	lab.Eventually(w.T, "a user's answer to have the size of a browser's", func() bool {
		raw := &recordingConn{Conn: w.Client.Dial(lab.Addr(w.EdgeIP, 443))}
		defer raw.Close()
		err := tls.Client(raw, &tls.Config{ServerName: name, NextProtos: []string{"h2"}, InsecureSkipVerify: true}).Handshake()
		size = w.userFlight(name)
		return err == nil && max(size-len(raw.read), len(raw.read)-size) <= signatureVaries
	})
	return size
}
