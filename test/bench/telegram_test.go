package bench

import (
	"cmp"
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
	manyUsers   = 2500
	helloSize   = 1800
	usersInFile = 100_000
	mtg         = "mtg"
	zig         = "mtproto.zig"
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
	// mtg delays its records on purpose, so it stays out of all transfers.
	return suite{
		name: "telegram", title: "FakeTLS to a DC",
		contenders: telegramContenders(1),
		workloads: append(pacedWorkloads(mtg),
			chatWorkload(),
			exchangeWorkload(bestPeer()),
			workload{name: "connection", run: returningUsers, rows: cpuRows("Connection", "µs", bestPeer().atMost(0.8))},
			workload{name: "bulk", run: bulk(8), without: []string{mtg}, rows: bulkRows("Bulk", bestPeer().atMost(0.5))},
			uploadWorkload(bestPeer().atMost(0.7), mtg),
			workload{name: "idle", run: idle(1500, 16<<10), fresh: true, rounds: 1, rows: []row{
				{"Idle connection, KB", bestPeer().atMost(0.25)}, {"Idle connection, descriptors", itself().atMost(2)},
			}},
		),
	}
}

// rekeySuite counts the gateway alone, in front of a fake worker. No peer does that job, so the
// comparison is with the fastest one's path to a DC.
func rekeySuite() suite {
	return suite{
		name: "rekey", title: "FakeTLS, rekeyed for a worker",
		contenders: []contender{
			{name: zig, role: peer, path: "MTPROTO_ZIG", start: telegram(1, zigAlone)},
			{name: "mmgate", start: telegram(1, mmgateRekeying)},
		},
		workloads: pacedWorkloads(),
	}
}

func mmgateRekeying(p *proxy, edge *lab.Host) {
	secret := mt.Secret("rekey")
	fake.Serve(p, pacedListener{edge.Listen(backendAddr)}, serveTelegram(secret))
	p.startGateway(edge, "", "to = \"workers\"\n"+
		testbed.Pool("workers", fmt.Sprintf("rekey = %q\nhealth = \"off\"\nsource = \"gateway\"", secret), backendAddr))
}

func crowdSuite() suite {
	return suite{
		name: "crowd", title: "A connection to a DC, with 2,500 users",
		contenders: slices.DeleteFunc(telegramContenders(manyUsers), func(c contender) bool { return c.name == mtg }), // one user only
		workloads: []workload{
			{name: "new", run: newcomers(mt.TLS), rows: cpuRows("FakeTLS, new address", "µs", bestPeer().atMost(0.2))},
			{name: "returning", run: returningUsers, rows: cpuRows("FakeTLS, returning address", "µs", bestPeer().atMost(0.08))},
			{name: "dd", run: newcomers(mt.Secure), without: []string{zig}, rows: cpuRows("dd, new address", "µs", bestPeer().atMost(1.0/250))},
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
	p := &proxy{stage: s, host: client, users: users}
	fake.Serve(s, pacedListener{edge.Listen("0.0.0.0:443")}, serveTelegram())
	p.dial = func(c caller) (session, error) {
		conn, err := p.dialTCP(c.from, addr)
		if err != nil {
			return nil, err
		}
		size := helloSize
		if p.shortHello {
			size = 517
		}
		opened, err := mt.Handshake(conn, mt.Options{
			Secret: mt.Secret(c.user), Mode: c.mode, DC: c.dc, Domain: p.domainOf(c.user),
			HelloSize: size, Coalesce: true, LongRecords: true,
		})
		if err != nil {
			conn.Close()
		}
		opened.LongPadding = true
		return telegramClient{opened}, err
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

func mmgateAlone(p *proxy, edge *lab.Host) { p.startGateway(edge, "", `to = "telegram"`) }

// startGateway runs mmgate with more lines for [telegram], and with the rest of its listener's settings
// and any further tables. Strangers go to maskAddr.
func (p *proxy) startGateway(edge *lab.Host, telegram, destination string) {
	g := testbed.On(p, edge, edge, "").Gateway
	var files []string
	domain := mt.Domain
	if p.ownDomains {
		domain = "*." + domain
	}
	for first := 0; first < p.users && !p.ownDomains; first += usersInFile {
		path := g.Write(fmt.Sprintf("config%d.py", len(files)), pythonUsers(first, min(p.users, first+usersInFile)))
		files = append(files, fmt.Sprintf("%q", path))
	}
	g.Configure(fmt.Sprintf(`
		users.files = [%s]
		mtproto = { modes = ["tls", "secure"], domain = %q, mask = %q }
		[telegram]
		prefer = "ipv4"
		%s
		[[listen]]
		addr = "0.0.0.0:%d"
		%s`, strings.Join(files, ", "), domain, maskAddr, cmp.Or(telegram, `middle_config = "none.conf"`), proxyPort, destination))
	fake.Serve(p, edge.Listen(maskAddr), serveMinimalMask)
	p.gateway, p.process = g, p.startPinned(g)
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

func zigAlone(p *proxy, edge *lab.Host) { p.startZig(edge, false, "") }

// startZig takes more lines for [server].
func (p *proxy) startZig(edge *lab.Host, viaMiddle bool, server string) {
	config := lab.WriteFile(p, lab.Dir(p), "config.toml", fmt.Sprintf(`
[general]
use_middle_proxy = %t
force_media_middle_proxy = false
[server]
%s
port = %d
bind_address = "0.0.0.0"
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
%s`, viaMiddle, server, proxyPort, mt.Domain, userLines("u%d = %q\n", 0, p.users)))
	p.process = p.serve(edge, "tcp", proxyPort, os.Getenv("MTPROTO_ZIG"), config)
}
