// Package testbed is how every end-to-end test gets a gateway, with a client host on one side and
// fake servers on the other.
//
//	b := testbed.New(t).WithTelegram()
//	b.Run(testbed.Config{Users: testbed.Secrets("alice")}.String())
//	conn := b.Connect(testbed.Direct, "alice")
package testbed

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

// The addresses of the fakes that WithTelegram starts, on the edge.
const (
	DCAddr   = "127.0.0.1:4430"
	SiteAddr = "127.0.0.1:4443"
)

// A Bed is a gateway and the hosts around it.
type Bed struct {
	*lab.Gateway
	T            testing.TB
	Client, Edge *lab.Host
	EdgeIP       string // the IPv4 address at which Client reaches Edge

	DC      *fake.Telegram
	Site    *fake.Site
	Workers []*fake.Telegram
}

// New returns a bed on lab.Pair. Its gateway has no config yet, and does not run.
func New(t testing.TB) *Bed {
	t.Helper()
	client, edge := lab.Pair(t)
	return On(t, client, edge, lab.Edge4)
}

// On is New for hosts that the test has linked itself.
func On(t testing.TB, client, edge *lab.Host, edgeIP string) *Bed {
	t.Helper()
	return &Bed{Gateway: edge.NewGateway(""), T: t, Client: client, Edge: edge, EdgeIP: edgeIP}
}

// Another returns a second gateway with this config, on one of the test's hosts. It does not run yet.
func (b *Bed) Another(host *lab.Host, config string) *Bed {
	b.T.Helper()
	other := On(b.T, b.Client, host, b.EdgeIP)
	other.Configure(config)
	return other
}

// WithTelegram starts the DC and the mask site that Config names by default.
func (b *Bed) WithTelegram() *Bed {
	b.T.Helper()
	b.DC, b.Site = fake.NewDC(b.T, b.Edge.Listen(DCAddr)), fake.NewSite(b.T, b.Edge.Listen(SiteAddr))
	return b
}

// Run starts the gateway with this config, and waits until it is ready.
func (b *Bed) Run(config string) {
	b.T.Helper()
	b.Configure(config)
	b.Start()
}

// Dial makes a client from an address, or "", and tries one echo. The connection ends with the test.
func (b *Bed) Dial(path Path, from, secret string) (*mt.Conn, error) {
	b.T.Helper()
	c, err := mt.Handshake(b.Client.DialFrom(from, lab.Addr(b.EdgeIP, path.Port)), mt.Options{Secret: secret, Mode: path.Mode})
	if err == nil {
		err = c.Echo(100)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		b.T.Fatalf("a %s client was neither served nor refused: %v", path.Name, err)
	}
	return c, err
}

// Connect is Dial for a user who has mt.Secret(name) and must get in.
func (b *Bed) Connect(path Path, name string) *mt.Conn {
	b.T.Helper()
	c, err := b.Dial(path, "", mt.Secret(name))
	if err != nil {
		b.T.Fatalf("%q was not served as a %s client: %v", name, path.Name, err)
	}
	return c
}

// Visit connects to addr, exchanges some checked bytes and closes. Any goroutine may call it.
func (b *Bed) Visit(addr string, o mt.Options) error {
	conn, err := b.Client.TryDial("tcp", "", addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	c, err := mt.Handshake(conn, o)
	if err != nil {
		return err
	}
	return c.Echo(2000)
}

// Serves reports whether a secret gets in. It leaves no connection open.
func (b *Bed) Serves(secret string) bool {
	return b.Visit(lab.Addr(b.EdgeIP, Direct.Port), mt.Options{Secret: secret}) == nil
}

// WantRefused checks that a user does not get in, and that this reason is counted.
func (b *Bed) WantRefused(path Path, from, name, reason string) {
	b.T.Helper()
	before := b.Refused(reason)
	if _, err := b.Dial(path, from, mt.Secret(name)); err == nil {
		b.T.Fatalf("%q was served as a %s client, want the refusal %q", name, path.Name, reason)
	}
	lab.Eventually(b.T, "the refusal "+reason+" to be counted", func() bool { return b.Refused(reason) > before })
}

// WantCut reads until the gateway ends a connection, and returns how many bytes came on the wire.
func WantCut(t testing.TB, c *mt.Conn) int64 {
	t.Helper()
	c.SetDeadline(time.Now().Add(lab.Patience))
	n, err := io.Copy(io.Discard, c.Conn)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("%v was not cut", c.LocalAddr())
	}
	return n
}

// WantEnd checks that the other side closes or resets, with nothing more to say.
func WantEnd(t testing.TB, conn net.Conn) {
	t.Helper()
	n, err := conn.Read(make([]byte, 1))
	if n > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("read %d bytes and %v, want the connection's end", n, err)
	}
}

// WireBytes is a client's own count of the bytes on its socket.
func WireBytes(c *mt.Conn) int64 { return c.WireSent.Load() + c.WireReceived.Load() }
