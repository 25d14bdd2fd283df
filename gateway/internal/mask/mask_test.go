package mask

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"mmgate/gateway/internal/mtproto"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var chrome = mtproto.Offer{Suites: [3]mtproto.Suite{mtproto.AES128, mtproto.AES256, mtproto.ChaCha20}, MLKEM: true}

// serve returns the target at which handle gets each connection.
func serve(t *testing.T, handle func(net.Conn)) Target {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ln.Close() })
	go func() {
		for {
			conn, err := ln.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return Target{Domain: "example.org", Host: "127.0.0.1", Port: uint16(ln.Addr().(*net.TCPAddr).Port)}
}

// site is a TLS server whose chain has about this many bytes. Its signatures have a fixed size.
func site(t *testing.T, chain int, config *tls.Config) func(net.Conn) {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{DNSNames: []string{strings.Repeat("a", chain)}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	config.Certificates, config.SessionTicketsDisabled = []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}, true
	return func(conn net.Conn) { _, _ = io.Copy(io.Discard, tls.Server(conn, config)) }
}

// start returns a Mask that finds every name at 127.0.0.1, unless lookup says otherwise.
func start(t *testing.T, o Options, lookup ...func() ([]netip.Addr, error)) *Mask {
	m := New(slog.New(slog.DiscardHandler))
	m.lookup = func(context.Context, string) ([]netip.Addr, error) {
		if len(lookup) > 0 {
			return lookup[0]()
		}
		return []netip.Addr{netip.MustParseAddr("127.0.0.1")}, nil
	}
	t.Cleanup(m.Close)
	m.Configure(o)
	return m
}

// await returns the primary site's status once ok likes it.
func await(t *testing.T, m *Mask, ok func(Status) bool) Status {
	t.Helper()
	for deadline := time.Now().Add(90 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		if s := m.Status()[0]; ok(s) {
			return s
		} else if time.Now().After(deadline) {
			t.Fatalf("still %+v", s)
		}
	}
}

func learnt(s Status) bool { return !s.Learnt.IsZero() }

func failedWith(text string) func(Status) bool {
	return func(s Status) bool { return s.Err != nil && strings.Contains(s.Err.Error(), text) }
}

type countingConn struct {
	net.Conn
	first *atomic.Int64
}

func (c countingConn) Write(b []byte) (int, error) {
	c.first.CompareAndSwap(0, int64(len(b)))
	return c.Conn.Write(b)
}

func TestTheReplyIsAsLongAsTheSitesFlight(t *testing.T) {
	t.Parallel()
	for _, curve := range []tls.CurveID{tls.X25519, tls.X25519MLKEM768} {
		var sent atomic.Int64 // crypto/tls writes its whole flight at once
		handle := site(t, 3000, &tls.Config{CurvePreferences: []tls.CurveID{curve}})
		m := start(t, Options{Targets: []Target{serve(t, func(c net.Conn) { handle(countingConn{c, &sent}) })}})
		await(t, m, learnt)
		shape, hello := m.Site("").Shape(chrome), mtproto.NewHello(mtproto.Secret{}, "", time.Now())
		reply := mtproto.AppendReply(nil, hello, mtproto.Secret{}, shape, make([]byte, shape.Group.ShareLen()))
		if shape.Group != mtproto.Group(curve) || shape.KeyShareFirst || int64(len(reply)) != sent.Load() {
			t.Errorf("%v: %+v makes %d bytes, and the site sent %d", curve, shape, len(reply), sent.Load())
		}
	}
}

func TestTheShapeStaysWithinWhatClientsAccept(t *testing.T) {
	t.Parallel()
	targets := []Target{serve(t, site(t, 20_000, &tls.Config{}))}
	m := start(t, Options{Targets: targets})
	await(t, m, learnt)
	if got := m.Site("").Shape(mtproto.Offer{}); got.Flight != mtproto.MaxFlight || got.Group != mtproto.X25519 {
		t.Errorf("for an old client: %+v", got)
	}
	m.Configure(Options{Targets: targets, Group: mtproto.X25519})
	if got := m.Site("").Shape(chrome); got.Flight != mtproto.MaxFlight || got.Group != mtproto.X25519 {
		t.Errorf("straight after a reload that forces the group: %+v", got)
	}
}

func TestASiteThatTeachesNothingStillGetsVisitors(t *testing.T) {
	t.Parallel()
	for want, handle := range map[string]func(net.Conn){
		"does not speak TLS 1.3": site(t, 10, &tls.Config{MaxVersion: tls.VersionTLS12}),
		"not TLS": func(c net.Conn) {
			_, _ = io.WriteString(c, "HTTP/1.1 400 Bad Request\r\n\r\n")
			_, _ = io.Copy(io.Discard, c)
		},
	} {
		m := start(t, Options{Targets: []Target{serve(t, handle)}})
		s := await(t, m, failedWith(want))
		if shape := m.Site("").Shape(chrome); learnt(s) || !m.Site("").Usable() || shape.Flight < 2500 || shape.Suite != mtproto.AES128 {
			t.Errorf("%s: %+v, %+v", want, s, shape)
		}
	}
}

func TestKnowledgeOutlastsAnOutageAndIsRefreshed(t *testing.T) {
	t.Parallel()
	var down, renewed atomic.Bool
	small, large := site(t, 1000, &tls.Config{}), site(t, 5000, &tls.Config{})
	target := serve(t, func(c net.Conn) {
		if renewed.Load() {
			large(c)
		} else if !down.Load() {
			small(c)
		}
	})
	target.Host = "site.example"
	m := start(t, Options{Targets: []Target{target}}, func() ([]netip.Addr, error) {
		if down.Load() {
			return nil, errors.New("no DNS")
		}
		return []netip.Addr{netip.MustParseAddr("127.0.0.1")}, nil
	})
	before := await(t, m, learnt)
	down.Store(true)
	m.Site("").Failed()
	if during := await(t, m, failedWith("")); during.Shape != before.Shape || !slices.Equal(during.Addrs, before.Addrs) {
		t.Errorf("before %+v, during %+v", before, during)
	}
	renewed.Store(true)
	await(t, m, func(s Status) bool { return s.Err == nil && s.Shape.Flight > 5000 })
}

func TestTheAddressThatAnswersComesFirst(t *testing.T) {
	t.Parallel()
	target := serve(t, site(t, 10, &tls.Config{}))
	target.Host = "site.example"
	m := start(t, Options{Targets: []Target{target}}, func() ([]netip.Addr, error) {
		return []netip.Addr{netip.MustParseAddr("127.0.0.2"), netip.MustParseAddr("::ffff:127.0.0.1"), netip.MustParseAddr("127.0.0.3")}, nil
	})
	if got := await(t, m, learnt).Addrs; len(got) != addrsPerFamily || got[0].Addr().String() != "127.0.0.1" {
		t.Error(got)
	}
}

func TestSitesByName(t *testing.T) {
	t.Parallel()
	primary, old := serve(t, func(net.Conn) {}), serve(t, func(net.Conn) {})
	old.Domain, old.Wildcard = "old.example", true
	m := start(t, Options{Targets: []Target{primary, old, {Domain: "nowhere.example"}}})
	for name, want := range map[string]Target{
		"": primary, "example.org": primary, "x": primary, "OLD.example.": old, "nowhere.example": primary,
		"CDN1.old.example": old, "a.b.old.example": primary,
	} {
		if got := m.Site(name); got.Target != want || got.Primary() != (want == primary) {
			t.Errorf("%q: %+v", name, got.Target)
		}
	}
}

func TestOurOwnListenerIsNeverASite(t *testing.T) {
	t.Parallel()
	target := serve(t, func(net.Conn) { t.Error("our own listener was probed") })
	for _, bound := range []netip.Addr{{}, netip.IPv4Unspecified(), netip.MustParseAddr("127.0.0.1")} {
		m := start(t, Options{Targets: []Target{target}, Own: []netip.AddrPort{netip.AddrPortFrom(bound, target.Port)}})
		usableAtOnce := m.Site("").Usable()
		m.Wait(t.Context())
		if usableAtOnce || m.Site("").Usable() || !errors.Is(m.Status()[0].Err, ErrLoop) {
			t.Errorf("bound to %v: %+v", bound, m.Status())
		}
	}
}

func TestAProbeThatComesBackDropsTheAddress(t *testing.T) {
	t.Parallel()
	for _, preamble := range []string{"", "PROXY UNKNOWN\r\n"} {
		m := start(t, Options{})
		target := serve(t, func(c net.Conn) {
			first, _ := bufio.NewReader(c).Peek(100)
			m.OwnProbe(first)
		})
		target.Preamble = preamble
		m.Configure(Options{Targets: []Target{target}})
		await(t, m, func(s Status) bool { return errors.Is(s.Err, ErrLoop) })
		if m.Site("").Usable() || m.OwnProbe(mtproto.NewHello(mtproto.Secret{}, "", time.Now())) {
			t.Errorf("after %q: the site is usable, or a visitor is taken for a probe", preamble)
		}
	}
}
