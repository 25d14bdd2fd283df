// Package shop is a gateway that sells access, for tests of its API and commands.
// It has a listener for each way in which a user can be served:
//
//	client ── :443 ── Telegram (a fake DC)
//	       ── :444 ── four workers in turn, which get the client's own bytes
//	       ── :445 ── one worker, rekeyed
package shop

import (
	"errors"
	"fmt"
	"io"
	"os"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

// A Way is a listener and a kind of client.
type Way struct {
	Name string
	Port int
	Mode mt.Mode
}

// The ways through the gateway with FakeTLS.
var (
	Direct  = Way{"direct", 443, mt.TLS}
	Spliced = Way{"spliced", 444, mt.TLS}
	Rekeyed = Way{"rekeyed", 445, mt.TLS}
)

// Ways has every listener, with and without FakeTLS.
var Ways = []Way{Direct, Spliced, Rekeyed, {"direct dd", 443, mt.Secure}, {"spliced classic", 444, mt.Classic}, {"rekeyed dd", 445, mt.Secure}}

// HostileNames must stay text wherever they are shown.
var HostileNames = []string{
	"Иван Петров", `say "hi" \ 'there'`, "two\nlines", "\x1b[2J\x1b]0;owned\a", "=cmd|' /C calc'!A0", "a,b;c\td",
	"..", "/", "a/b?c#d%41", "\u202egnp.exe", "\u009b31m", "--help", "<script>", "名前",
}

// A Shop is the gateway and all around it.
type Shop struct {
	*lab.Gateway
	Client, Edge *lab.Host
	Workers      []*fake.Telegram // on ports 8080 to 8083; they know alice and bob
	Site         *fake.Site

	t testing.TB
}

// New prepares a shop whose gateway does not run yet. tables is more TOML.
func New(t testing.TB, tables string) *Shop {
	t.Helper()
	s := &Shop{t: t}
	s.Client, s.Edge = lab.Pair(t)
	fake.NewDC(t, s.Edge.Listen("127.0.0.1:4430"))
	s.Site = fake.NewSite(t, s.Edge.Listen("127.0.0.1:4443"))
	for port := 8080; port <= 8083; port++ {
		s.Workers = append(s.Workers, fake.NewWorker(t, s.Edge.Listen(lab.Addr("127.0.0.1", port)), mt.Secret("alice"), mt.Secret("bob")))
	}
	fake.NewWorker(t, s.Edge.Listen("127.0.0.1:8090"), mt.Secret("gate"))
	s.Gateway = s.Edge.NewGateway(Config(tables))
	return s
}

// Open is New with the gateway running.
func Open(t testing.TB, tables string) *Shop {
	t.Helper()
	s := New(t, tables)
	s.Start()
	return s
}

// Config returns a shop's config with more tables. Its pools are not probed.
func Config(tables string) string {
	return fmt.Sprintf(`
		loops = 2
		drain_timeout = "10m"
		[[listen]]
		addr = ":443"
		to = "telegram"
		[[listen]]
		addr = ":444"
		to = "workers"
		[[listen]]
		addr = ":445"
		to = "rekeyed"
		[pool.workers]
		backends = ["127.0.0.1:8080", "127.0.0.1:8081", "127.0.0.1:8082", "127.0.0.1:8083"]
		balance = "round-robin"
		connect_timeout = "1m"
		health = "off"
		[pool.rekeyed]
		backends = ["127.0.0.1:8090"]
		rekey = %q
		connect_timeout = "1m"
		health = "off"
		[mtproto]
		modes = ["tls", "secure", "classic"]
		domain = %q
		mask = "127.0.0.1:4443"
		public_host = %q
		[telegram]
		middle_config = "none.conf"
		[telegram.dc]
		2 = ["127.0.0.1:4430"]
		%s`, mt.Secret("gate"), mt.Domain, lab.Edge4, tables)
}

// Dial makes a client from an address, or "", and tries one echo. The connection ends with the test.
func (s *Shop) Dial(way Way, from, secret string) (*mt.Conn, error) {
	s.t.Helper()
	c, err := mt.Handshake(s.Client.DialFrom(from, lab.Addr(lab.Edge4, way.Port)), mt.Options{Secret: secret, Mode: way.Mode})
	if err == nil {
		err = c.Echo(100)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		s.t.Fatalf("a %s client was neither served nor refused: %v", way.Name, err)
	}
	return c, err
}

// Connect is Dial for a user who has mt.Secret(name) and must get in.
func (s *Shop) Connect(way Way, name string) *mt.Conn {
	s.t.Helper()
	c, err := s.Dial(way, "", mt.Secret(name))
	if err != nil {
		s.t.Fatalf("%q was not served as a %s client: %v", name, way.Name, err)
	}
	return c
}

// Serves reports whether a secret gets in. It leaves no connection open.
func (s *Shop) Serves(secret string) bool {
	s.t.Helper()
	conn := s.Client.Dial(lab.Addr(lab.Edge4, Direct.Port))
	defer conn.Close()
	c, err := mt.Handshake(conn, mt.Options{Secret: secret})
	return err == nil && c.Echo(100) == nil
}

// WantRefused checks that a user does not get in, and that this reason is counted.
func (s *Shop) WantRefused(way Way, from, name, reason string) {
	s.t.Helper()
	count := func() float64 { return s.Metric("mmgate_refused_total", fmt.Sprintf("reason=%q", reason)) }
	before := count()
	if _, err := s.Dial(way, from, mt.Secret(name)); err == nil {
		s.t.Fatalf("%q was served as a %s client, want the refusal %q", name, way.Name, reason)
	}
	lab.Eventually(s.t, "the refusal "+reason+" to be counted", func() bool { return count() > before })
}

// WantCut waits for the gateway to end a connection.
func WantCut(t testing.TB, c *mt.Conn) {
	t.Helper()
	if _, err := io.Copy(io.Discard, c.Conn); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the connection was not cut")
	}
}

// WireBytes is a client's own count of the bytes on its socket.
func WireBytes(c *mt.Conn) int64 { return c.WireSent.Load() + c.WireReceived.Load() }
