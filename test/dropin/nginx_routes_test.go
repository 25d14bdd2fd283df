package dropin

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
)

// helloWith returns the ClientHello of a client with these settings.
func helloWith(name string, version uint16, alpn ...string) string {
	var wire recorder
	settings := &tls.Config{ServerName: name, NextProtos: alpn, MinVersion: tls.VersionTLS10, MaxVersion: version, InsecureSkipVerify: true}
	_ = tls.Client(&wire, settings).Handshake() // ends at the first read
	if version == tls.VersionTLS13 {
		return wire.String()
	}
	// nginx takes any hello with supported_versions for TLS 1.3. Older clients lack it, so give it an unknown type.
	size := 2 * (version - tls.VersionTLS10 + 1)
	lengths := string([]byte{0, byte(size + 1), byte(size)})
	return strings.Replace(wire.String(), "\x00\x2b"+lengths, "\x7a\x7a"+lengths, 1)
}

const sshBanner = "SSH-2.0-test\r\n"

// visit is a client, and the backend that it should reach.
type visit struct{ from, to, sends, want string }

func (r *rig) wantVisits(visits ...visit) string {
	r.T.Helper()
	for i, v := range visits {
		r.want(fmt.Sprint("visit ", i, ": ", nameIn(r.ask(v.from, v.to, v.sends))), fmt.Sprint("visit ", i, ": ", v.want))
	}
	return ""
}

func edgePort(port int) string { return lab.Addr(lab.Edge4, port) }

const namedUpstreams = `
	upstream a { server 127.0.0.1:9001; }
	upstream b { server 127.0.0.1:9002; }
	upstream c { server 127.0.0.1:9003; }`

func TestRegularExpressionsAndRefusedNames(t *testing.T) {
	likeNginx(t, namedUpstreams+`
		map $ssl_preread_server_name $to {
			hostnames;
			~^db\d+\.       a;
			~*\.EXAMPLE\.org$ b;
			~.*              c;
			db1.example.org  c;
			*.shut.example   "";
			bad.example      deny;
			default          a;
		}
		server { listen 8443; ssl_preread on; proxy_pass $to; }`, func(r *rig) string {
		return r.wantVisits(
			visit{"", edge4, clientHello("db2.example.org"), "a"}, visit{"", edge4, clientHello("db1.example.org"), "c"},
			visit{"", edge4, clientHello("www.example.org"), "b"}, visit{"", edge4, clientHello("else.test"), "c"},
			visit{"", edge4, clientHello("db3.shut.example"), closed}, visit{"", edge4, clientHello("bad.example"), closed},
			visit{"", edge4, clientHello(""), "a"}, visit{"", edge4, sshBanner, "a"})
	})
}

func TestChainedMapsOfVersionALPNAndName(t *testing.T) {
	likeNginx(t, namedUpstreams+`
		map $ssl_preread_protocol $to { "" a; TLSv1 ""; TLSv1.2 b; default $by_alpn; }
		map $ssl_preread_alpn_protocols $by_alpn { ~\bxmpp-client\b a; h2 b; default $by_name; }
		map $ssl_preread_server_name $by_name { "" a; b.example b; default c; }
		server { listen 8443; ssl_preread on; proxy_pass $to; }`, func(r *rig) string {
		return r.wantVisits(
			visit{"", edge4, sshBanner, "a"},
			visit{"", edge4, helloWith("x.example", tls.VersionTLS10), closed},
			visit{"", edge4, helloWith("x.example", tls.VersionTLS12, "xmpp-client"), "b"},
			visit{"", edge4, helloWith("b.example", tls.VersionTLS13, "h2", "xmpp-client"), "a"},
			visit{"", edge4, helloWith("x.example", tls.VersionTLS13, "h2"), "b"},
			visit{"", edge4, helloWith("x.example", tls.VersionTLS13, "h2", "http/1.1"), "c"},
			visit{"", edge4, helloWith("b.example", tls.VersionTLS11), "b"},
			visit{"", edge4, helloWith("", tls.VersionTLS13), "a"})
	})
}

