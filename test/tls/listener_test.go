package tls

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/pki"
	"mmgate/test/internal/testbed"
)

func (r *rig) echo() { fake.NewEcho(r.T, r.Edge.Listen(backendAddr)) }

func (r *rig) reload(config string) {
	r.T.Helper()
	r.Configure(config)
	r.Cmd("reload")
}

// prefixed sends a PROXY header in one packet with the first write.
type prefixed struct {
	net.Conn
	header string
}

func (p *prefixed) Write(b []byte) (int, error) {
	_, err := p.Conn.Write(append([]byte(p.header), b...))
	p.header = ""
	return len(b), err
}

func TestTheBackendSeesTheAddressInAPROXYHeader(t *testing.T) {
	r := newRig(t)
	fake.NewBanner(t, r.Edge.Listen(backendAddr))
	r.Run(r.terminating(`proxy_protocol = ["0.0.0.0/0"]`, ""))
	socket := &prefixed{r.Client.Dial(front), "PROXY TCP4 203.0.113.7 192.0.2.1 4000 443\r\n"}
	want(t, "the backend's peer", fake.ReadBanner(t, tls.Client(socket, r.clientConfig())), "203.0.113.7:4000")
}

func TestVersionsCiphersGroupsAndALPN(t *testing.T) {
	r := newRig(t)
	r.echo()
	r.Run(r.terminating("", ""))
	old := r.clientConfig()
	old.MinVersion, old.MaxVersion = tls.VersionTLS10, tls.VersionTLS11
	r.wantRefused(old, "protocol version")
	want(t, "the default group", r.visit(r.clientConfig()).CurveID, tls.X25519MLKEM768)

	r.reload(r.terminating(`tls_versions = ["1.1", "1.2"]
		tls_ciphers = ["ECDHE-ECDSA-CHACHA20-POLY1305", "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA"]
		tls_groups = "secp384r1"
		tls_alpn = ["h2", "http/1.1"]`, ""))
	want(t, "an old client's version", r.visit(old).Version, tls.VersionTLS11)
	config := r.clientConfig()
	config.NextProtos = []string{"http/1.1", "h2"}
	state := r.visit(config)
	want(t, "negotiated", fmt.Sprint(tls.VersionName(state.Version), tls.CipherSuiteName(state.CipherSuite), state.CurveID, state.NegotiatedProtocol),
		fmt.Sprint("TLS 1.2", "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256", tls.CurveP384, "h2"))
	config.NextProtos = []string{"imap"}
	r.wantRefused(config, "no application protocol")
	r.WaitRefused(2, "tls_handshake")
}

func TestRulesSeeWhatWasNegotiated(t *testing.T) {
	r := newRig(t)
	var pools string
	for i, name := range []string{"main", "named", "h2", "old"} {
		addr := lab.Addr("127.0.0.1", 8000+i)
		fake.Serve(t, r.Edge.Listen(addr), func(conn net.Conn) { fmt.Fprintln(conn, name) })
		if i > 0 {
			pools += testbed.Pool(name, "", addr)
		}
	}
	r.Client.Own("203.0.113.0/24")
	r.Run(r.terminating(`tls_alpn = ["http/1.1", "h2"]
		sni = { "api.example.org" = "named" }
		rule = [{ client = "203.0.113.0/24", refuse = true }, { alpn = "h2", to = "h2" }, { tls_version = "1.2", to = "old" }]`, "") + pools)
	for pool, config := range map[string]*tls.Config{
		"main":  {ServerName: siteName, NextProtos: []string{"h2", "http/1.1"}},
		"named": {ServerName: "API.example.org"},
		"h2":    {NextProtos: []string{"h2"}},
		"old":   {MaxVersion: tls.VersionTLS12},
	} {
		config.InsecureSkipVerify = true
		want(t, "pool", fake.ReadBanner(t, r.connect(config)), pool)
	}
	testbed.WantEnd(t, r.Client.DialFrom("203.0.113.7", front))
}

