package tagged

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"mmgate/test/internal/fakemiddle"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

// BenchmarkSlowReaders has 300 clients download at 2 Mbit/s each, with the default bound on memory.
// Like an app, each keeps several requests for parts of a file in flight. It fails if one is cut.
func BenchmarkSlowReaders(b *testing.B) {
	b.Run("within-5s", func(b *testing.B) { slowReaders(b, 5*time.Second) })
	b.Run("at-once", func(b *testing.B) { slowReaders(b, 0) })
}

// slowReaders spreads the starts of the downloads over the given time.
func slowReaders(b *testing.B, spread time.Duration) {
	const clients, rate, part, ordered, parts = 300, 250_000, 512 << 10, 4, 10
	internet, edge := lab.Pair(b)
	internet.Sysctl("net.ipv4.tcp_rmem", "4096 65536 131072") // as on a slow path, the kernel holds little
	edge.Sysctl("net.ipv4.tcp_wmem", "4096 16384 131072")
	w := populate(b, internet, edge, fakemiddle.Options{}).startTagged("")
	chat := w.viaMiddle(mt.Options{})
	var readers []client
	for range clients {
		readers = append(readers, w.connectOver(&pacedConn{Conn: w.Client.Dial(edge4), rate: rate}, mt.Options{}))
	}
	var cut, running, took atomic.Int64
	var done sync.WaitGroup
	running.Store(clients)
	for n, c := range readers {
		done.Go(func() {
			defer running.Add(-1)
			time.Sleep(spread * time.Duration(n) / clients)
			began := time.Now()
			var err error
			for i := 0; i < parts+ordered && err == nil; i++ {
				if i >= ordered {
					err = c.ReadDownload(part)
				}
				if i < parts && err == nil {
					err = c.AskDownload(part)
				}
			}
			took.Add(int64(time.Since(began)))
			if err != nil {
				cut.Add(1)
			}
		})
	}
	var peak float64
	var slowest, sum, echoes time.Duration
	for ; running.Load() > 0; time.Sleep(200 * time.Millisecond) {
		peak = max(peak, w.Metric("mmgate_tagged_held_bytes"))
		asked := time.Now()
		lab.Check(b, chat.Echo(64))
		slowest, sum, echoes = max(slowest, time.Since(asked)), sum+time.Since(asked), echoes+1
	}
	done.Wait()
	b.ReportMetric(parts*part*8/1e6/time.Duration(took.Load()/clients).Seconds(), "Mbit/s/client")
	b.ReportMetric(peak/(1<<20), "peak-MiB")
	b.ReportMetric((sum / echoes).Seconds(), "mean-echo-s")
	b.ReportMetric(slowest.Seconds(), "slowest-echo-s")
	if cut.Load() > 0 {
		b.Errorf("%d clients were cut, %v of them for memory", cut.Load(), w.Refused("memory"))
	}
}

// A pacedConn reads at most rate bytes a second.
type pacedConn struct {
	net.Conn
	rate int
	next time.Time
}

func (c *pacedConn) Read(b []byte) (int, error) {
	time.Sleep(time.Until(c.next))
	n, err := c.Conn.Read(b[:min(len(b), 32<<10)])
	if earliest := time.Now().Add(-100 * time.Millisecond); c.next.Before(earliest) {
		c.next = earliest
	}
	c.next = c.next.Add(time.Duration(n) * time.Second / time.Duration(c.rate))
	return n, err
}