func TestRoutesByTheClientsAddress(t *testing.T) {
	likeNginx(t, namedUpstreams+`
		geo $zone { default far; 203.0.113.0/24 near; 203.0.113.64/26 far; 203.0.113.66 office; 2001:db8:2::/120 near; }
		map $ssl_preread_server_name $inside { admin.example a; default b; }
		map $zone $to { office $inside; near b; default ""; }
		geo $ranged { ranges; default a; 203.0.113.1-203.0.113.9 b; 203.0.113.5-203.0.113.6 c; }
		map $remote_addr $listed { 203.0.113.7 a; ~^203\.0\. b; default c; }
		server { listen 8443; listen [::]:8443; ssl_preread on; proxy_pass $to; }
		server { listen 8444; proxy_pass $ranged; }
		server { listen 8445; set $chosen $listed; proxy_pass $chosen; }`, func(r *rig) string {
		admin := clientHello("admin.example")
		return r.wantVisits(
			visit{"203.0.113.66", edge4, admin, "a"}, visit{"203.0.113.66", edge4, sshBanner, "b"}, visit{"203.0.113.65", edge4, admin, closed},
			visit{"203.0.113.1", edge4, admin, "b"}, visit{"2001:db8:2::1", edge6, admin, "b"}, visit{"2001:db8:2::100", edge6, admin, closed},
			visit{"203.0.113.4", edgePort(8444), "", "b"}, visit{"203.0.113.5", edgePort(8444), "", "c"}, visit{"203.0.113.10", edgePort(8444), "", "a"},
			visit{"203.0.113.7", edgePort(8445), "", "a"}, visit{"203.0.113.8", edgePort(8445), "", "b"}, visit{"", edgePort(8445), "", "c"})
	})
}

func TestPortRangesAndASpecificAddress(t *testing.T) {
	likeNginx(t, namedUpstreams+`
		map $server_port $to { default a; 8441 b; }
		server { listen 8440-8442; proxy_pass $to; }
		server { listen `+lab.Edge4+`:9001-9003; proxy_pass 127.0.0.1:$server_port; }
		server { listen 8443; proxy_pass a; }
		server { listen `+edge4+`; proxy_pass c; }`, func(r *rig) string {
		r.want(nameIn(r.answer(r.Edge.Dial("127.0.0.1:8443"))), "a")
		return r.wantVisits(
			visit{"", edgePort(8440), "", "a"}, visit{"", edgePort(8441), "", "b"}, visit{"", edgePort(8442), "", "a"},
			visit{"", edgePort(9001), "", "a"}, visit{"", edgePort(9003), "", "c"}, visit{"", edge4, "", "c"})
	})
}

// serveDNS answers each query for one of names, and any other with "no such name".
func (r *rig) serveDNS(addr string, names map[string]string) {
	conn := r.Edge.ListenUDP(addr)
	go func() {
		for packet := make([]byte, 1500); ; {
			n, from, err := conn.ReadFrom(packet)
			if err != nil {
				return
			}
			var m dnsmessage.Message
			if m.Unpack(packet[:n]) != nil || len(m.Questions) != 1 {
				continue
			}
			q := m.Questions[0]
			m.Response, m.RecursionAvailable, m.Additionals = true, true, nil
			if ip, ok := names[strings.TrimSuffix(q.Name.String(), ".")]; !ok {
				m.RCode = dnsmessage.RCodeNameError
			} else if q.Type == dnsmessage.TypeA {
				header := dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class, TTL: 60}
				m.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.AResource{A: netip.MustParseAddr(ip).As4()}}}
			}
			reply, _ := m.Pack()             // a message that was unpacked packs
			_, _ = conn.WriteTo(reply, from) // the client asks again
		}
	}()
}

