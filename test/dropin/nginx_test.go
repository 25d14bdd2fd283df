package dropin

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
)

// likeNginx runs a test against nginx with the body of a stream block, and against
// mmgate with the config imported from it. Backends a, b and c are on ports 9001
// to 9003. What the two runs return must be equal.
func likeNginx(t *testing.T, stream string, test func(*rig) string) {
	t.Parallel()
	conf := "stream {\n" + stream + "\n}"
	var results []string
	for _, name := range []string{"nginx", "mmgate"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			for i, backend := range []string{"a", "b", "c"} {
				r.backend(backend, lab.Addr("127.0.0.1", 9001+i))
			}
			if name == "nginx" {
				r.Edge.Sh(classicRouting)
				r.startNginx(r.Edge, stream)
			} else {
				gateway := r.Another(r.Edge, "")
				gateway.Configure(gateway.Cmd("import", "--state-dir", "state", gateway.Write("nginx.conf", conf)))
				gateway.Start()
				r.proxy = gateway.Process
			}
			results = append(results, test(r))
		})
	}
	if len(results) == 2 && results[0] != results[1] {
		t.Errorf("nginx: %s\nmmgate: %s", results[0], results[1])
	}
}

// startNginx waits until nginx has dealt with a connection, by when all its ports are open.
func (r *rig) startNginx(host *lab.Host, stream string) {
	r.T.Helper()
	host.Nginx(7999, "stream {\n"+stream+"\nserver { listen 7999; allow all; return \"up\\n\"; } }")
	r.want(r.answer(host.Dial("127.0.0.1:7999")), "up")
}

// chosenBackends opens n connections, one after another, and returns the backends that took them.
func (r *rig) chosenBackends(n int, hold bool) (names []string) {
	for range n {
		conn := r.send("", edge4, "")
		names = append(names, nameIn(r.answer(conn)))
		if !hold {
			conn.Close()
		}
	}
	return names
}

func shares(names []string) string { return strings.Join(slices.Sorted(slices.Values(names)), "") }

func TestWeights(t *testing.T) {
	likeNginx(t, `
		upstream u { server 127.0.0.1:9001 weight=3; server 127.0.0.1:9002; server 127.0.0.1:9003 weight=2; server 127.0.0.1:9004 down; }
		server { listen 8443; proxy_pass u; }`, func(r *rig) string {
		order := r.chosenBackends(12, false)
		r.want(shares(order), "aaaaaabbcccc")
		return fmt.Sprint(order)
	})
}

func TestDeadBackendsAndBackups(t *testing.T) {
	likeNginx(t, `
		upstream some { server 127.0.0.1:9009; server 127.0.0.1:9001; server 127.0.0.1:9002 backup; }
		upstream none { server 127.0.0.1:9008; server 127.0.0.1:9009; server 127.0.0.1:9002 backup; }
		server { listen 8443; proxy_pass some; }
		server { listen 8444; proxy_pass none; }
		server { listen 8445; proxy_pass 127.0.0.1:9009; }`, func(r *rig) string {
		r.want(shares(r.chosenBackends(4, false)), "aaaa")
		r.want(hostIn(r.ask("", lab.Edge4+":8444", "")), "b 127.0.0.1")
		r.want(r.ask("", lab.Edge4+":8445", ""), closed)
		r.backend("back", "127.0.0.1:9009")
		r.want(nameIn(r.ask("", lab.Edge4+":8445", "")), "back") // a lone backend is never given up
		return ""
	})
}

func TestLeastConnAndMaxConns(t *testing.T) {
	likeNginx(t, `
		upstream u { least_conn; server 127.0.0.1:9001 max_conns=2; server 127.0.0.1:9002 max_conns=3; server 127.0.0.1:9003 backup max_conns=1; }
		server { listen 8443; proxy_pass u; }`, func(r *rig) string {
		r.want(shares(r.chosenBackends(4, true)), "aabb")
		r.want(fmt.Sprint(r.chosenBackends(3, true)), "[b c closed]")
		return ""
	})
}

func TestConsistentHashKeepsEachClientsBackend(t *testing.T) {
	likeNginx(t, `
		upstream u { hash $remote_addr consistent; server 127.0.0.1:9001; server 127.0.0.1:9002 weight=2; server 127.0.0.1:9003; }
		server { listen 8443; listen [::]:8443; proxy_pass u; }`, func(r *rig) string {
		var names []string
		for i := 1; i <= 20; i++ {
			names = append(names, nameIn(r.ask(fmt.Sprint("203.0.113.", i), edge4, "")), nameIn(r.ask(fmt.Sprint("2001:db8:2::", i), edge6, "")))
		}
		r.want(fmt.Sprint(slices.Compact(slices.Sorted(slices.Values(names)))), "[a b c]")
		return fmt.Sprint(names)
	})
}

// recorder keeps what is written to it, and then fails.
type recorder struct {
	net.Conn
	bytes.Buffer
}

func (r *recorder) Write(b []byte) (int, error) { return r.Buffer.Write(b) }
func (r *recorder) Read([]byte) (int, error)    { return 0, net.ErrClosed }

