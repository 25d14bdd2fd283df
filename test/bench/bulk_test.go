package bench

import (
	"fmt"
	"io"
	"net"
	"strings"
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
		if flows > 8 {
			defer p.limitBuffers()()
		}
		c, err := p.countBytes(p.scaled(flows), p.window)
		return append(c.perGigabyte(), 8/c.wall/1e9), err
	}
}

// countBytes gives the cost of one byte of so many downloads.
func (p *proxy) countBytes(flows int, span time.Duration) (cost, error) {
	return p.streaming(flows, span, func(_ int, s session, warm func()) error {
		conn, err := s.(downloader).askEndless()
		buffer := make([]byte, readSize)
		for got, n := 0, 0; err == nil; got += n {
			if got >= warmBytes {
				warm()
			}
			n, err = conn.Read(buffer)
		}
		return err
	})
}

// slowBulk is bulk to readers that are slower than the backend, so the proxy waits for room to write.
func slowBulk(flows int) func(*proxy) ([]float64, error) {
	return func(p *proxy) ([]float64, error) {
		defer p.limitBuffers()()
		flows := p.scaled(flows)
		c, err := p.streaming(flows, 3*p.window/2, func(_ int, s session, warm func()) error {
			conn, err := s.(downloader).askEndless()
			if err != nil {
				return err
			}
			return readSlowly(conn, slowRate/float64(flows), warm)
		})
		return c.perGigabyte(), err
	}
}

// limitBuffers gives the host's new sockets buffers of 512 KiB at most, and Ethernet's segments. Without
// that they take in megabytes each, so a round would measure their filling, and with many flows the
// kernel's shortage of memory for TCP.
func (p *proxy) limitBuffers() (undo func()) {
	const files = "/proc/sys/net/ipv4/tcp_rmem /proc/sys/net/ipv4/tcp_wmem"
	before := strings.Split(p.host.Sh("cat "+files), "\n")
	set := func(rmem, wmem, mtu string) {
		p.host.Sysctl("net.ipv4.tcp_rmem", rmem)
		p.host.Sysctl("net.ipv4.tcp_wmem", wmem)
		p.host.Sh("ip link set lo mtu " + mtu)
	}
	set("4096 131072 524288", "4096 16384 524288", "1500")
	return func() { set(before[0], before[1], "65536") }
}

func readSlowly(conn net.Conn, rate float64, warm func()) error {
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
		if err := clock.sleepUntil(moments.next(float64(len(buffer)) / rate)); err != nil {
			return err
		}
	}
}

func bulkRows(label string, g goal) []row {
	return append(cpuRows(label, "ms per GB", g), row{subRow + "Gbit/s", itself()})
}

// tcpBulkWorkloads has fast and slow readers, with few flows and many.
func tcpBulkWorkloads() (all []workload) {
	level := bestPeer().atMost(1)
	for _, flows := range []int{1, 8, 200} {
		all = append(all,
			workload{name: fmt.Sprint("bulk-", flows), run: bulk(flows), rows: bulkRows("Bulk, "+count(flows, "fast reader"), level)},
			workload{name: fmt.Sprint("slow-", flows), run: slowBulk(flows), without: []string{noProxy},
				rows: cpuRows("Bulk, "+count(flows, "slow reader"), "ms per GB", level)})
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
// When all have called warm, it measures the cost of one byte received, over the span.
func (p *proxy) streaming(flows int, span time.Duration, read func(flow int, s session, warm func()) error) (cost, error) {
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
			<-ended //nolint:errcheck // its session was closed under it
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
	time.Sleep(span / 5) // buffers grow to their size
	before, first := p.read(), p.received.Load()
	for patience := time.Now().Add(lab.Patience); ; {
		select {
		case <-time.After(span):
		case err := <-ended:
			running--
			return cost{}, err
		}
		if done := p.received.Load() - first; done > 0 {
			return p.read().minus(before).divide(float64(done)), nil
		}
		if time.Now().After(patience) {
			return cost{}, io.ErrNoProgress
		}
	}
}
