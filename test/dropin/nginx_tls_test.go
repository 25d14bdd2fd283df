package dropin

import (
	"crypto/tls"
	"fmt"
	"net"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/pki"
)

func certificateLines(prefix string, c *pki.Issued) string {
	return fmt.Sprintf("%scertificate %s; %[1]scertificate_key %[3]s;\n", prefix, c.CertFile, c.KeyFile)
}

func keyPair(t testing.TB, c *pki.Issued) []tls.Certificate {
	pair, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
	lab.Check(t, err)
	return []tls.Certificate{pair}
}

// askTLS returns the name of the backend that answers over TLS, or closed.
func (r *rig) askTLS(to string, settings *tls.Config) (string, tls.ConnectionState) {
	r.T.Helper()
	conn := tls.Client(r.send("", to, ""), settings)
	defer conn.Close()
	return nameIn(r.answer(conn)), conn.ConnectionState()
}

func TestTLSTermination(t *testing.T) {
	ca := pki.NewCA(t)
	likeNginx(t, namedUpstreams+certificateLines("ssl_", ca.For("a.example", "b.example"))+`
		ssl_protocols TLSv1.2 TLSv1.3;
		map $ssl_alpn_protocol $by_alpn { mqtt c; default a; }
		map $ssl_server_name $to { b.example b; default $by_alpn; }
		server { listen 8443 ssl; ssl_alpn mqtt h2; proxy_pass $to; }
		server { listen 8444 ssl; ssl_protocols TLSv1.2; ssl_ciphers ECDHE+AESGCM:!AES128; ssl_ecdh_curve secp384r1:prime256v1; ssl_session_tickets off; proxy_pass a; }`,
		func(r *rig) string {
			for i, c := range []struct {
				port int
				edit func(*tls.Config)
				want string
			}{
				{8443, func(*tls.Config) {}, "a TLS 1.3  resumes"},
				{8443, func(c *tls.Config) { c.ServerName = "b.example" }, "b TLS 1.3  resumes"},
				{8443, func(c *tls.Config) { c.NextProtos, c.MaxVersion = []string{"h2", "mqtt"}, tls.VersionTLS12 }, "c TLS 1.2 mqtt resumes"},
				{8443, func(c *tls.Config) { c.NextProtos = []string{"imap"} }, closed},
				{8443, func(c *tls.Config) { c.MinVersion, c.MaxVersion = tls.VersionTLS10, tls.VersionTLS11 }, closed},
				{8444, func(*tls.Config) {}, "a TLS 1.2 "},
				{8444, func(c *tls.Config) { c.CipherSuites = []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256} }, closed},
				{8444, func(c *tls.Config) { c.CurvePreferences = []tls.CurveID{tls.X25519} }, closed},
			} {
				settings := &tls.Config{ServerName: "a.example", RootCAs: ca.Pool, ClientSessionCache: tls.NewLRUClientSessionCache(1)}
				c.edit(settings)
				got, state := r.askTLS(edgePort(c.port), settings)
				if got != closed {
					got = fmt.Sprint(got, " ", tls.VersionName(state.Version), " ", state.NegotiatedProtocol)
				}
				if _, again := r.askTLS(edgePort(c.port), settings); again.DidResume {
					got += " resumes"
				}
				r.want(fmt.Sprint(i, " ", got), fmt.Sprint(i, " ", c.want))
			}
			return ""
		})
}

func TestClientCertificates(t *testing.T) {
	ca := pki.NewCA(t)
	good, revoked, foreign := ca.For("good"), ca.For("revoked"), pki.NewCA(t).For("foreign")
	likeNginx(t, certificateLines("ssl_", ca.For("a.example"))+`
		ssl_client_certificate `+ca.File+`; ssl_crl `+ca.Revoke(revoked)+`;
		server { listen 8443 ssl; ssl_verify_client on; proxy_pass 127.0.0.1:9001; }
		server { listen 8444 ssl; ssl_verify_client optional; proxy_pass 127.0.0.1:9001; }`, func(r *rig) string {
		var answers []string
		for _, port := range []int{8443, 8444} {
			for _, pair := range [][]tls.Certificate{keyPair(r.T, good), {{}}, keyPair(r.T, revoked), keyPair(r.T, foreign)} {
				offer := func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair[0], nil }
				answer, _ := r.askTLS(edgePort(port), &tls.Config{ServerName: "a.example", RootCAs: ca.Pool, GetClientCertificate: offer})
				answers = append(answers, answer)
			}
		}
		r.want(fmt.Sprint(answers), "[a closed closed closed a a closed closed]")
		return ""
	})
}

func TestTLSToBackends(t *testing.T) {
	ca := pki.NewCA(t)
	backend := &tls.Config{Certificates: keyPair(t, ca.For("db.example")), ClientAuth: tls.RequestClientCert}
	likeNginx(t, `
		proxy_ssl on; proxy_ssl_trusted_certificate `+ca.File+`;
		upstream db.example { server 127.0.0.1:9100; }
		server { listen 8443; proxy_pass db.example; }
		server { listen 8444; proxy_ssl_verify on; proxy_ssl_server_name on; proxy_pass db.example; }
		server { listen 8445; proxy_ssl_verify on; proxy_ssl_name other.example; proxy_pass db.example; }
		server { listen 8446; proxy_ssl_session_reuse off; `+certificateLines("proxy_ssl_", ca.For("edge"))+` proxy_pass 127.0.0.1:9100; }`, func(r *rig) string {
		fake.Serve(r.T, r.Edge.Listen("127.0.0.1:9100"), func(raw net.Conn) {
			conn := tls.Server(raw, backend)
			if err := conn.Handshake(); err == nil {
				fmt.Fprintf(conn, "name=%s,certificate=%v\n", conn.ConnectionState().ServerName, len(conn.ConnectionState().PeerCertificates) > 0)
			}
		})
		return r.wantVisits(
			visit{"", edgePort(8445), "", closed}, visit{"", edgePort(8444), "", "name=db.example,certificate=false"},
			visit{"", edge4, "", "name=,certificate=false"}, visit{"", edgePort(8446), "", "name=,certificate=true"})
	})
}

// nginx 1.22 has no server_name in stream blocks, so mmgate runs alone.
func TestServerNameBlocks(t *testing.T) {
	t.Parallel()
	ca, r := pki.NewCA(t), newRig(t)
	for i, name := range []string{"a", "b", "c"} {
		r.backend(name, lab.Addr("127.0.0.1", 9001+i))
	}
	gateway := r.Another(r.Edge, "")
	gateway.Configure(gateway.Cmd("import", "--state-dir", "state", gateway.Write("nginx.conf", `stream {`+namedUpstreams+`
		server { listen 8443 ssl; server_name ~^x\. *.a.example; `+certificateLines("ssl_", ca.For("*.a.example", "x.test"))+` proxy_pass a; }
		server { listen 8443; server_name x.a.example; `+certificateLines("ssl_", ca.For("x.a.example"))+` proxy_pass b; }
		server { listen 8443 default_server; `+certificateLines("ssl_", ca.For("c.example"))+` proxy_pass c; } }`)))
	gateway.Start()
	for name, want := range map[string]string{"w.a.example": "a", "x.test": "a", "x.a.example": "b", "c.example": "c"} {
		got, _ := r.askTLS(edge4, &tls.Config{ServerName: name, RootCAs: ca.Pool})
		r.want(name+" "+got, name+" "+want)
	}
}
