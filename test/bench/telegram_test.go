package bench

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

const (
	manyUsers = 2500
	helloSize = 1800
	mtg       = "mtg"
	zig       = "mtproto.zig"
)

// A telegramProxy starts a proxy for so many users on proxyPort, and sets
// p.process.
type telegramProxy func(p *proxy, edge *lab.Host)

func telegramContenders(users int) []contender {
	return []contender{
		{name: "mtprotoproxy", role: peer, path: "MTPROTOPROXY", start: telegram(users, mtprotoproxyAlone)},
		{name: mtg, role: peer, path: "MTG", start: telegram(users, mtgAlone)},
		{name: zig, role: peer, path: "MTPROTO_ZIG", start: telegram(users, zigAlone)},
		{name: "mmgate", start: telegram(users, mmgateAlone)},
	}
}

func telegramSuite() suite {
	paced := []string{mtg} // it delays its records on purpose
	return suite{
		name: "telegram", title: "FakeTLS to a DC, one user",
		contenders: telegramContenders(1),
		workloads: []workload{
			{name: "download", run: bulk(session.Download), without: paced, rows: []row{
				{"Download, CPU ms per GB", bestPeer().atMost(0.7)}, {"Download, Gbit/s", itself()},
			}},
			{name: "upload", run: bulk(session.Upload), without: paced, rows: []row{
				{"Upload, CPU ms per GB", bestPeer().atMost(0.7)}, {"Upload, Gbit/s", itself()},
			}},
			{name: "round-trip", run: roundTrips, rows: []row{{"Round trip, CPU µs", bestPeer().atMost(1)}}},
			{name: "connection", run: returningUsers, rows: []row{{"Connection, CPU µs", bestPeer().atMost(1)}}},
			{name: "burst", run: burst, rounds: 3, without: []string{"mtprotoproxy"}, rows: []row{ // its backlog is 100
				{"Burst of 2,000 connections, CPU µs each", bestPeer()}, {"Burst of 2,000 connections, ms for all", bestPeer()},
			}},
			{name: "idle", run: idle(1500, 16<<10), fresh: true, rounds: 3, rows: []row{
				{"Idle connection, KB", bestPeer().atMost(0.25)}, {"Idle connection, descriptors", itself().atMost(2)},
			}},
		},
	}
}

func crowdSuite() suite {
	return suite{
		name: "crowd", title: "A connection to a DC, with 2,500 users",
		contenders: slices.DeleteFunc(telegramContenders(manyUsers), func(c contender) bool { return c.name == mtg }), // one user only
		workloads: []workload{
			{name: "new", run: newcomers(mt.TLS), rows: []row{{"FakeTLS, new address, CPU µs", bestPeer().atMost(0.25)}}},
			{name: "returning", run: returningUsers, rows: []row{{"FakeTLS, returning address, CPU µs", bestPeer().atMost(0.08)}}},
			{name: "dd", run: newcomers(mt.Secure), without: []string{zig}, rows: []row{{"dd, new address, CPU µs", bestPeer().atMost(1.0 / 250)}}},
		},
	}
}

// telegram puts clients, proxy and DCs on one host.
func telegram(users int, start telegramProxy) func(*stage) *proxy {
	return func(s *stage) *proxy {
		host := tune(lab.NewHost(s))
		return s.telegramBetween(host, host, proxyAddr, users, start)
	}
}

func (s *stage) telegramBetween(client, edge *lab.Host, addr string, users int, start telegramProxy) *proxy {
	client.Own(clientNet)
	// The peers have the DCs' addresses built in, so the fake takes those.
	edge.Own("149.154.160.0/20", "95.161.76.100")
	fake.NewDC(s, edge.Listen("0.0.0.0:443"))
	p := &proxy{stage: s, host: client, users: users}
	p.dial = func(c caller) (session, error) {
		conn, err := client.TryDial("tcp", c.from, addr)
		if err != nil {
			return nil, err
		}
		opened, err := mt.Handshake(conn, mt.Options{
			Secret: mt.Secret(c.user), Mode: c.mode, DC: c.dc, HelloSize: helloSize, Coalesce: true, LongRecords: true,
		})
		if err != nil {
			conn.Close()
		}
		return opened, err
	}
	start(p, edge)
	p.awaitIdle(100*time.Millisecond, 3*time.Minute) // storing the users is not a client's cost
	return p
}

