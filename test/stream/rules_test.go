package stream

import (
	"crypto/tls"
	"fmt"
	"net"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// helloWith returns the ClientHello that crypto/tls sends with these settings.
func helloWith(t *testing.T, config *tls.Config) []byte {
	ours, theirs := net.Pipe()
	defer ours.Close()
	config.InsecureSkipVerify = true
	go func() { _ = tls.Client(theirs, config).Handshake() }()
	hello := make([]byte, 1<<14)
	n, err := ours.Read(hello)
	lab.Check(t, err)
	return hello[:n]
}

func TestTheFirstRuleThatFitsTheHelloWins(t *testing.T) {
	r := newRig(t)
	r.named("main", "127.0.0.1:8000")
	r.start(`sni = { "*.example.org" = "short" }
rule = [
  { name = "closed.example.org", refuse = true },
  { name = '~^chat\d+\.', alpn = "xmpp-client", to = "chat" },
  { tls_version = "1.2", to = "old" },
  { sends = "other", to = "ssh" },
]`, `backends = ["127.0.0.1:8000"]`+r.namedPools("short", "chat", "old", "ssh"))
	xmpp := []string{"h2", "xmpp-client"}
	r.wantRoute("a name and ALPN", helloWith(t, &tls.Config{ServerName: "CHAT7.example.org", NextProtos: xmpp}), "chat")
	r.wantRoute("that name alone", helloFor(t, "chat7.example.org"), "short")
	r.wantRoute("that ALPN alone", helloWith(t, &tls.Config{ServerName: "chat.test", NextProtos: xmpp}), "main")
	r.wantRoute("TLS 1.2", helloWith(t, &tls.Config{ServerName: "www.example.org", MaxVersion: tls.VersionTLS12}), "old")
	r.wantRoute("SSH", []byte("SSH-2.0-client\r\n"), "ssh")

	refused := r.Client.Dial(front4)
	send(t, refused, string(helloFor(t, "closed.example.org")))
	testbed.WantEnd(t, refused)
	r.WaitRefused(1, "rule")
}

func TestRulesOfAddressesWaitForNoBytes(t *testing.T) {
	r := newRig(t)
	r.named("main", "127.0.0.1:8000")
	r.start(`first_byte_timeout = "1h"
proxy_protocol = ["203.0.113.9"]
rule = [
  { client = "203.0.113.1", refuse = true },
  { client = "203.0.113.2", name = "example.org", to = "web" },
  { client = "203.0.113.7", to = "office" },
]`, `backends = ["127.0.0.1:8000"]`+r.namedPools("web", "office"))
	want(t, "a refused client is served", r.served("203.0.113.1", front4), false)
	want(t, "pool", r.visit("203.0.113.7"), "office")
	want(t, "pool", r.visit("203.0.113.3"), "main")
	behind := r.Client.DialFrom("203.0.113.9", front4)
	send(t, behind, v1(4000))
	want(t, "pool of a header's source", fake.ReadBanner(t, behind), "office")
}

func TestAClientThatWaitsForTheServerGoesByItsRule(t *testing.T) {
	r := newRig(t)
	r.start(`rule = { sends = "nothing", to = "ssh" }`, onePort+r.namedPools("ssh"))
	pool, conn := r.hold("")
	want(t, "pool", pool, "ssh")
	lab.Check(t, fake.RoundTrip(conn, []byte("SSH-2.0-client\r\n")))
}

func TestOnAnMTProtoListenerRulesTakeOnlyStrangers(t *testing.T) {
	r := newRig(t)
	r.WithTelegram()
	const listen = `first_byte_timeout = %q
rule = [{ sends = ["other", "nothing"], to = "ssh" }, { name = %q, refuse = true }]`
	config := testbed.Config{Listen: fmt.Sprintf(listen, "1h", mt.Domain), MTProto: `modes = ["tls"]`, Tables: r.namedPools("ssh"), Users: testbed.Secrets("alice")}
	r.Run(config.String())
	want(t, "the user is served", r.Serves(mt.Secret("alice")), true)
	r.wantRoute("SSH", []byte("SSH-2.0-client\r\n"), "ssh")
	want(t, "a stranger is served", r.Serves(mt.Secret("mallory")), false)
	r.WaitRefused(1, "rule")
	send(t, r.Client.Dial(front4), string(helloFor(t, "other.test")))
	r.Site.WaitFor(t, []byte{0x16})

	config.Listen = fmt.Sprintf(listen, "50ms", mt.Domain)
	r.Configure(config.String())
	r.Cmd("reload")
	want(t, "pool of a silent client", r.visit(""), "ssh")
}
