// Package customer tests the customer's page from outside, over HTTPS and in Chromium.
package customer

import (
	"fmt"
	"html"
	"io"
	"net/http"
	"net/http/httputil"
	"regexp"
	"strings"
	"sync"
	"testing"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/pki"
	"mmgate/test/internal/testbed"
	"mmgate/test/internal/webapp"
)

const (
	pageHost = "my.example.net" // not the domain of the links
	baseURL  = "https://" + pageHost + "/account"
	siteAddr = "127.0.0.1:3000"

	// notFoundPage makes a browser ask for more, with the page's address as the referrer.
	notFoundPage = `<!doctype html><title>lost</title><link rel="stylesheet" href="/site.css"><p>The site has no such page.`
)

// An edge is a gateway whose site is the operator's own server, which records what it is sent.
type edge struct {
	*testbed.Bed
	ca     *pki.CA
	cert   *pki.Issued
	config testbed.Config

	mu   sync.Mutex
	seen strings.Builder
}

func newEdge(b *testbed.Bed) *edge {
	e := &edge{Bed: b, ca: pki.NewCA(b.T)}
	e.cert = e.ca.For(mt.Domain, pageHost)
	e.config = testbed.Config{
		Top: "loops = 1", Listen: `access_log = "access.log"`, Tables: "[log]\nlevel = \"debug\"\n",
		MTProto: fmt.Sprintf("modes = [\"tls\", \"web\"]\npublic_host = %q", b.EdgeIP),
	}
	ln := b.Edge.Listen(siteAddr)
	go func() { _ = http.Serve(ln, http.HandlerFunc(e.serveSite)) }() // until the test closes ln
	return e
}

func (e *edge) serveSite(w http.ResponseWriter, r *http.Request) {
	request, _ := httputil.DumpRequest(r, false) // without a body it cannot fail
	e.mu.Lock()
	e.seen.Write(request)
	e.mu.Unlock()
	w.WriteHeader(http.StatusNotFound)
	_, _ = io.WriteString(w, notFoundPage)
}

func (e *edge) siteLog() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.seen.String()
}

// configure takes the text of [customer_page], with its heading.
func (e *edge) configure(page string) {
	c := e.config
	c.Tables += fmt.Sprintf("[tls]\ncerts = [%s]\n[site]\nupstream = \"http://%s\"\n%s\n", e.cert.TOML(), siteAddr, page)
	e.Configure(strings.Replace(c.String(), `mask = "`+testbed.SiteAddr+`"`, "", 1))
}

func pageTable(url string) string { return fmt.Sprintf("[customer_page]\nurl = %q\n", url) }

func startEdge(t *testing.T) *edge {
	t.Parallel()
	e := newEdge(testbed.New(t))
	e.configure(pageTable(baseURL))
	e.Start()
	return e
}

type answer struct {
	status int
	header http.Header
	body   string
}

// request takes headers as names and values in turn.
func (e *edge) request(method, url string, headers ...string) answer {
	e.T.Helper()
	request, err := http.NewRequest(method, url, nil)
	lab.Check(e.T, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	transport := webapp.Transport(e.Client, "", lab.Addr(e.EdgeIP, 443), e.ca.Pool)
	defer transport.CloseIdleConnections()
	response, err := (&http.Client{Transport: transport, Timeout: lab.Patience}).Do(request)
	lab.Check(e.T, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	lab.Check(e.T, err)
	response.Header.Del("Date")
	return answer{response.StatusCode, response.Header, string(body)}
}

func (e *edge) get(url string, headers ...string) answer {
	e.T.Helper()
	return e.request(http.MethodGet, url, headers...)
}

func (a answer) shows(text string) bool {
	return strings.Contains(strings.ReplaceAll(html.UnescapeString(a.body), "\u00a0", " "), text)
}

var anchor = regexp.MustCompile(`<a href="([^"]*)"`)

func (a answer) buttons() (links []string) {
	for _, match := range anchor.FindAllStringSubmatch(a.body, -1) {
		links = append(links, html.UnescapeString(match[1]))
	}
	return links
}
