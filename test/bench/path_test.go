package bench

import (
	"fmt"
	"os"
	"strings"
	"time"

	"mmgate/test/internal/lab"
)

const pathMbits = 30

// pathSuite is one download over a bad mobile path, from a host whose default is not BBR.
func pathSuite() suite {
	// A namespace's default must be one that the machine allows, and the benchmark leaves the machine
	// alone. At this loss CUBIC grows its window as Reno does (RFC 9438, section 4.3).
	algorithm := "Reno"
	if allowed, _ := os.ReadFile("/proc/sys/net/ipv4/tcp_allowed_congestion_control"); strings.Contains(string(allowed), "cubic") {
		algorithm = "CUBIC"
	}
	return suite{
		name: "path", title: "FakeTLS over 30 Mbit/s with 80 ms and 1% loss, from a host set to " + algorithm,
		contenders: []contender{
			{name: zig, role: peer, path: "MTPROTO_ZIG", start: overMobilePath(algorithm, zigAlone)},
			{name: "mmgate", start: overMobilePath(algorithm, mmgateAlone)},
		},
		workloads: []workload{{name: "download", rounds: 1, rows: []row{{"Download, Mbit/s", itself().atLeast(0.85 * pathMbits)}},
			run: func(p *proxy) ([]float64, error) {
				c, err := p.countBytes(1, 16*p.window)
				return []float64{8 / c.wall / 1e6}, err
			},
		}},
	}
}

// overMobilePath has the bottleneck in a router, so that the edge feels no back pressure from its own queue.
func overMobilePath(algorithm string, start telegramProxy) func(*stage) *proxy {
	return func(s *stage) *proxy {
		client, router, edge := lab.NewHost(s), lab.NewInternet(s).Host, lab.NewHost(s)
		for _, h := range []*lab.Host{client, edge} {
			h.Sysctl("net.ipv4.tcp_congestion_control", strings.ToLower(algorithm))
		}
		near, far := lab.Link(edge, router, "198.51.100.0/24")
		tower, phone := lab.LinkOver(lab.Path{RoundTrip: 80 * time.Millisecond, LossPercent: 1, MTU: 1500}, router, client, "203.0.113.0/30")
		client.DefaultRoute(tower)
		router.Sh(fmt.Sprintf("ip route add %s via %s; tc qdisc add dev %s root tbf rate %dmbit burst 16k latency 100ms",
			clientNet, phone.IP4, tower.Dev, pathMbits))
		return s.telegramBetween(client, edge, lab.Addr(near.IP4, proxyPort), 1, func(p *proxy, edge *lab.Host) {
			start(p, edge)
			edge.Sh("ip route add " + clientNet + " via " + far.IP4)
		})
	}
}
