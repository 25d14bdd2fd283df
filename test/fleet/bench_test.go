package fleet

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

const (
	userCount = 2500
	rounds    = 3

	// settle lets the last usage be flushed, and reach the other edges.
	settle = 4 * time.Second
)

// stage is a fleet of three and a standalone gateway, each with the same users. Every user has an address of their own.
type stage struct {
	*rig
	lone  *edge
	redis *lab.Process
}

func newStage(b *testing.B) *stage {
	s := &stage{rig: newRig(b)}
	s.redis = s.hub.Redis(6379)
	s.hub.Own("10.9.0.0/16")
	s.hub.Sysctl("net.ipv4.tcp_max_tw_buckets", "0")
	s.lone = s.newEdge("lone")
	for _, e := range append(slices.Clone(s.edges), s.lone) {
		e.Binary = lab.Release(b)
		e.Edge.DefaultRoute(s.bridge.End)
		e.Edge.Sysctl("net.ipv4.tcp_max_tw_buckets", "0")
	}
	s.start(oneRedis)
	s.lone.configure("").Start()

	users := "name,secret,quota,max_conns\n"
	for i := range userCount {
		users += fmt.Sprintf("user%d,%s,100GB,64\n", i, mt.Secret(i))
	}
	for _, e := range []*edge{s.edges[0], s.lone} {
		e.Cmd("user", "import", e.Write("users.csv", users))
		s.visit(e, userCount, 0) // so that each is a returning client
	}
	time.Sleep(settle)
	return s
}

func (s *stage) dial(e *edge, user int) (*mt.Conn, error) {
	raw, err := s.hub.TryDial("tcp", fmt.Sprintf("10.9.%d.%d", user/250, 1+user%250), e.EdgeIP+":443")
	if err != nil {
		return nil, err
	}
	conn, err := mt.Handshake(raw, mt.Options{Secret: mt.Secret(user), Coalesce: true})
	if err == nil {
		err = conn.Echo(100)
	}
	if err != nil {
		raw.Close()
	}
	return conn, err
}

// visit makes n short connections: one each gap, or with no gap 32 at a time.
func (s *stage) visit(e *edge, n int, gap time.Duration) {
	const lanes = 32
	errs, start := make([]error, lanes), time.Now()
	var wg sync.WaitGroup
	for lane := range lanes {
		wg.Go(func() {
			for i := lane; i < n && errs[lane] == nil; i += lanes {
				time.Sleep(time.Until(start.Add(time.Duration(i) * gap)))
				var conn *mt.Conn
				if conn, errs[lane] = s.dial(e, i%userCount); errs[lane] == nil {
					conn.Close()
				}
			}
		})
	}
	wg.Wait()
	lab.Check(s.t, errors.Join(errs...))
}

// cpu returns the microseconds that each process used during work.
func cpu(work func(), of ...*lab.Process) []float64 {
	used := make([]float64, len(of))
	for i, p := range of {
		used[i] = -float64(p.CPU().Microseconds())
	}
	work()
	for i, p := range of {
		used[i] += float64(p.CPU().Microseconds())
	}
	return used
}

func median(all []float64) float64 {
	slices.Sort(all)
	return all[len(all)/2]
}

// info adds up numbers from Redis's INFO.
func (s *stage) info(names ...string) (sum float64) {
	for line := range strings.Lines(s.cli(hubIP, 6379, "info")) {
		if name, value, _ := strings.Cut(strings.TrimSpace(line), ":"); slices.Contains(names, name) {
			n, err := strconv.ParseFloat(value, 64)
			lab.Check(s.t, err)
			sum += n
		}
	}
	return sum
}

