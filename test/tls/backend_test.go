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

// reporting starts a backend that answers a handshake with a line about it.
func (r *rig) reporting(addr string, config *tls.Config, report func(*tls.Conn) any) {
	fake.Serve(r.T, r.Edge.Listen(addr), func(conn net.Conn) {
		server := tls.Server(conn, config)
		defer server.Close()
		if server.Handshake() == nil {
			fmt.Fprintln(server, report(server))
			_, _ = io.Copy(io.Discard, server)
		}
	})
}

func (r *rig) firstLine() string {
	r.T.Helper()
	conn := r.Client.Dial(front)
	defer conn.Close()
	return fake.ReadBanner(r.T, conn)
}

func TestBackendsAreVerifiedUnlessTheConfigSaysOtherwise(t *testing.T) {
	r := newRig(t)
	cert := r.ca.For(siteName, "127.0.0.1", "localhost")
	r.reporting(backendAddr, serverConfig(cert), func(c *tls.Conn) any { return "name=" + c.ConnectionState().ServerName })
	ca := fmt.Sprintf("tls_ca = %q\n", r.ca.File)
	const unnamed, wrongName = "tls_send_name = false\n", `tls_name = "other.example.org"`
	revoked := fmt.Sprintf("tls_crl = %q\n", r.ca.Revoke(cert))
	r.Run(r.encrypting("", backendAddr))
	for _, c := range []struct{ settings, backend, line, failure string }{
		{settings: "", failure: "tls_ca"},
		{settings: ca, line: "name="},
		{settings: ca, backend: "localhost:8000", line: "name=localhost"},
		{settings: r.trusting(), line: "name=" + siteName},
		{settings: r.trusting() + unnamed, line: "name="},
		{settings: ca + wrongName, failure: "tls_name"},
		{settings: ca + unnamed + wrongName, failure: "tls_name"},
		{settings: unnamed, failure: "tls_ca"},
		{settings: ca + revoked, failure: "revoked"},
		{settings: ca + unnamed + revoked, failure: "revoked"},
		{settings: "tls_verify = false\n" + wrongName, line: "name=other.example.org"},
	} {
		t.Log(c.settings)
		if c.backend == "" {
			c.backend = backendAddr
		}
		r.reload(r.encrypting(c.settings, c.backend))
		if c.failure == "" {
			want(t, "the backend's line", r.firstLine(), c.line)
			continue
		}
		wantNoBackend(r)
		doctor := r.Try("doctor")
		want(t, "doctor's status", doctor.Code, 1)
		lab.WantText(t, doctor.Stdout, "TLS handshake", c.failure)
	}
}

func wantNoBackend(r *rig) {
	r.T.Helper()
	before := r.Refused("no_backend")
	want(r.T, "served", r.served(), false)
	lab.Eventually(r.T, "no_backend to be counted", func() bool { return r.Refused("no_backend") > before })
}

// served reports whether a backend says anything. A reset may come before the dial has returned.
func (r *rig) served() bool {
	conn, err := r.Client.TryDial("tcp", "", front)
	if err == nil {
		defer conn.Close()
		_, err = conn.Read(make([]byte, 1))
	}
	return err == nil
}

func TestAFailedHandshakeCountsAsAFailedDial(t *testing.T) {
	r := newRig(t)
	bad := []string{"127.0.0.1:8001", "127.0.0.1:8002", "127.0.0.1:8003", "127.0.0.1:8004"}
	expired := r.ca.Issue(pki.Cert{Names: []string{siteName}, NotAfter: time.Now().Add(-time.Hour)})
	r.reporting(bad[0], serverConfig(expired), func(*tls.Conn) any { return "expired" })
	fake.NewBanner(t, r.Edge.Listen(bad[1]))
	fake.Serve(t, r.Edge.Listen(bad[2]), func(net.Conn) {})
	fake.Serve(t, r.Edge.Listen(bad[3]), func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })
	fake.NewEcho(t, tls.NewListener(r.Edge.Listen(backendAddr), serverConfig(r.site)))
	tlsPool := "tls = true\nfail_timeout = \"1h\"\n" + r.trusting()
	r.Run(testbed.Listener(443, "tcp", "bad") + "sni = { \"unused.example\" = \"good\" }\n" + // so that the first bytes are read early
		testbed.Pool("bad", tlsPool+"connect_timeout = \"300ms\"\nfallback = \"good\"", bad...) +
		testbed.Pool("good", tlsPool+`connect_timeout = "30s"`, backendAddr))
	lab.Check(t, fake.RoundTrip(r.Client.Dial(front), []byte("these bytes wait for the last backend")))
	for _, addr := range bad {
		r.WaitMetric(0, "mmgate_backend_up", `backend="`+addr+`"`)
	}
}

