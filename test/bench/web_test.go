package bench

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"sync/atomic"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/pki"
	"mmgate/test/internal/testbed"
	"mmgate/test/internal/webapp"
)

const nginxInFront = "nginx + mmgate"

// webSuite compares the WEB proxy with the least that carries MTProto inside real TLS: nginx, which
// terminates it in front of the plain path. A new stream there is a resumed TLS connection.
func webSuite() suite {
	level := against(nginxInFront).atMost(1)
	return suite{
		name: "web", title: "The WEB proxy, to a DC",
		contenders: []contender{
			{name: nginxInFront, role: peer, start: telegram(1, behindNginx)},
			{name: "mmgate, WebSocket", start: telegram(1, webProxy("websocket"))},
			{name: "mmgate", start: telegram(1, webProxy("https"))},
		},
		workloads: []workload{
			parts.workload("parts", "Parts", level),
			{name: "bulk", run: bulk(8), rows: bulkRows("Bulk", level)},
			uploadWorkload(level),
			{name: "stream", run: newcomers(mt.Secure), rows: cpuRows("New stream", "µs", level)},
			{name: "idle", run: idleSessions, fresh: true, rounds: 1, without: []string{nginxInFront}, rows: []row{
				{"Idle session with two streams, KB", itself().atMost(100)},
			}},
		},
	}
}

func (p *proxy) paddedOver(conn net.Conn) (session, error) {
	opened, err := mt.Handshake(countingConn{conn, &p.received}, mt.Options{Secret: mt.Secret(0), Mode: mt.Secure, Coalesce: true})
	return telegramClient{opened}, err
}

func behindNginx(p *proxy, edge *lab.Host) {
	const port = proxyPort + 1
	ca := pki.NewCA(p)
	cert := ca.For(mt.Domain)
	mmgateAlone(p, edge)
	p.front = p.serve(edge, "tcp", port, edge.NginxCommand(fmt.Sprintf(`stream { server {
		listen %d ssl; ssl_certificate %s; ssl_certificate_key %s; ssl_protocols TLSv1.3;
		ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256; proxy_buffer_size 64k; proxy_pass %s;
	} }`, port, cert.CertFile, cert.KeyFile, proxyAddr))...)
	config := &tls.Config{RootCAs: ca.Pool, ServerName: mt.Domain, ClientSessionCache: tls.NewLRUClientSessionCache(1)}
	p.dial = func(c caller) (session, error) {
		conn, err := p.host.TryDial("tcp", c.from, lab.Addr("127.0.0.1", port))
		if err != nil {
			return nil, err
		}
		return p.paddedOver(tls.Client(conn, config))
	}
}

func webProxy(carrier string) telegramProxy {
	return func(p *proxy, edge *lab.Host) {
		ca := pki.NewCA(p)
		g := testbed.On(p, edge, edge, "").Gateway
		g.Configure(fmt.Sprintf(`
			users.secrets = { u0 = %q }
			mtproto = { modes = ["web"], domain = %q }
			web = { carrier = %q, user_sessions = 8192 }
			site.root = %q
			tls.certs = [%s]
			telegram = { prefer = "ipv4", middle_config = "none.conf" }
			listen = [{ addr = "0.0.0.0:%d" }]`, mt.Secret(0), mt.Domain, carrier, lab.Dir(p), ca.For(mt.Domain).TOML(), proxyPort))
		p.gateway, p.process = g, p.startPinned(g)
		page, err := webapp.PageOf("tg://webproxy?server=" + mt.Domain + "&secret=" + mt.Secure.LinkSecret(mt.Secret(0)))
		lab.Check(p, err)
		ctx, stop := context.WithCancel(context.Background())
		p.Cleanup(stop)
		p.newApp = func() (*webapp.App, error) {
			client := webapp.NewClient(webapp.Transport(p.host, p.newcomer(mt.Secure).from, proxyAddr, ca.Pool), page)
			context.AfterFunc(ctx, client.Stop)
			return client.Start()
		}
		// Each of the eight flows of a workload has a device of its own.
		var apps [8]*webapp.App
		for i := range apps {
			apps[i], err = p.newApp()
			lab.Check(p, err)
		}
		var turn atomic.Int64
		p.dial = func(caller) (session, error) { return p.paddedOver(apps[turn.Add(1)%int64(len(apps))].Open()) }
	}
}

// idleSessions gives the KB that each session adds, with its TLS connection and two streams that have each echoed 16 KiB.
func idleSessions(p *proxy) ([]float64, error) {
	open := func(int) error {
		app, err := p.newApp()
		for i := 0; i < 2 && err == nil; i++ {
			var s session
			if s, err = p.paddedOver(app.Open()); err == nil {
				err = s.Echo(16 << 10)
			}
		}
		return err
	}
	count := p.scaled(1000)
	if err := spread(p.scaled(50), 8, open); err != nil { // these bring the code into memory
		return nil, err
	}
	p.settle()
	before := p.process.RSS()
	err := spread(count, 8, open)
	p.settle()
	return []float64{float64(p.process.RSS()-before) / 1e3 / float64(count)}, err
}