// userLines formats the number and the secret of each user from first up to end.
func userLines(format string, first, end int) string {
	var text strings.Builder
	for user := first; user < end; user++ {
		fmt.Fprintf(&text, format, user, mt.Secret(user))
	}
	return text.String()
}

func pythonUsers(first, end int) string {
	return "USERS = {\n" + userLines("\"u%d\": %q,\n", first, end) + "}\n"
}

func mmgateAlone(p *proxy, edge *lab.Host) { p.startGateway(edge, `to = "telegram"`) }

// startGateway runs mmgate with the rest of its listener's settings, and any
// further tables. Strangers go to maskAddr.
func (p *proxy) startGateway(edge *lab.Host, destination string) {
	const usersInFile = 100_000
	g := testbed.On(p, edge, edge, "").Gateway
	var files []string
	for first := 0; first < p.users; first += usersInFile {
		path := g.Write(fmt.Sprintf("config%d.py", len(files)), pythonUsers(first, min(p.users, first+usersInFile)))
		files = append(files, fmt.Sprintf("%q", path))
	}
	g.Configure(fmt.Sprintf(`
		users.files = [%s]
		telegram = { prefer = "ipv4", middle_config = "none.conf" }
		mtproto = { modes = ["tls", "secure"], domain = %q, mask = %q }
		[[listen]]
		addr = "0.0.0.0:%d"
		%s`, strings.Join(files, ", "), mt.Domain, maskAddr, proxyPort, destination))
	fake.Serve(p, edge.Listen(maskAddr), serveMinimalMask)
	if p.binary != "" {
		g.UseEarlier()
		g.Binary = p.binary
	}
	g.Wrap = slices.Concat(p.pinnedCommand(), p.wrap)
	p.gateway, p.process = g, g.Start().Process
	p.stopWrapped(p.process)
}

func mtprotoproxyAlone(p *proxy, edge *lab.Host) {
	p.process = p.startMTProtoProxy(edge, proxyPort, pythonUsers(0, p.users))
}

func (p *proxy) startMTProtoProxy(edge *lab.Host, port int, users string) *lab.Process {
	config := lab.WriteFile(p, lab.Dir(p), "config.py", users+fmt.Sprintf(`
PORT = %d
LISTEN_ADDR_IPV4 = "127.0.0.1"
LISTEN_ADDR_IPV6 = None
TLS_DOMAIN = %q
MASK = False
GET_TIME_PERIOD = 0
`, port, mt.Domain))
	return p.serve(edge, "tcp", port, lab.Need(p, lab.Python), os.Getenv("MTPROTOPROXY"), config)
}

func mtgAlone(p *proxy, edge *lab.Host) {
	config := lab.WriteFile(p, lab.Dir(p), "mtg.toml", fmt.Sprintf(`
secret = %q
bind-to = %q
prefer-ip = "only-ipv4"
public-ipv4 = "127.0.0.1"
auto-update = false
tolerate-time-skewness = "1m"
[network]
dns = "udp://127.0.0.1"
[defense.blocklist]
enabled = false
`, mt.TLS.LinkSecret(mt.Secret(0)), proxyAddr))
	p.process = p.serve(edge, "tcp", proxyPort, os.Getenv("MTG"), "run", config)
}

func zigAlone(p *proxy, edge *lab.Host) {
	config := lab.WriteFile(p, lab.Dir(p), "config.toml", fmt.Sprintf(`
[general]
use_middle_proxy = false
force_media_middle_proxy = false
[server]
port = %d
bind_address = "127.0.0.1"
public_ip = "127.0.0.1"
max_connections = 8192
unsafe_override_limits = true
rate_limit_per_subnet = 0
log_level = "err"
[censorship]
tls_domain = %q
mask = false
desync = false
fast_mode = true
[access.users]
%s`, proxyPort, mt.Domain, userLines("u%d = %q\n", 0, p.users)))
	p.process = p.serve(edge, "tcp", proxyPort, os.Getenv("MTPROTO_ZIG"), config)
}
