package bench

import (
	"crypto/tls"
	"fmt"
	"os"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/pki"
	"mmgate/test/internal/testbed"
)

func tlsSuite() suite {
	level := bestPeer().atMost(1)
	return suite{
		name: "tls", title: "TLS termination, with an ECDSA P-256 certificate",
		contenders: tlsContenders(false),
		workloads: []workload{
			{name: "full", run: newcomers(0), rows: cpuRows("Full handshake", "µs", level)},
			{name: "resumed", run: resumedHandshakes, rows: cpuRows("Resumed handshake", "µs", level)},
			{name: "bulk", run: bulk(8), rows: bulkRows("Download", level)},
			uploadWorkload(level),
			exchangeWorkload(bestPeer()),
			{name: "idle", run: idle(1500, 16<<10), fresh: true, rounds: 1, rows: []row{
				{"Idle connection, KB", level}, {"Idle connection, descriptors", itself().atMost(2)},
			}},
		},
	}
}

func rsaSuite() suite {
	return suite{
		name: "rsa", title: "TLS termination, with an RSA 2048 certificate",
		contenders: tlsContenders(true),
		workloads:  []workload{{name: "full", run: newcomers(0), rows: cpuRows("Full handshake", "µs", bestPeer())}},
	}
}

// A terminator starts a proxy that takes TLS at proxyAddr, and dials backendAddr from its own address.
// pemFile holds the certificate and its key.
type terminator func(s *stage, h *lab.Host, pemFile string) *lab.Process

func tlsContenders(rsa bool) []contender {
	return []contender{
		{name: "nginx", role: peer, start: terminate(nginxTLS, rsa)},
		{name: "haproxy", role: peer, start: terminate(haproxyTLS, rsa)},
		{name: "mmgate", start: terminate(mmgateTLS, rsa)},
	}
}

func terminate(start terminator, rsa bool) func(*stage) *proxy {
	return func(s *stage) *proxy {
		p := &proxy{stage: s, host: tune(lab.NewHost(s))}
		fake.Serve(s, pacedListener{p.host.Listen(backendAddr)}, serveStream)
		issued := pki.NewCA(s).Issue(pki.Cert{Names: []string{"bench.example.org"}, RSA: rsa})
		var both []byte
		for _, path := range []string{issued.CertFile, issued.KeyFile} {
			text, err := os.ReadFile(path)
			lab.Check(s, err)
			both = append(both, text...)
		}
		p.process = start(s, p.host, lab.WriteFile(s, lab.Dir(s), "site.pem", string(both)))
		p.dial = func(c caller) (session, error) { return p.dialTLS(c.sessions) }
		return p
	}
}

// dialTLS fails unless every contender does the same work: one version, group and cipher, and a
// resumption exactly when sessions has a ticket.
func (p *proxy) dialTLS(sessions tls.ClientSessionCache) (session, error) {
	const name = "bench.example.org"
	if sessions == nil {
		sessions = tls.NewLRUClientSessionCache(1) // with none, the client would ask for no ticket
	}
	_, resumes := sessions.Get(name)
	raw, err := p.dialTCP("", proxyAddr)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(raw, &tls.Config{
		ServerName: name, InsecureSkipVerify: true, CurvePreferences: []tls.CurveID{tls.X25519}, ClientSessionCache: sessions,
	})
	err = conn.Handshake()
	got := conn.ConnectionState()
	agreed := got.Version == tls.VersionTLS13 && got.CurveID == tls.X25519 && got.CipherSuite == tls.TLS_AES_128_GCM_SHA256
	if err == nil && (!agreed || got.DidResume != resumes) {
		err = fmt.Errorf("negotiated %s, %v and %s, resumed: %v", tls.VersionName(got.Version), got.CurveID, tls.CipherSuiteName(got.CipherSuite), got.DidResume)
	}
	if err != nil {
		raw.Close()
		return nil, err
	}
	return &streamClient{Conn: conn}, nil
}

func resumedHandshakes(p *proxy) ([]float64, error) {
	clients := make([]caller, 8)
	for i := range clients {
		clients[i].sessions = tls.NewLRUClientSessionCache(1) // the warm-up fills it
	}
	return perStep(p.steady(len(clients), func(lane int) error { return p.visit(clients[lane]) }))
}

func nginxTLS(s *stage, h *lab.Host, pemFile string) *lab.Process {
	return s.serve(h, "tcp", proxyPort, h.NginxCommand(fmt.Sprintf(`stream { server {
		listen %s ssl backlog=4096;
		ssl_certificate %s;
		ssl_certificate_key %[2]s;
		ssl_protocols TLSv1.3;
		ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;
		ssl_conf_command NumTickets 1;
		proxy_buffer_size 64k;
		proxy_pass %s;
	} }`, proxyAddr, pemFile, backendAddr))...)
}

func haproxyTLS(s *stage, h *lab.Host, pemFile string) *lab.Process {
	config := lab.WriteFile(s, lab.Dir(s), "haproxy.cfg", fmt.Sprintf(`
global
	nbthread 1
	maxconn %d
	tune.bufsize 65536
listen bench
	mode tcp
	timeout connect 10s
	timeout client 5m
	timeout server 5m
	bind %s ssl crt %s ciphersuites TLS_AES_128_GCM_SHA256
	server backend %s
`, min(4096, descriptorLimit(s)/3), proxyAddr, pemFile, backendAddr))
	return s.serve(h, "tcp", proxyPort, lab.Need(s, "haproxy"), "-db", "-f", config)
}

func mmgateTLS(s *stage, h *lab.Host, pemFile string) *lab.Process {
	g := testbed.On(s, h, h, "").Gateway
	g.Configure(fmt.Sprintf(`
		[[listen]]
		addr = %q
		protocol = "tcp"
		tls = true
		tls_certs = { cert = %q }
		to = "backend"
		%s`, proxyAddr, pemFile, testbed.Pool("backend", `source = "gateway"`, backendAddr)))
	return s.startPinned(g)
}
