package bench

import (
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

const (
	readSize = 256 << 10
	slowRate = 2e9 / 8 // bytes a second, of all slow readers together
)

// writeEndless is the backend of a bulk download. It ends when the client does.
func writeEndless(w io.Writer) error {
	for {
		if _, err := w.Write(mt.Pattern(1 << 20)); err != nil {
			return err
		}
	}
}

// bulk downloads flat out, to readers that only count bytes. It gives ms per GB of the proxy and of
// the machine, and Gbit/s.
func bulk(flows int) func(*proxy) ([]float64, error) {
	return func(p *proxy) ([]float64, error) {
		var received atomic.Int64
		c, err := p.streaming(p.scaled(flows), &received, func(_ int, s session, warm func()) error {
			conn, err := s.(downloader).askEndless()
			buffer := make([]byte, readSize)
			for got, n := 0, 0; err == nil; got += n {
				if got >= warmBytes {
					warm()
				}
				n, err = conn.Read(buffer)
				received.Add(int64(n))
			}
			return err
		})
		return append(c.perGigabyte(), 8/c.wall/1e9), err
	}
}

// slowBulk is bulk to readers that are slower than the backend, so the proxy waits for room to write.
func slowBulk(flows int) func(*proxy) ([]float64, error) {
	return func(p *proxy) ([]float64, error) {
		// With the loopback's 64 KB segments, socket buffers would take in megabytes for each reader.
		p.host.Sh("ip link set lo mtu 1500")
		defer p.host.Sh("ip link set lo mtu 65536")
		var received atomic.Int64
		flows := p.scaled(flows)
		c, err := p.streaming(flows, &received, func(_ int, s session, warm func()) error {
			conn, err := s.(downloader).askEndless()
			if err != nil {
				return err
			}
			return readSlowly(conn.(*net.TCPConn), slowRate/float64(flows), &received, warm)
		})
		return c.perGigabyte(), err
	}
}

func readSlowly(conn *net.TCPConn, rate float64, received *atomic.Int64, warm func()) error {
	if err := conn.SetReadBuffer(128 << 10); err != nil {
		return err
	}
	clock, err := newClock()
	if err != nil {
		return err
	}
	defer clock.close()
	var moments schedule
	buffer := make([]byte, 64<<10)
	for got := 0; ; got += len(buffer) {
		if got >= warmBytes/2 {
			warm()
		}
		if _, err := io.ReadFull(conn, buffer); err != nil {
			return err
		}
		received.Add(int64(len(buffer)))
		if err := clock.sleepUntil(moments.next(float64(len(buffer)) / rate)); err != nil {
			return err
		}
	}
}

func bulkWorkload(name, label string, flows int, g goal, without ...string) workload {
	return workload{name: name, run: bulk(flows), without: without, rows: append(cpuRows(label, "ms per GB", g), row{subRow + "Gbit/s", itself()})}
}

// tcpBulkWorkloads has fast and slow readers, with few flows and many.
func tcpBulkWorkloads() (all []workload) {
	level := bestPeer().atMost(1)
	for _, flows := range []int{1, 8, 200} {
		all = append(all,
			bulkWorkload(fmt.Sprint("bulk-", flows), "Bulk, "+count(flows, "fast reader"), flows, level),
			workload{name: fmt.Sprint("slow-", flows), run: slowBulk(flows), rows: cpuRows("Bulk, "+count(flows, "slow reader"), "ms per GB", level)})
	}
	return all
}

func uploadWorkload(g goal, without ...string) workload {
	const size = 2 << 20
	return workload{name: "upload", rows: cpuRows("Upload", "ms per GB", g), without: without, run: func(p *proxy) ([]float64, error) {
		c, err := p.held(8, func(s session) error { return s.(downloader).Upload(size) })
		return c.divide(size).perGigabyte(), err
	}}
}

// streaming opens flows sessions and runs read on each, which goes on until its session is closed.
// When all have called warm, it measures the cost of one unit of progress.
func (p *proxy) streaming(flows int, progress *atomic.Int64, read func(flow int, s session, warm func()) error) (cost, error) {
	all, err := p.open(flows, messageSize)
	if err != nil {
		all.close()
		return cost{}, err
	}
	warmed, ended := make(chan struct{}, flows), make(chan error, flows)
	for i, s := range all {
		go func() {
			cold := true
			ended <- read(i, s, func() {
				if cold {
					cold = false
					warmed <- struct{}{}
				}
			})
		}()
	}
	running := flows
	defer func() {
		all.close()
		for range running {
			<-ended
		}
		p.settle()
	}()
	for range flows {
		select {
		case <-warmed:
		case err := <-ended:
			running--
			return cost{}, err
		}
	}
	time.Sleep(p.window / 5) // buffers grow to their size
	before, first := p.read(), progress.Load()
	for patience := time.Now().Add(lab.Patience); ; {
		select {
		case <-time.After(2 * p.window):
		case err := <-ended:
			running--
			return cost{}, err
		}
		if done := progress.Load() - first; done > 0 {
			return p.read().minus(before).divide(float64(done)), nil
		}
		if time.Now().After(patience) {
			return cost{}, io.ErrNoProgress
		}
	}
}
