package mask

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

// shape is what an observer sees of a server's first flight.
type shape struct {
	hello string // the ServerHello in hex, without its random parts
	size  int    // of the whole flight
}

func shapeOf(flight []byte) shape {
	const randomAt, suiteAt, extensionsAt, keyShare = 11, 76, 81, 0x33
	records, _ := splitRecords(flight)
	if len(records) == 0 || records[0].kind != handshakeRecord {
		return shape{}
	}
	s := shape{hello: fmt.Sprintf("%x %x", flight[:randomAt], flight[suiteAt:extensionsAt]), size: len(flight)}
	for rest := flight[extensionsAt : 5+records[0].size]; len(rest) > 0; {
		size := 4 + (int(rest[2])<<8 | int(rest[3]))
		shown := rest[:size]
		if rest[1] == keyShare {
			shown = shown[:8]
		}
		s.hello, rest = s.hello+fmt.Sprintf(" %x", shown), rest[size:]
	}
	return s
}

// nginxShape is nginx's answer to such a client's hello, less the alert with which it takes the close.
func (w *rig) nginxShape(addr string, o mt.Options) shape {
	o.Secret = alice
	conn := w.Edge.Dial(addr)
	defer conn.Close()
	_, err := conn.Write(mt.NewOpening(o).Flight)
	lab.Check(w.T, err)
	lab.Check(w.T, conn.CloseWrite())
	flight, err := io.ReadAll(conn)
	lab.Check(w.T, err)
	const flightRecords = 6 // ServerHello, ChangeCipherSpec, extensions, certificate, signature, Finished
	records, _ := splitRecords(flight)
	if len(records) < flightRecords {
		w.T.Fatalf("nginx answered with %v", records)
	}
	size := 0
	for _, r := range records[:flightRecords] {
		size += 5 + r.size
	}
	return shapeOf(flight[:size])
}

// awaitShape waits until alice is answered as the site would answer a browser.
func (w *rig) awaitShape(o mt.Options, want shape) {
	w.T.Helper()
	const alpn = 15 // the site's answer to a list of protocols, which browsers send and the test client does not
	lab.EventuallyEqual(w.T, "the shape of the answer", want, func() shape {
		got := shapeOf(w.connect(o))
		if near(got.size, want.size+alpn) {
			got.size = want.size
		}
		return got
	})
}

func TestUsersAreAnsweredInNginxsShape(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ directives, suite string }{
		"the client's order": {"", " 1301"},
		"the server's order": {"ssl_prefer_server_ciphers on;", " 1302"},
		"ChaCha20 alone":     {"ssl_conf_command Ciphersuites TLS_CHACHA20_POLY1305_SHA256;", " 1303"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newRig(t)
			w.nginx(w.server(mt.Domain, "listen 8443 ssl;"+c.directives, manyNames(300)...))
			w.start("", localMask)
			for _, o := range []mt.Options{{}, {HelloSize: 1800}} {
				want := w.nginxShape(localSite, o)
				if !strings.Contains(want.hello, c.suite) {
					t.Fatalf("nginx chose another suite: %s", want.hello)
				}
				w.awaitShape(o, want)
			}
		})
	}
}

func TestTheGroupFollowsTheSiteUnlessItIsSet(t *testing.T) {
	const mlkem, x25519 = " 0033046411ec0460", " 00330024001d0020"
	w := newRig(t)
	cert, err := tls.X509KeyPair(fake.Certificate(t, mt.Domain))
	lab.Check(t, err)
	site := &tls.Config{Certificates: []tls.Certificate{cert}, CurvePreferences: []tls.CurveID{tls.X25519MLKEM768, tls.X25519}}
	fake.Serve(t, w.Edge.Listen(localSite), func(conn net.Conn) { _ = tls.Server(conn, site).Handshake() })
	w.start("", localMask)
	answeredWith := func(group string, helloSize int) func() bool {
		return func() bool {
			return strings.Contains(shapeOf(w.connect(mt.Options{HelloSize: helloSize})).hello, group)
		}
	}
	lab.Eventually(t, "ML-KEM for a client that offers it", answeredWith(mlkem, 1800))
	if !answeredWith(x25519, 517)() {
		t.Error("a client that offers only X25519 got another group")
	}
	w.Configure(config("", localMask+`mask_group = "x25519"`))
	w.Cmd("reload")
	if !answeredWith(x25519, 1800)() {
		t.Error("mask_group changed nothing")
	}
}

func TestTDLibTakesTheLargestAnswer(t *testing.T) {
	w := newRig(t)
	w.nginx(w.server(mt.Domain, "listen 8443 ssl; ssl_prefer_server_ciphers on;", manyNames(900)...))
	w.Run(config("", localMask+`mask_group = "mlkem"`))
	lab.EventuallyEqual(t, "the encrypted record", record{dataRecord, 10240}, func() record {
		conn, err := mt.Handshake(w.Client.Dial(gatewayAddr), mt.Options{Secret: alice, DC: 1})
		lab.Check(t, err)
		defer conn.Close()
		records, _ := splitRecords(conn.Hello)
		return records[2]
	})
	if r := w.Client.TDLib(lab.Edge4, 443, mt.TLS.LinkSecret(alice)); r.Code != 0 {
		t.Error(r.Output())
	}
}

func TestUsersAreServedWhileTheSiteIsDown(t *testing.T) {
	w := newRig(t)
	w.start("", localMask)
	w.WaitLog("cannot learn from the mask site")
	w.connect(mt.Options{})
	if got := observe(w.Client.Dial(gatewayAddr), say([]byte("GET / HTTP/1.0\r\n\r\n"))); !got.matches(outcome{end: "EOF"}) {
		t.Errorf("a visitor got %+v", got)
	}

	nginx := w.nginx(w.server(mt.Domain, "listen 8443 ssl;"))
	want := w.nginxShape(localSite, mt.Options{})
	w.awaitShape(mt.Options{}, want)

	nginx.Kill()
	lab.Eventually(t, "a second warning", func() bool {
		w.visit(gatewayAddr, mt.Domain)
		return strings.Count(w.Log(), "cannot learn from the mask site") == 2
	})
	w.awaitShape(mt.Options{}, want)
}