func TestSNIProxy(t *testing.T) {
	likeNginx(t, `
		resolver 127.0.0.1:5353 ipv6=off;
		map $ssl_preread_server_name $to { "" 127.0.0.1:9001; default $ssl_preread_server_name:9100; }
		server { listen 8443; ssl_preread on; proxy_pass $to; }
		server { listen `+lab.Edge4+`:9100-9101; ssl_preread on; proxy_pass $ssl_preread_server_name:$server_port; }`, func(r *rig) string {
		r.serveDNS("127.0.0.1:5353", map[string]string{"one.example": "127.0.0.2", "two.example": "127.0.0.3"})
		r.backend("one", "127.0.0.2:9100")
		r.backend("two", "127.0.0.3:9100")
		r.backend("next", "127.0.0.3:9101")
		hello := clientHello("one.example")
		conn := r.send("", edge4, hello)
		r.want(nameIn(r.answer(conn)), "one")
		lab.Check(r.T, fake.Expect(conn, []byte(hello)))
		return r.wantVisits(
			visit{"", edge4, clientHello("two.example"), "two"}, visit{"", edge4, clientHello("none.example"), closed},
			visit{"", edge4, sshBanner, "a"}, visit{"", edgePort(9101), clientHello("two.example"), "next"},
			visit{"", edgePort(9100), clientHello("one.example"), "one"}, visit{"", edgePort(9100), sshBanner, closed})
	})
}

func TestSNIProxyKeepsClientsOffThisHost(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.serveDNS("127.0.0.1:5353", map[string]string{"far.example": lab.Client4, "local.example": "127.0.0.1", "self.example": lab.Edge4})
	r.backend("local", ":9001")
	r.serve("far", r.Client.Listen(":9001"))
	gateway := r.Another(r.Edge, "")
	gateway.Configure(`
		state_dir = "state"
		listen = [{ addr = ":8443", protocol = "tcp", to = "public" }, { addr = ":8444", protocol = "tcp", to = "any" }]
		pool.public = { server_name_port = 9001, resolver = ["127.0.0.1:5354", "127.0.0.1:5353"] }
		pool.any = { server_name_port = 8444, resolver = "127.0.0.1:5353", allowed_addresses = "0.0.0.0/0" }`)
	gateway.Start()
	r.wantVisits(
		visit{"", edge4, clientHello("far.example"), "far"}, visit{"", edge4, clientHello("local.example"), closed},
		visit{"", edge4, clientHello("self.example"), closed}, visit{"", edgePort(8444), clientHello("self.example"), closed})
	gateway.WaitRefused(2, "bad_server_name")
	gateway.WaitRefused(1, "no_backend") // the loop
}

func TestAPoolsOwnResolver(t *testing.T) {
	likeNginx(t, `resolver 127.0.0.1:5353; server { listen 8443; set $to app.example:9001; proxy_pass $to; }`, func(r *rig) string {
		r.serveDNS("127.0.0.1:5353", map[string]string{"app.example": "127.0.0.1"})
		lab.Eventually(r.T, "the name to resolve", func() bool { return nameIn(r.ask("", edge4, "")) == "a" })
		return ""
	})
}

func TestALimitZoneOverTwoListeners(t *testing.T) {
	likeNginx(t, `
		limit_conn_zone $binary_remote_addr zone=z:1m;
		server { listen 8443; limit_conn z 1; proxy_pass 127.0.0.1:9001; }
		server { listen 8444; limit_conn z 2; proxy_pass 127.0.0.1:9002; }`, func(r *rig) string {
		r.want(nameIn(r.answer(r.send("", edgePort(8444), ""))), "b")
		r.want(r.ask("", edge4, ""), closed)
		r.want(nameIn(r.answer(r.send("", edgePort(8444), ""))), "b")
		r.want(r.ask("", edgePort(8444), ""), closed)
		return ""
	})
}

func TestABackendsCloseFreesThePlaceOfAClientThatLingers(t *testing.T) {
	likeNginx(t, `
		limit_conn_zone $binary_remote_addr zone=z:1m;
		upstream u { server 127.0.0.1:9100 max_conns=1; }
		server { listen 8443; limit_conn z 1; proxy_pass u; }`, func(r *rig) string {
		fake.Serve(r.T, r.Edge.Listen("127.0.0.1:9100"), func(conn net.Conn) { fmt.Fprintln(conn, "bye") })
		for range 5 {
			lab.Eventually(r.T, "a place", func() bool {
				said, _ := io.ReadAll(r.send("", edge4, "")) // a refusal may be a reset; the socket stays open
				return string(said) == "bye\n"
			})
		}
		return ""
	})
}

