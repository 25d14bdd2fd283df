// Package web tests the WEB proxy from outside, with a Go client and with the bridge page in Chromium.
package web

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/pki"
	"mmgate/test/internal/testbed"
	"mmgate/test/internal/webapp"
)

const (
	edge443  = lab.Edge4 + ":443"
	siteAddr = "127.0.0.1:3000"
	siteText = "the operator's site"
)

var carriers = []string{"https", "websocket"}

// A rig is a gateway whose site is the operator's own server, which records what it is sent.
type rig struct {
	*testbed.Bed
	ca     *pki.CA
	cert   *pki.Issued
	seen   siteLog
	config testbed.Config
	site   string // more lines for [site]
	web    string // the lines of [web]
}

// newRig does not start the gateway yet.
func newRig(t *testing.T) *rig {
	t.Parallel()
	return rigOn(testbed.New(t))
}

func rigOn(b *testbed.Bed) *rig {
	r := &rig{Bed: b, ca: pki.NewCA(b.T)}
	r.cert = r.ca.For(mt.Domain)
	r.DC = fake.NewDC(b.T, b.Edge.Listen(testbed.DCAddr))
	r.config = testbed.Config{Top: "loops = 2", MTProto: `modes = ["tls", "web"]`}
	ln := b.Edge.Listen(siteAddr)
	go func() { _ = http.Serve(ln, http.HandlerFunc(r.seen.serve)) }() // until the test closes ln
	return r
}

func (r *rig) configure() {
	c := r.config
	c.Tables += fmt.Sprintf("[tls]\ncerts = [%s]\n[site]\nupstream = \"http://%s\"\n%s\n[web]\n%s\n", r.cert.TOML(), siteAddr, r.site, r.web)
	r.Configure(strings.Replace(c.String(), `mask = "`+testbed.SiteAddr+`"`, "", 1))
}

// start also adds alice, with more JSON members.
func (r *rig) start(members string) *rig {
	r.configure()
	r.Start()
	r.AddUser("alice", members)
	return r
}

// forEachCarrier runs a test on a rig that is not started yet.
func forEachCarrier(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	for _, carrier := range carriers {
		t.Run(carrier, func(t *testing.T) {
			r := newRig(t)
			r.web = fmt.Sprintf("carrier = %q\n", carrier)
			test(t, r)
		})
	}
}

// page returns the address that an app would load for the user's link.
func (r *rig) page(name string) string {
	r.T.Helper()
	links := r.User(name).Links.Web
	if len(links) != 1 {
		r.T.Fatalf("%s has the WEB links %q", name, links)
	}
	page, err := webapp.PageOf(links[0])
	lab.Check(r.T, err)
	return page
}

func (r *rig) transport(from string) *http.Transport {
	transport := webapp.Transport(r.Client, from, edge443, r.ca.Pool)
	r.T.Cleanup(transport.CloseIdleConnections)
	return transport
}

func (r *rig) clientOver(transport http.RoundTripper, page string) *webapp.Client {
	c := webapp.NewClient(transport, page)
	r.T.Cleanup(c.Stop)
	return c
}

func (r *rig) client(name string) *webapp.Client { return r.clientOver(r.transport(""), r.page(name)) }

// login returns a session whose requests the test makes itself.
func (r *rig) login(name string) *webapp.Client {
	r.T.Helper()
	c := r.client(name)
	lab.Check(r.T, c.Login())
	return c
}

func (r *rig) run(c *webapp.Client) *webapp.App {
	r.T.Helper()
	app, err := c.Start()
	lab.Check(r.T, err)
	return app
}

func (r *rig) app(name string) *webapp.App {
	r.T.Helper()
	return r.run(r.client(name))
}

func options(name string) mt.Options {
	return mt.Options{Secret: mt.Secret(name), Mode: mt.Secure, Coalesce: true}
}

// connect opens a stream that has had one echo.
func (r *rig) connect(app *webapp.App, name string) *mt.Conn {
	r.T.Helper()
	return mt.Connect(r.T, app.Open(), options(name))
}

// try is connect for a stream that may be refused.
func try(app *webapp.App, name string) error {
	c, err := mt.Handshake(app.Open(), options(name))
	return cmp.Or(err, c.Echo(100))
}

func (r *rig) wantStatus(what string, answer webapp.Answer, status int) {
	r.T.Helper()
	if answer.Status != status {
		r.T.Errorf("%s: %v, want status %d", what, answer, status)
	}
}

// waitEmpty waits until the sessions hold no stream and no memory.
func (r *rig) waitEmpty() {
	r.T.Helper()
	r.WaitMetric(0, "mmgate_web_streams")
	r.WaitMetric(0, "mmgate_web_held_bytes")
}