func clientHello(name string) string {
	var wire recorder
	_ = tls.Client(&wire, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake() // ends at the first read
	return wire.String()
}

func TestServerNames(t *testing.T) {
	likeNginx(t, `
		map $ssl_preread_server_name $to {
			hostnames;
			exact.example.org 127.0.0.1:9001;
			*.example.org     127.0.0.1:9002;
			*.deep.example.org 127.0.0.1:9001;
			.example.net      127.0.0.1:9002;
			www.example.*     127.0.0.1:9001;
			default           127.0.0.1:9003;
		}
		server { listen 8443; ssl_preread on; proxy_pass $to; }`, func(r *rig) string {
		for name, want := range map[string]string{
			"exact.example.org": "a", "EXACT.example.org": "a", "x.y.example.org": "b", "x.deep.example.org": "a",
			"example.org": "c", "example.net": "b", "x.example.net": "b", "www.example.com": "a",
			"www.example.org": "b", "elsewhere.test": "c", "": "c",
		} {
			hello := clientHello(name)
			conn := r.send("", edge4, hello)
			r.want(name+" "+nameIn(r.answer(conn)), name+" "+want)
			lab.Check(r.T, fake.Expect(conn, []byte(hello)))
		}
		r.want(nameIn(r.ask("", edge4, "GET / HTTP/1.0\r\n\r\n")), "c")
		return ""
	})
}

func TestAccessRules(t *testing.T) {
	likeNginx(t, `
		deny 203.0.113.1; allow 203.0.113.0/25; deny 203.0.113.2; allow 2001:db8:2::/120; deny all;
		server { listen 8443; listen [::]:8443; proxy_pass 127.0.0.1:9001; }
		server { listen 8444; deny 203.0.113.2; proxy_pass 127.0.0.1:9002; }`, func(r *rig) string {
		for _, c := range [][3]string{
			{"203.0.113.1", edge4, closed}, {"203.0.113.2", edge4, "a"}, {"203.0.113.200", edge4, closed},
			{"2001:db8:2::1", edge6, "a"}, {"2001:db8:2::100", edge6, closed},
			{"203.0.113.2", lab.Edge4 + ":8444", closed}, {"203.0.113.200", lab.Edge4 + ":8444", "b"},
		} {
			r.want(c[0]+" "+nameIn(r.ask(c[0], c[1], "")), c[0]+" "+c[2])
		}
		return ""
	})
}

func TestLimitConn(t *testing.T) {
	likeNginx(t, `
		limit_conn_zone $binary_remote_addr zone=z:1m;
		server { listen 8443; limit_conn z 2; proxy_pass 127.0.0.1:9001; }`, func(r *rig) string {
		first := r.send("", edge4, "")
		r.want(nameIn(r.answer(first)), "a")
		r.want(fmt.Sprint(r.chosenBackends(2, true)), "[a closed]")
		r.want(nameIn(r.ask("203.0.113.1", edge4, "")), "a")
		first.Close()
		lab.Eventually(r.T, "the place to be free", func() bool { return r.ask("", edge4, "") != closed })
		return ""
	})
}

func TestHeadersInAndOut(t *testing.T) {
	likeNginx(t, `
		proxy_protocol on;
		server { listen 8443; listen [::]:8443; proxy_pass 127.0.0.1:9001; }
		server { listen 8444 proxy_protocol; set_real_ip_from `+lab.Client4+`; deny 192.0.2.66; proxy_pass 127.0.0.1:9001; }`, func(r *rig) string {
		forwarded := func(from, to, text string) string {
			conn := r.send(from, to, text)
			r.answer(conn)
			return r.answer(conn) + "\r\n"
		}
		const behind = lab.Edge4 + ":8444"
		r.want(forwarded(visitor4, edge4, ""), v1(visitor4, edge4))
		r.want(forwarded(visitor6, edge6, ""), v1(visitor6, edge6))
		r.want(forwarded("", behind, v2("192.0.2.1:4001", behind)), v1("192.0.2.1:4001", behind))
		r.want(r.ask("", behind, v1("192.0.2.66:4002", behind)), closed)
		r.want(r.ask("", behind, "no header\r\n"), closed)
		return ""
	})
}

func TestTransparentBind(t *testing.T) {
	likeNginx(t, `server { listen 8443; proxy_bind $remote_addr transparent; proxy_pass 127.0.0.1:9001; }`, func(r *rig) string {
		r.want(hostIn(r.ask(visitor4, edge4, "")), "a 203.0.113.7")
		return ""
	})
}

func TestUnixSocketAndHalfClose(t *testing.T) {
	socket := lab.Dir(t) + "/web.sock"
	likeNginx(t, `server { listen 8443; proxy_half_close on; proxy_pass unix:`+socket+`; }`, func(r *rig) string {
		ln, err := net.Listen("unix", socket)
		lab.Check(r.T, err)
		r.serve("web", ln)
		conn := r.send("", edge4, "last words\n")
		lab.Check(r.T, conn.(*net.TCPConn).CloseWrite())
		r.want(nameIn(r.answer(conn))+", "+r.answer(conn)+", "+r.answer(conn), "web, last words, closed")
		return ""
	})
}

func TestIdleTimeout(t *testing.T) {
	likeNginx(t, `server { listen 8443; proxy_timeout 500ms; proxy_pass 127.0.0.1:9100; }`, func(r *rig) string {
		echo := fake.NewEcho(r.T, r.Edge.Listen("127.0.0.1:9100"))
		r.want(r.ask("", edge4, ""), closed)
		r.want(hostIn(echo.Peers.Last(r.T)), "127.0.0.1")
		return ""
	})
}

func TestUDPSessionsKeepTheirBackend(t *testing.T) {
	likeNginx(t, `
		upstream u { server 127.0.0.1:9001; server 127.0.0.1:9002; }
		server { listen 8443 udp; proxy_pass u; }`, func(r *rig) string {
		a, b := fake.NewUDPEcho(r.T, r.Edge.ListenUDP("127.0.0.1:9001")), fake.NewUDPEcho(r.T, r.Edge.ListenUDP("127.0.0.1:9002"))
		for _, datagrams := range []int{3, 1} {
			conn := r.Client.DialUDP(edge4)
			for range datagrams {
				r.want(r.exchange(conn, "ping"), "ping")
			}
		}
		r.want(fmt.Sprint(a.Len(), b.Len()), "3 1")
		return ""
	})
}
