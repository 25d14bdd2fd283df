package stream

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// helloFor returns the ClientHello that crypto/tls sends for a name.
func helloFor(t *testing.T, name string) []byte {
	ours, theirs := net.Pipe()
	defer ours.Close()
	go func() { _ = tls.Client(theirs, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake() }()
	hello := make([]byte, 1<<14)
	n, err := ours.Read(hello)
	lab.Check(t, err)
	return hello[:n]
}

// namedPools starts a pool for each name, whose backend says that name.
func (r *rig) namedPools(names ...string) (config string) {
	for i, name := range names {
		addr := lab.Addr("127.0.0.1", 8100+i)
		r.named(name, addr)
		config += fmt.Sprintf("\n[pool.%s]\nbackends = [%q]", name, addr)
	}
	return config
}

// wantRoute sends first in two pieces, and checks which backend gets all of it.
func (r *rig) wantRoute(what string, first []byte, pool string) {
	r.T.Helper()
	conn := r.Client.Dial(front4)
	defer conn.Close()
	sendCut(r.T, conn, string(first), len(first)/3)
	want(r.T, "pool for "+what, fake.ReadBanner(r.T, conn), pool)
	lab.Check(r.T, fake.Expect(conn, first))
}

func TestServerNamesPickThePool(t *testing.T) {
	r := newRig(t)
	r.named("main", "127.0.0.1:8000")
	r.start(`sni = { "example.org" = "exact", "*.example.org" = "below", "*.eu.example.org" = "longer", "mail.*" = "begins", ".example.net" = "both" }`,
		`backends = ["127.0.0.1:8000"]`+r.namedPools("exact", "below", "longer", "begins", "both"))
	for name, pool := range map[string]string{
		"example.org": "exact", "EXAMPLE.Org": "exact",
		"a.b.example.org": "below", "mail.example.org": "below", "a.eu.example.org": "longer",
		"mail.example.com": "begins", "example.net": "both", "www.example.net": "both",
		"notexample.org": "main", "": "main",
	} {
		r.wantRoute(name, helloFor(t, name), pool)
	}
	r.wantRoute("plain HTTP", []byte("GET / HTTP/1.0\r\n\r\n"), "main")
}

func TestAStarTakesOtherHellosAndNothingElse(t *testing.T) {
	r := newRig(t)
	r.named("main", "127.0.0.1:8000")
	r.start(`sni = { "*" = "rest" }`, `backends = ["127.0.0.1:8000"]`+r.namedPools("rest"))
	r.wantRoute("a name", helloFor(t, "example.com"), "rest")
	r.wantRoute("no name", helloFor(t, ""), "rest")
	r.wantRoute("SSH", []byte("SSH-2.0-client\r\n"), "main")
}

func TestOnePortServesASiteAndTheProxy(t *testing.T) {
	r := newRig(t)
	site := fake.NewSite(t, r.Edge.Listen("127.0.0.1:8443"))
	fake.NewWorker(t, r.Edge.Listen("127.0.0.1:8001"), mt.Secret(0))
	r.Run(fmt.Sprintf(`[[listen]]
addr = ":443"
to = "workers"
sni = { ".example.org" = "web" }
[pool.workers]
backends = ["127.0.0.1:8001"]
[pool.web]
backends = ["127.0.0.1:8443"]
[mtproto]
domain = "example.org"
mask = ""
[users.secrets]
alice = %q`, mt.Secret(0)))
	mt.Connect(t, r.Client.Dial(front4), mt.Options{Secret: mt.Secret(0), Domain: "example.org"})

	browser := tls.Client(r.Client.Dial(front4), &tls.Config{ServerName: "example.org", InsecureSkipVerify: true})
	send(t, browser, "GET / HTTP/1.0\r\n\r\n")
	page, err := io.ReadAll(browser)
	lab.Check(t, err)
	want(t, "page", string(page), fake.SitePage)
	want(t, "the site's peer", site.WaitFor(t, []byte{0x16}), browser.LocalAddr().String())
}

func TestSilenceIsClosedAndHalfAHelloGoesToTheDefault(t *testing.T) {
	r := newRig(t)
	r.Run(`[[listen]]
addr = ":443"
protocol = "tcp"
first_byte_timeout = "300ms"
sni = { "*" = "web" }
[[listen]]
addr = ":444"
protocol = "tcp"
handshake_timeout = "300ms"
to = "main"
sni = { "*" = "web" }` + r.namedPools("web", "main"))
	silent, slow := r.Client.Dial(front4), r.Client.Dial(lab.Edge4+":444")
	half := helloFor(t, "example.org")[:40]
	send(t, slow, string(half))
	want(t, "pool", fake.ReadBanner(t, slow), "main")
	lab.Check(t, fake.Expect(slow, half))
	testbed.WantEnd(t, silent)
	r.WaitRefused(1, "silent")
}
