package bench

import (
	"cmp"
	"fmt"
	"net"
	"slices"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/testbed"
)

const (
	noProxy     = "no proxy"
	backendAddr = "127.0.0.1:9000"
)

var proxyAddr = lab.Addr("127.0.0.1", proxyPort)

func streamContenders() []contender {
	return []contender{
		{name: noProxy, role: floor, start: stream(nil)},
		{name: "go-mmproxy", role: peer, start: stream(goMMProxy("tcp"))},
		{name: "nginx", role: peer, start: stream(nginxStream)},
		{name: "haproxy", role: peer, start: stream(haproxyStream)},
		{name: "mmgate", start: stream(mmgateFlags("tcp"))},
	}
}

func gatherSuite() suite {
	return suite{
		name: "gather", title: "TCP media",
		contenders: append(streamContenders(), contender{name: "mmgate with gather", start: stream(mmgateGathering)}),
		workloads:  append(pacedWorkloads(), exchangeWorkload(bestPeer().atMost(1))),
	}
}

func streamSuite() suite {
	return suite{
		name: "stream", title: "TCP",
		contenders: streamContenders(),
		workloads: slices.Concat([]workload{
			chatWorkload(),
			exchangeWorkload(bestPeer().atMost(1)),
			{name: "connection", run: newcomers(0), rows: cpuRows("Connection", "µs", bestPeer().atMost(0.9))},
			{name: "burst", run: burst, rows: cpuRows("Burst", "µs a connection", bestPeer())},
		}, tcpBulkWorkloads(), []workload{
			uploadWorkload(bestPeer().atMost(1)),
			{name: "idle", run: idle(1500, 16<<10), fresh: true, rounds: 1, without: []string{noProxy}, rows: []row{
				{"Idle connection, KB", bestPeer().atMost(0.5)}, {"Idle connection, descriptors", itself().atMost(2)},
			}},
		}),
	}
}

// A front starts a proxy that takes PROXY headers at proxyAddr, and dials
// backendAddr from the address that they name.
type front func(*stage, *lab.Host) *lab.Process

func stream(start front) func(*stage) *proxy {
	return func(s *stage) *proxy {
		p := &proxy{stage: s, host: tune(lab.NewHost(s))}
		fake.Serve(s, pacedListener{p.host.Listen(backendAddr)}, serveStream)
		addr := backendAddr
		if start != nil {
			p.process, addr = start(s, p.host), proxyAddr
		}
		p.dial = func(c caller) (session, error) {
			conn, err := p.dialTCP("", addr)
			client := &streamClient{Conn: conn}
			if start != nil {
				client.header = fmt.Appendf(nil, "PROXY TCP4 %s 127.0.0.1 %d %d\r\n", c.from, claimedPort, proxyPort)
			}
			return client, err
		}
		if start != nil {
			p.proveTransparent()
		}
		return p
	}
}

// proveTransparent makes sure that every contender does the same job.
func (p *proxy) proveTransparent() {
	c := p.newcomer(0)
	s, err := p.dial(c)
	lab.Check(p, err)
	defer s.Close()
	lab.Check(p, s.(*streamClient).ask(askPeer, 0))
	if host, _, _ := net.SplitHostPort(fake.ReadBanner(p, s.(*streamClient))); host != c.from {
		p.Fatalf("the backend saw %s, want %s", host, c.from)
	}
}

// routeByHand installs the rules that go-mmproxy's README asks for. mmgate
// installs its own.
func routeByHand(h *lab.Host) {
	h.Sh("ip rule add from 127.0.0.1/8 iif lo table 123; ip route add local 0.0.0.0/0 dev lo table 123")
}

func mmproxyFlags(protocol string) []string {
	return []string{"-l", proxyAddr, "-4", backendAddr, "-p", protocol}
}

func goMMProxy(protocol string) front {
	return func(s *stage, h *lab.Host) *lab.Process {
		routeByHand(h)
		return s.serve(h, protocol, proxyPort, append([]string{lab.Need(s, "go-mmproxy")}, mmproxyFlags(protocol)...)...)
	}
}

func mmgateFlags(protocol string) front {
	return func(s *stage, h *lab.Host) *lab.Process {
		p := s.serve(h, protocol, proxyPort, slices.Concat(s.wrap, []string{cmp.Or(s.binary, lab.Binary(s))}, mmproxyFlags(protocol))...)
		p.WaitLog("listening") // by then the rules are in place
		s.stopWrapped(p)
		return p
	}
}

// mmgateGathering does the job of mmgateFlags from a config file, since gather has no flag.
func mmgateGathering(s *stage, h *lab.Host) *lab.Process {
	g := testbed.On(s, h, h, "").Gateway
	g.Configure(fmt.Sprintf(`
		[[listen]]
		addr = %q
		protocol = "tcp"
		proxy_protocol = ["127.0.0.1/32"]
		gather = true
		to = "backend"
		%s`, proxyAddr, testbed.Pool("backend", `health = "off"`, backendAddr)))
	return s.startPinned(g)
}

func (s *stage) startPinned(g *lab.Gateway) *lab.Process {
	if s.binary != "" {
		g.Binary = s.binary
		if g.Try("check").Code != 0 {
			g.UseEarlier() // for the config of the last release
			g.Binary = s.binary
		}
		if g.Try("check").Code != 0 {
			panic(errLacksFeature)
		}
	}
	g.Wrap = slices.Concat(s.pinnedCommand(), s.wrap)
	p := g.Start().Process
	s.stopWrapped(p)
	return p
}

// stopWrapped lets a profiler write its output before the stage is cleared.
func (s *stage) stopWrapped(p *lab.Process) {
	if len(s.wrap) > 0 {
		s.Cleanup(func() {
			if p.Running() {
				p.Stop()
			}
		})
	}
}

func nginxStream(s *stage, h *lab.Host) *lab.Process {
	routeByHand(h)
	return s.serve(h, "tcp", proxyPort, h.NginxCommand(fmt.Sprintf(`stream { server {
		listen %s proxy_protocol backlog=4096;
		proxy_bind $proxy_protocol_addr:$proxy_protocol_port transparent;
		proxy_buffer_size 64k;
		proxy_pass %s;
	} }`, proxyAddr, backendAddr))...)
}

func haproxyStream(s *stage, h *lab.Host) *lab.Process {
	routeByHand(h)
	config := lab.WriteFile(s, lab.Dir(s), "haproxy.cfg", fmt.Sprintf(`
global
	nbthread 1
	maxconn %d
	tune.pipesize 1048576
listen bench
	mode tcp
	option splice-request
	option splice-response
	timeout connect 10s
	timeout client 5m
	timeout server 5m
	bind %s accept-proxy
	source 0.0.0.0 usesrc client
	server backend %s
`, min(4096, descriptorLimit(s)/3), proxyAddr, backendAddr))
	return s.serve(h, "tcp", proxyPort, lab.Need(s, "haproxy"), "-db", "-f", config)
}