func TestAPROXYHeaderPrecedesTheHandshakeAlsoInProbes(t *testing.T) {
	r := newRig(t)
	fake.Serve(t, r.Edge.Listen(backendAddr), func(conn net.Conn) {
		var header []byte
		for next := []byte{0}; next[0] != '\n'; header = append(header, next[0]) {
			if _, err := conn.Read(next); err != nil {
				return
			}
		}
		server := tls.Server(conn, serverConfig(r.site))
		_, _ = server.Write(header) // the reader would miss it
		_, _ = io.Copy(server, server)
	})
	r.reporting("127.0.0.1:8001", serverConfig(pki.NewCA(t).For(siteName)), func(*tls.Conn) any { return "PROXY" })
	r.Run(r.encrypting(r.trusting()+"source = \"proxy-v1\"\nhealth = \"tcp\"\nhealth_timeout = \"30s\"\nhealth_expect = \"PROXY\"", backendAddr, "127.0.0.1:8001"))
	r.WaitMetric(0, "mmgate_backend_up", `backend="127.0.0.1:8001"`)
	conn := r.Client.Dial(front)
	lab.WantText(t, fake.ReadBanner(t, conn), fmt.Sprintf("PROXY TCP4 %s %s ", conn.LocalAddr().(*net.TCPAddr).IP, lab.Edge4))
	lab.Check(t, fake.RoundTrip(conn, []byte("and no second header")))
	want(t, "the good backend is up", r.Metric("mmgate_backend_up", `backend="`+backendAddr+`"`), 1)
}

func TestBackendsGetOurCertificateAndResumeSessions(t *testing.T) {
	r := newRig(t)
	backends := []string{backendAddr, "127.0.0.1:8001"} // each has its own ticket keys
	for _, addr := range backends {
		config := serverConfig(r.site)
		config.ClientAuth, config.ClientCAs, config.NextProtos = tls.RequireAndVerifyClientCert, r.ca.Pool, []string{"h2"}
		r.reporting(addr, config, func(c *tls.Conn) any {
			state := c.ConnectionState()
			return fmt.Sprintln(state.PeerCertificates[0].Subject, state.NegotiatedProtocol, state.DidResume, c.RemoteAddr().(*net.TCPAddr).IP.IsLoopback())
		})
	}
	ours := r.ca.For("edge")
	settings := r.trusting() + fmt.Sprintf("balance = \"round-robin\"\ntls_alpn = \"h2\"\ntls_cert = %q\ntls_key = %q\n", ours.CertFile, ours.KeyFile)
	r.Run(r.encrypting(settings, backends...))
	for _, resumed := range []bool{false, false, true, true} {
		want(t, "the backend's line", r.firstLine(), fmt.Sprintf("CN=edge h2 %v false", resumed))
	}
	r.reload(r.encrypting(settings+"tls_session_reuse = false", backendAddr))
	for range 2 {
		want(t, "the backend's line", r.firstLine(), "CN=edge h2 false false")
	}

	// In TLS 1.3 the refusal comes after our side of the handshake has ended.
	r.reload(r.encrypting(r.trusting(), backendAddr))
	want(t, "served without a certificate", r.served(), false)
	r.WaitRefused(1, "tls_error")
	lab.Eventually(t, "doctor, which waits only briefly for that alert, to name it", func() bool {
		return strings.Contains(r.Try("doctor").Stdout, "certificate required")
	})
}
