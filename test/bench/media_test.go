package bench

import (
	"math"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"mmgate/test/internal/mt"
)

// A pattern says how clients fetch their files.
type pattern struct {
	flows     int
	partSizes []int // the flows take these in turn
	inFlight  int   // requests, of one part each; with 0, one request brings parts without end
	paced     bool
}

var (
	media = pattern{flows: 20, partSizes: []int{128 << 10}, paced: true}
	parts = pattern{flows: 20, partSizes: []int{128 << 10, 256 << 10, 512 << 10, 1 << 20}, inFlight: 4, paced: true}
	// A middle proxy's link has no flow control, so even a flat-out client asks for a little at a time.
	partsFlatOut = pattern{flows: 8, partSizes: []int{512 << 10}, inFlight: 4}
)

// A download is one client's file. The client and the backend share it, since they are one process,
// and a request carries only its id.
type download struct {
	pattern
	id       uint32
	partSize int
	asked    chan struct{}
	ended    chan struct{}
	serving  sync.Once

	mu             sync.Mutex
	sent, received []time.Time // of each part's last byte
}

var (
	downloads    sync.Map // by id
	lastDownload atomic.Uint32
)

func (pt pattern) newDownload(flow int) *download {
	d := &download{
		pattern: pt, id: lastDownload.Add(1), partSize: pt.partSizes[flow%len(pt.partSizes)],
		asked: make(chan struct{}, max(1, pt.inFlight)), ended: make(chan struct{}),
	}
	downloads.Store(d.id, d)
	return d
}

func (d *download) end() {
	downloads.Delete(d.id)
	close(d.ended)
}

func (d *download) stamp(times *[]time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	*times = append(*times, time.Now())
}

// answerPart takes a request at the backend. It does not block, since other clients may share conn.
func answerPart(conn net.Conn, id uint32, send func([]byte) error) {
	if found, ok := downloads.Load(id); ok {
		d := found.(*download)
		d.serving.Do(func() { go d.serve(conn.(*pacedConn), send) })
		d.asked <- struct{}{}
	}
}

func (d *download) serve(conn *pacedConn, send func([]byte) error) {
	if d.paced {
		conn.downloads.Add(1)
		defer conn.downloads.Add(-1)
	}
	for !d.hasEnded() {
		select {
		case <-d.ended:
			return
		case <-d.asked:
		}
		if send(mt.Pattern(d.partSize)) != nil {
			return // the client reports it
		}
		d.stamp(&d.sent)
		if d.inFlight == 0 {
			d.asked <- struct{}{}
		}
	}
}

func (d *download) hasEnded() bool {
	select {
	case <-d.ended:
		return true
	default:
		return false
	}
}

// warmBytes of each download are left out of the figures.
const warmBytes = 512 << 10

// fetch reads and checks parts until it fails, as it does when the client is closed.
func (d *download) fetch(client downloader, warm func()) error {
	for range max(1, d.inFlight) {
		if err := client.askPart(d.id); err != nil {
			return err
		}
	}
	for got := d.partSize; ; got += d.partSize {
		if err := client.readPart(d.partSize); err != nil {
			return err
		}
		d.stamp(&d.received)
		if got >= warmBytes {
			warm()
		}
		if d.inFlight > 0 {
			if err := client.askPart(d.id); err != nil {
				return err
			}
		}
	}
}

// delays returns the ms from the backend's write of a part's last byte until the client had the part.
func (d *download) delays() (all []float64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for i := (warmBytes - 1) / d.partSize; i < min(len(d.sent), len(d.received)); i++ {
		all = append(all, 1e3*max(0, d.received[i].Sub(d.sent[i]).Seconds()))
	}
	return all
}

// run gives ms per GB of the proxy and of the machine, and the median and 99th percentile of the delay.
func (pt pattern) run(p *proxy) ([]float64, error) {
	files := make([]*download, p.scaled(pt.flows))
	for i := range files {
		files[i] = pt.newDownload(i)
	}
	c, err := p.streaming(len(files), 3*p.window/2, func(flow int, s session, warm func()) error {
		defer files[flow].end()
		return files[flow].fetch(s.(downloader), warm)
	})
	var delays []float64
	for _, d := range files {
		delays = append(delays, d.delays()...)
	}
	return append(c.perGigabyte(), percentile(delays, 50), percentile(delays, 99)), err
}

func (pt pattern) workload(name, label string, g goal, without ...string) workload {
	rows := cpuRows(label, "ms per GB", g)
	if pt.paced {
		rows = append(rows, row{medianDelay, itself()}, row{p99Delay, itself()})
	}
	return workload{name: name, run: pt.run, rows: rows, without: without}
}

// pacedWorkloads are the two that every way to Telegram is judged on.
func pacedWorkloads(without ...string) []workload {
	return []workload{
		media.workload("media", "Media", bestPeer().atMost(0.5), without...),
		parts.workload("parts", "Parts", bestPeer().atMost(0.5), without...),
	}
}

func percentile(samples []float64, percent float64) float64 {
	if len(samples) == 0 {
		return math.NaN()
	}
	slices.Sort(samples)
	return samples[int(math.Ceil(percent/100*float64(len(samples))))-1]
}

// chat gives µs for a message and its echo, of the proxy and of the machine, and the median and
// 99th percentile of the round trip in ms.
func chat(p *proxy) ([]float64, error) {
	const perSecond = 5000
	all, err := p.open(p.scaled(1000), messageSize)
	defer all.close()
	if err != nil {
		return nil, err
	}
	trips := make([][]float64, len(all))
	c, err := p.measure(func() (float64, error) {
		turns := make([]chan struct{}, len(all))
		for i := range turns {
			turns[i] = make(chan struct{}, 64)
		}
		err := together(1+len(all), func(i int) (err error) {
			if i == len(all) {
				return dealTurns(turns, perSecond, 3*p.window/2)
			}
			for range turns[i] {
				if began := time.Now(); err == nil {
					err = all[i].Echo(messageSize)
					trips[i] = append(trips[i], 1e3*time.Since(began).Seconds())
				}
			}
			return err
		})
		return float64(len(slices.Concat(trips...))), err
	})
	times := slices.Concat(trips...)
	return append(c.perStep(), percentile(times, 50), percentile(times, 99)), err
}

// dealTurns lets random clients speak at random moments, whether or not the others have an answer.
func dealTurns(turns []chan struct{}, perSecond float64, span time.Duration) error {
	defer func() {
		for _, turn := range turns {
			close(turn)
		}
	}()
	clock, err := newClock()
	if err != nil {
		return err
	}
	defer clock.close()
	var moments schedule
	end := time.Now().Add(span)
	for first := true; first || time.Now().Before(end); first = false {
		if err := clock.sleepUntil(moments.next(1 / perSecond)); err != nil {
			return err
		}
		turns[rand.IntN(len(turns))] <- struct{}{}
	}
	return nil
}

func chatWorkload() workload {
	return workload{name: "chat", run: chat, rows: append(cpuRows("Chat", "µs a message", bestPeer().atMost(0.9)),
		row{subRow + "round trip, median, ms", itself()}, row{subRow + "round trip, p99, ms", itself()})}
}

// exchangeWorkload is judged on time, not on CPU.
func exchangeWorkload(g goal) workload {
	return workload{name: "exchange", rows: []row{{"Exchange, time, µs", g}}, run: func(p *proxy) ([]float64, error) {
		c, err := p.held(1, func(s session) error { return s.Echo(24 << 10) })
		return []float64{1e6 * c.wall}, err
	}}
}