func TestUDPResponsesAndRequestsEndAFlow(t *testing.T) {
	likeNginx(t, `
		upstream u { server 127.0.0.1:9001; server 127.0.0.1:9002; }
		upstream v { server 127.0.0.1:9001; server 127.0.0.1:9002; }
		server { listen 8443 udp; proxy_responses 1; proxy_pass u; }
		server { listen 8444 udp; proxy_requests 3; proxy_pass v; }`, func(r *rig) string {
		a, b := fake.NewUDPEcho(r.T, r.Edge.ListenUDP("127.0.0.1:9001")), fake.NewUDPEcho(r.T, r.Edge.ListenUDP("127.0.0.1:9002"))
		for _, c := range [][2]string{{edge4, "2 2"}, {edgePort(8444), "5 3"}} {
			conn := r.Client.DialUDP(c[0])
			for range 4 {
				r.want(r.exchange(conn, "ping"), "ping")
			}
			r.want(fmt.Sprint(a.Len(), b.Len()), c[1])
		}
		return ""
	})
}

func TestBoundsOnTriesAndAFixedSource(t *testing.T) {
	const twoDead = "{ server 127.0.0.1:9008 max_fails=0; server 127.0.0.1:9009 max_fails=0; server 127.0.0.1:9001 backup; }"
	likeNginx(t, `
		upstream u `+twoDead+`
		server { listen 8443; proxy_next_upstream off; proxy_pass u; }
		server { listen 8444; proxy_next_upstream_tries 2; proxy_pass u; }
		server { listen 8445; proxy_next_upstream_tries 3; proxy_bind 127.0.0.9; proxy_pass u; }`, func(r *rig) string {
		r.want(hostIn(r.ask("", edgePort(8445), "")), "a 127.0.0.9")
		return r.wantVisits(visit{"", edge4, "", closed}, visit{"", edgePort(8444), "", closed})
	})
}

func TestAccessLogToSyslog(t *testing.T) {
	likeNginx(t, `
		log_format short $remote_addr;
		server { listen 8443; access_log syslog:server=127.0.0.1:5514,facility=local3 short; proxy_pass 127.0.0.1:9001; }`, func(r *rig) string {
		syslog := r.Edge.ListenUDP("127.0.0.1:5514")
		lines := make(chan string, 1)
		go func() {
			line := make([]byte, 2048)
			n, _, _ := syslog.ReadFrom(line) // an empty line fails below
			lines <- string(line[:n])
		}()
		r.ask("203.0.113.7", edge4, "")
		lab.Eventually(r.T, "a line", func() bool { return len(lines) > 0 })
		lab.WantText(r.T, <-lines, "<158>", " nginx: ", "203.0.113.7")
		if r.proxy != nil {
			r.proxy.Stop() // the lab would take the socket to syslog for a leaked flow
		}
		return ""
	})
}

func TestPartialImportRunsBesideNginx(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.backend("a", "127.0.0.1:9001")
	r.backend("b", "127.0.0.1:9002")
	gateway := r.Another(r.Edge, "")
	imported := gateway.Try("import", "--partial", "--state-dir", "state", gateway.Write("nginx.conf", `stream {`+namedUpstreams+`
		split_clients $remote_addr $to { * b; }
		server { listen 8443; proxy_pass a; }
		server { listen 8444; proxy_pass $to; }
		server { listen 8445; return "hello\n"; } }`))
	_, stays, found := strings.Cut(imported.Stderr, "\nstream {")
	if !found {
		t.Fatalf("nothing stays:\n%s", imported.Output())
	}
	gateway.Configure(imported.Stdout)
	gateway.Start()
	r.startNginx(r.Edge, strings.TrimSuffix(stays, "}\n"))
	r.wantVisits(visit{"", edge4, "", "a"}, visit{"", edgePort(8444), "", "b"}, visit{"", edgePort(8445), "", "hello"})
}