func TestClientCertificates(t *testing.T) {
	r := newRig(t)
	r.echo()
	clients := pki.NewCA(t)
	alice, bob := clients.For("alice"), clients.For("bob")
	as := func(cert *pki.Issued) *tls.Config {
		config := r.clientConfig()
		config.ClientSessionCache = tls.NewLRUClientSessionCache(1)
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &cert.TLS, nil }
		return config
	}
	log := lab.Dir(t) + "/access.log"
	trust := fmt.Sprintf("access_log = %q\ntls_client_ca = %q\n", log, clients.File)
	r.Run(r.terminating(trust, ""))
	asAlice, asBob := as(alice), as(bob)
	r.visit(asAlice)
	r.visit(asBob)
	r.wantRefused(r.clientConfig(), "certificate required")
	r.wantRefused(as(r.site), "unknown certificate authority")
	lab.Eventually(t, "alice in the access log", func() bool { return strings.Contains(readFile(t, log), "CN=alice") })

	r.reload(r.terminating(trust+fmt.Sprintf("tls_client_auth = \"optional\"\ntls_client_crl = %q", clients.Revoke(bob)), ""))
	r.visit(r.clientConfig())
	r.wantRefused(as(r.site), "unknown certificate authority")
	want(t, "alice resumes", r.visit(asAlice).DidResume, true)
	r.wantRefused(asBob, "bad certificate") // though he has a ticket

	r.reload(r.terminating(fmt.Sprintf("tls_client_ca = %q", r.ca.File), ""))
	r.wantRefused(asAlice, "unknown certificate authority") // likewise
}

func TestSessionTickets(t *testing.T) {
	r := newRig(t)
	r.echo()
	second := testbed.Listener(444, "tcp", "main") + "tls = true\n"
	r.Run(r.terminating("", "") + second)
	var configs []*tls.Config
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		config := r.clientConfig()
		config.MaxVersion, config.ClientSessionCache = version, tls.NewLRUClientSessionCache(1)
		configs = append(configs, config)
	}
	wantResumed := func(when string, resumed bool) {
		t.Helper()
		for _, config := range configs {
			want(t, "resumed "+when, r.visit(config).DidResume, resumed)
		}
	}
	wantResumed("at first", false)
	r.Cmd("reload")
	wantResumed("after a reload", true)

	elsewhere := tls.Client(r.Client.Dial(lab.Edge4+":444"), configs[1])
	lab.Check(t, elsewhere.Handshake())
	want(t, "resumed at another listener", elsewhere.ConnectionState().DidResume, false)

	r.reload(r.terminating(`tls_session_timeout = "1ms"`, ""))
	time.Sleep(5 * time.Millisecond)
	wantResumed("too late", false)
	r.reload(r.terminating("tls_session_tickets = false", ""))
	wantResumed("without tickets", false)
}

// helloOnly sends a client's first flight, and returns once the answer has begun.
func (r *rig) helloOnly() net.Conn {
	r.T.Helper()
	socket := r.Client.Dial(front)
	err := tls.Client(deaf{socket}, r.clientConfig()).Handshake()
	want(r.T, "the handshake's end", err, io.ErrNoProgress)
	_, err = socket.Read(make([]byte, 1))
	lab.Check(r.T, err)
	return socket
}

type deaf struct{ net.Conn }

func (deaf) Read([]byte) (int, error) { return 0, io.ErrNoProgress }

func TestHandshakesAreBoundedInNumber(t *testing.T) {
	r := newRig(t)
	r.echo()
	r.Run("loops = 1\n" + r.terminating(`handshake_timeout = "1m"`, "") + "[limits]\ntls_handshakes = 3\n")
	oldest := r.helloOnly()
	for range 4 {
		r.helloOnly()
	}
	r.WaitRefused(2, "too_many_tls_handshakes")
	r.WaitMetric(3, "mmgate_tls_handshakes")
	_, err := io.Copy(io.Discard, oldest)
	lab.Check(t, err)
	r.visit(r.clientConfig())
}

func TestHandshakesAreBoundedInTime(t *testing.T) {
	r := newRig(t)
	backend := fake.NewEcho(t, r.Edge.Listen(backendAddr))
	r.Run(r.terminating(`handshake_timeout = "5s"`, ""))
	r.helloOnly()
	send(t, r.Client.Dial(front), "\x16\x03\x01")
	send(t, r.Client.Dial(front), "GET / HTTP/1.1\r\n\r\n")
	r.Client.Dial(front).Close()
	r.WaitRefused(2, "handshake_timeout")
	r.WaitRefused(1, "tls_handshake")
	r.WaitMetric(0, "mmgate_tls_handshakes")
	want(t, "clients at the backend", len(backend.Peers.All()), 0)
}

func TestAChainLargerThanTheSocketsBufferIsSentWhole(t *testing.T) {
	r := newRig(t)
	r.echo()
	r.Edge.Sysctl("net.ipv4.tcp_wmem", "4096 4096 4096")
	lab.WriteFile(t, "", r.site.CertFile, readFile(t, r.site.CertFile)+strings.Repeat(readFile(t, r.ca.File), 100))
	r.Run(r.terminating("", ""))
	want(t, "certificates", len(r.visit(&tls.Config{InsecureSkipVerify: true}).PeerCertificates), 102)
}