// BenchmarkFleet ignores b.N.
func BenchmarkFleet(b *testing.B) {
	s := newStage(b)
	for _, part := range []struct {
		name string
		run  func(*testing.B)
	}{
		{"connection/flat-out", func(b *testing.B) { s.connections(b, 20_000, 0) }},
		{"connection/500-a-second", func(b *testing.B) { s.connections(b, 2500, 2*time.Millisecond) }},
		{"load/3-edges/idle", func(b *testing.B) { s.load(b, 3, 0) }},
		{"load/3-edges/1000-busy-users", func(b *testing.B) { s.load(b, 3, 1000) }},
		{"load/12-edges/idle", func(b *testing.B) { s.load(b, 12, 0) }},
		{"load/12-edges/1000-busy-users", func(b *testing.B) { s.load(b, 12, 1000) }},
		{"revocation", s.revocation},
	} {
		b.Run(part.name, func(b *testing.B) {
			part.run(b)
			b.ReportMetric(0, "ns/op")
		})
	}
}

// connections compares the CPU for a returning client's connection, from accept to its bill.
func (s *stage) connections(b *testing.B, n int, gap time.Duration) {
	work := func(e *edge) func() { return func() { s.visit(e, n, gap); time.Sleep(settle) } }
	var lone, edge, other, redis []float64
	for range rounds {
		lone = append(lone, cpu(work(s.lone), s.lone.Process)[0])
		used := cpu(work(s.edges[0]), s.edges[0].Process, s.edges[1].Process, s.redis)
		edge, other, redis = append(edge, used[0]), append(other, used[1]), append(redis, used[2])
	}
	for name, used := range map[string][]float64{"lone": lone, "edge": edge, "other-edge": other, "redis": redis} {
		b.ReportMetric(median(used)/float64(n), name+"-µs")
	}
	b.ReportMetric(median(edge)/median(lone), "ratio")
	b.ReportMetric((median(edge)+median(redis))/median(lone), "ratio-with-redis")
}

// load measures what all edges cost Redis while one has users who each move bytes every second.
func (s *stage) load(b *testing.B, edges, users int) {
	const seconds = 15
	for len(s.edges) < edges {
		e := s.newEdge(fmt.Sprint("edge-", len(s.edges)+1))
		e.Binary, s.edges = s.lone.Binary, append(s.edges, e)
		e.configure(oneRedis).Start()
	}
	s.awaitRedis()
	conns := make([]*mt.Conn, users)
	for i := range conns {
		var err error
		conns[i], err = s.dial(s.edges[0], i)
		lab.Check(b, err)
		defer conns[i].Close()
	}
	time.Sleep(settle)
	in, out := s.info("total_net_input_bytes"), s.info("total_net_output_bytes")
	start := time.Now()
	used := cpu(func() {
		for second := range seconds {
			for _, conn := range conns {
				lab.Check(b, conn.Echo(100))
			}
			time.Sleep(time.Until(start.Add(time.Duration(second+1) * time.Second)))
		}
	}, s.redis, s.edges[1].Process)
	span := time.Since(start).Seconds()
	b.ReportMetric(used[0]/span/1e4, "redis-%core")
	b.ReportMetric(used[1]/span/1e4, "other-edge-%core")
	b.ReportMetric((s.info("total_net_input_bytes")-in)/span/1e3, "in-KB/s")
	b.ReportMetric((s.info("total_net_output_bytes")-out)/span/1e3, "out-KB/s")
	b.ReportMetric(s.info("used_memory_dataset")/userCount, "redis-B/user")
}

// revocation times a change at one edge until the reset arrives from another.
func (s *stage) revocation(b *testing.B) {
	var took []float64
	for user := range 20 {
		conn, err := s.dial(s.edges[0], user)
		lab.Check(b, err)
		time.Sleep(time.Duration(user) * 10 * time.Millisecond) // to meet every phase of the rounds
		start := time.Now()
		if status, answer := s.edges[1].API(http.MethodPost, fmt.Sprintf("/v1/users/user%d/disable", user), ""); status != http.StatusOK {
			b.Fatal(answer)
		}
		testbed.WantCut(b, conn)
		took = append(took, time.Since(start).Seconds()*1e3)
	}
	b.ReportMetric(median(took), "median-ms")
	b.ReportMetric(slices.Max(took), "worst-ms")
}
