package upgrade

import (
	"regexp"
	"sync"
	"testing"
	"time"

	"mmgate/test/internal/lab"
)

// BenchmarkMove upgrades a gateway with 9,000 connections, of which one in a hundred echoes every
// 10 ms. It reports the time until the old process is gone, and the slowest echo in that time and
// in as long a time afterwards, which shows how much of it the machine itself causes. It logs the
// gateway's own figures for the pause too.
func BenchmarkMove(b *testing.B) {
	const connections = 9000
	r := newRig(b, "")
	r.Start()
	traffic := r.newLoad()
	var mu sync.Mutex
	var slowest time.Duration
	takeSlowest := func() (took time.Duration) {
		mu.Lock()
		defer mu.Unlock()
		took, slowest = slowest, 0
		return took
	}
	var probes []*stream
	for i := range connections {
		s := r.connect([]path{plain, direct, rekeyed.dd()}[i%3])
		if i%100 == 0 {
			probes = append(probes, s)
		}
	}
	for _, s := range probes {
		traffic.repeat(10*time.Millisecond, func(int) error {
			began := time.Now()
			err := s.echo(4 * unit)
			mu.Lock()
			defer mu.Unlock()
			slowest = max(slowest, time.Since(began))
			return err
		})
	}
	var during time.Duration
	for b.Loop() {
		takeSlowest()
		r.upgrade(connections)
		traffic.settle()
		during = max(during, takeSlowest())
	}
	time.Sleep(b.Elapsed())
	b.ReportMetric(during.Seconds()*1000, "slowest-ms")
	b.ReportMetric(takeSlowest().Seconds()*1000, "slowest-at-rest-ms")
	traffic.stop()
	b.Log(regexp.MustCompile(`"longest_pause":[^,}]+`).FindAllString(r.Log(), -1))
	for _, s := range r.clients() {
		lab.Check(b, s.echo(unit))
	}
}
