package bench

import (
	"fmt"
	"strings"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

var workerPorts = []int{8080, 8081, 8082, 8083}

// jobSuite is what mmgate was made for. The front and the workers share one core.
func jobSuite() suite {
	const before = "nginx"
	rekey := mt.Secret("rekey")
	allUsers := pythonUsers(0, manyUsers)
	return suite{
		name: "job", title: "The whole job: a front and four mtprotoproxy workers, with 2,500 users",
		contenders: []contender{
			{name: before, role: peer, path: "MTPROTOPROXY", start: job(allUsers, nginxFront)},
			{name: "mmgate", path: "MTPROTOPROXY", start: job(allUsers, mmgateFront(""))},
			{name: "mmgate with rekey", path: "MTPROTOPROXY", start: job(
				fmt.Sprintf("USERS = {'gate': %q}\n", rekey), mmgateFront(fmt.Sprintf("rekey = %q", rekey)))},
		},
		workloads: []workload{
			{name: "connection", run: jobConnections, rounds: 1, rows: []row{
				{"FakeTLS connection, front's CPU µs", against(before)},
				{"FakeTLS connection, workers' CPU µs", against(before)},
				{"FakeTLS connection, all CPU µs", against(before)},
				{"FakeTLS connections a second", against(before)},
			}},
		},
	}
}

// job has the clients on a host of their own, as a transparent dial needs.
func job(workersUsers string, start telegramProxy) func(*stage) *proxy {
	return func(s *stage) *proxy {
		client, edge := tune(lab.NewHost(s)), tune(lab.NewHost(s))
		near, far := lab.Link(edge, client, "198.51.100.0/24")
		return s.telegramBetween(client, edge, lab.Addr(near.IP4, proxyPort), manyUsers, func(p *proxy, edge *lab.Host) {
			for _, port := range workerPorts {
				p.workers = append(p.workers, p.startMTProtoProxy(edge, port, workersUsers))
			}
			start(p, edge)
			// Any earlier, and the workers' name lookups at start might wait on this route.
			edge.Sh("ip route add " + clientNet + " via " + far.IP4)
		})
	}
}

func eachWorker(format string) string {
	var text strings.Builder
	for _, port := range workerPorts {
		fmt.Fprintf(&text, format, lab.Addr("127.0.0.1", port))
	}
	return text.String()
}

func nginxFront(p *proxy, edge *lab.Host) {
	p.process = p.serve(edge, "tcp", proxyPort, edge.NginxCommand(fmt.Sprintf(`stream {
		upstream workers { least_conn; %s }
		server { listen %d backlog=4096; proxy_buffer_size 64k; proxy_pass workers; }
	}`, eachWorker("server %s; "), proxyPort))...)
}

func mmgateFront(pool string) telegramProxy {
	return func(p *proxy, edge *lab.Host) {
		p.startGateway(edge, "", fmt.Sprintf("to = \"workers\"\n[pool.workers]\nbackends = [%s]\n%s", eachWorker("%q, "), pool))
	}
}

func jobConnections(p *proxy) ([]float64, error) {
	c, err := p.measure(func() (float64, error) {
		return repeat(8, 4*p.window, func(int) error { return p.visit(p.newcomer(mt.TLS)) })
	})
	return []float64{1e6 * c.cpu, 1e6 * c.workersCPU, 1e6 * (c.cpu + c.workersCPU), 1 / c.wall}, err
}
