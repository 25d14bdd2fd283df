package bench

import (
	"errors"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"mmgate/test/internal/mt"
)

const maskAddr = "127.0.0.1:4443"

var tableSizes = []int{1, manyUsers, 25_000, 1_000_000}

// usersSuite runs mmgate alone, with ever more users.
func usersSuite() suite {
	s := suite{
		name: "users", title: "mmgate as the users grow",
		workloads: []workload{
			{name: "memory", run: resident, rounds: 1, rows: []row{{"Resident memory, MB", growth().atMost(1)}}},
			{name: "returning", run: returningUsers, rows: cpuRows("FakeTLS, returning address", "µs", worstOverFirst().atMost(1.5))},
			{name: "scan", run: fullScans, rounds: 3, rows: []row{{"A stranger's hello, tried against all, CPU µs", growth().atMost(1)}}},
		},
	}
	for _, users := range tableSizes {
		s.contenders = append(s.contenders, contender{name: count(users, "user"), start: telegram(users, mmgateAlone)})
	}
	return s
}

// worstOverFirst compares the costliest table with that of one user.
func worstOverFirst() goal {
	return goal{of: "1 user", reach: func(_ []contender, medians []float64) float64 {
		return slices.Max(medians[1:]) / medians[0]
	}}
}

// growth divides the rise of a figure from 2,500 users by the rise in users.
func growth() goal {
	return goal{of: "linear growth", reach: func(_ []contender, medians []float64) (worst float64) {
		for i := 2; i < len(medians); i++ {
			worst = max(worst, medians[i]/medians[1]/(float64(tableSizes[i])/manyUsers))
		}
		return worst
	}}
}

func resident(p *proxy) ([]float64, error) {
	p.settle()
	return []float64{float64(p.process.RSS()) / 1e6}, nil
}

// serveMinimalMask is a mask site that costs next to nothing.
func serveMinimalMask(conn net.Conn) {
	if _, err := io.ReadFull(conn, make([]byte, helloSize)); err == nil {
		_, _ = io.WriteString(conn, "HTTP/1.0 400 Bad Request\r\n\r\n") // the stranger reports a loss
	}
}

// sendStranger sends a hello that fits no user, and waits for the mask site's answer.
func (p *proxy) sendStranger(from string) error {
	s, err := p.dial(caller{from: from, user: -1})
	switch {
	case errors.Is(err, mt.ErrNotProxy):
		return nil
	case err == nil:
		s.Close()
		return errors.New("a stranger got in")
	}
	return err
}

func (p *proxy) scanCost() (cost, error) {
	return p.measure(func() (float64, error) {
		return repeat(2, p.window, func(int) error { return p.sendStranger(p.newcomer(mt.TLS).from) })
	})
}

func fullScans(p *proxy) ([]float64, error) { return perStep(p.scanCost()) }

// stressSuite has the cases in which there is nothing to compare with.
func stressSuite() suite {
	return suite{
		name: "stress", title: "mmgate under stress, with 2,500 users",
		contenders: []contender{{name: "mmgate", start: telegram(manyUsers, mmgateAlone)}},
		workloads: []workload{
			{name: "idle", run: manyIdle, fresh: true, rounds: 1, rows: []row{
				{"Idle FakeTLS connections: 100,000, or what the descriptor limit allows", itself()},
				{"Each idle connection, KB", itself().atMost(1.5)},
				{"Resident memory with them, MB", itself()},
				{"All idle connections, % of a core", itself().atMost(1)},
			}},
			{name: "strangers", run: strangers, fresh: true, rounds: 1, rows: []row{
				{"Strangers a second, twice what can be scanned", itself()},
				{"p99 of an open connection's round trip without them, µs", itself()},
				{"The same with them, µs", itself()},
				{"p99 round trip with strangers over without", itself().atMost(2)},
				{"Returning users shut out, %", itself().atMost(0)},
				{"New users shut out, %", itself().atMost(0)},
			}},
			{name: "restart", run: restart, fresh: true, rounds: 1, rows: []row{
				{"All users connect at once with no hints, s", itself()},
				{"All reconnect after a restart, s", itself().atMost(2)},
				{"Secrets tried for each of them", itself().atMost(16)},
			}},
		},
	}
}

func manyIdle(p *proxy) ([]float64, error) {
	const spare = 2200 // descriptors that the gateway keeps for its API and other things; see docs/limits.md
	count := min(100_000, (descriptorLimit(p)-spare)/2)
	all, figures, err := p.growth(count, messageSize)
	defer all.close()
	if err != nil {
		return nil, err
	}
	megabytes := float64(p.process.RSS()) / 1e6
	// The span takes in the periodic work, such as a flush of usage, and part of the one look that
	// the gateway takes at each connection after its last bytes.
	c, err := p.measure(func() (float64, error) {
		time.Sleep(20 * p.window)
		return 1, nil
	})
	return []float64{float64(count), figures[0], megabytes, 100 * c.cpu / c.wall}, err
}

func restart(p *proxy) ([]float64, error) {
	callers := make([]caller, p.users)
	for user := range callers {
		callers[user] = p.newcomer(mt.TLS)
		callers[user].user = user
	}
	rush := func() (float64, error) {
		all, began := make(sessions, len(callers)), time.Now()
		defer all.close()
		err := together(len(callers), func(i int) (err error) {
			all[i], err = p.connect(callers[i], messageSize)
			return err
		})
		return time.Since(began).Seconds(), err
	}
	cold, err := rush()
	if err != nil {
		return nil, err
	}
	p.gateway.Stop()
	p.process = p.gateway.Start().Process
	warm, err := rush()
	tried := p.gateway.Metric("mmgate_secrets_tried_sum") / p.gateway.Metric("mmgate_secrets_tried_count")
	return []float64{cold, warm, tried}, err
}

func strangers(p *proxy) ([]float64, error) {
	open, err := p.open(8, messageSize)
	defer open.close()
	if err != nil {
		return nil, err
	}
	if _, err := returningUsers(p); err != nil {
		return nil, err
	}
	scan, err := p.scanCost()
	if err != nil {
		return nil, err
	}
	span := 6 * p.window
	calm, err := p.watch(open, span)
	if err != nil {
		return nil, err
	}
	stop := p.floodStrangers(time.Duration(scan.cpu / 2 * float64(time.Second)))
	time.Sleep(span) // the queue fills
	busy, err := p.watch(open, span)
	return []float64{stop(), calm.p99, busy.p99, busy.p99 / calm.p99, busy.lostReturning, busy.lostNew}, err
}

// floodStrangers sends strangers from one /24 at this interval, whether or not earlier
// ones have an answer. stop returns how many were sent a second.
func (p *proxy) floodStrangers(interval time.Duration) (stop func() float64) {
	const network = "10.0.0."
	var stopped atomic.Bool
	rate := make(chan float64)
	go func() {
		// A stranger gives up when this many more have come, which bounds the load's descriptors.
		waiting := make([]net.Conn, min(6000, descriptorLimit(p)/3))
		began, sent := time.Now(), 0
		for ; !stopped.Load(); sent++ {
			time.Sleep(time.Until(began.Add(time.Duration(sent) * interval)))
			slot := &waiting[sent%len(waiting)]
			if *slot != nil {
				(*slot).Close()
			}
			var err error
			if *slot, err = p.host.TryDial("tcp", network+number(float64(1+sent%250)), proxyAddr); err == nil {
				// Every other stranger knows a user's domain.
				domain := []string{mt.Domain, p.domainOf(sent % p.users)}[sent%2]
				hello := mt.NewOpening(mt.Options{Secret: mt.Secret("stranger"), Domain: domain, HelloSize: helloSize}).Flight
				_, _ = (*slot).Write(hello) // the gateway may already have turned it away
			}
		}
		elapsed := time.Since(began).Seconds()
		for _, conn := range waiting {
			if conn != nil {
				conn.Close()
			}
		}
		rate <- float64(sent) / elapsed
	}()
	return func() float64 {
		stopped.Store(true)
		return <-rate
	}
}

// A service is what users got during a span: µs, and percentages.
type service struct{ p99, lostReturning, lostNew float64 }

// watch times round trips on open connections, while some users come and go.
func (p *proxy) watch(open sessions, span time.Duration) (s service, err error) {
	var trips []float64
	lost := func(next func(i int) caller) float64 {
		turn, failed := 0, 0.0
		tries, _ := repeat(1, span, func(int) error {
			time.Sleep(50 * time.Millisecond)
			if turn++; p.visit(next(turn)) != nil {
				failed++
			}
			return nil
		})
		return 100 * failed / tries
	}
	err = together(3, func(job int) (err error) {
		switch job {
		case 0:
			s.lostReturning = lost(func(i int) caller { return p.known[i%len(p.known)] })
		case 1:
			s.lostNew = lost(func(int) caller { return p.newcomer(mt.TLS) })
		default:
			_, err = repeat(1, span, func(int) error {
				time.Sleep(time.Millisecond)
				began := time.Now()
				err := open[len(trips)%len(open)].Echo(messageSize)
				trips = append(trips, 1e6*time.Since(began).Seconds())
				return err
			})
		}
		return err
	})
	s.p99 = percentile(trips, 99)
	return s, err
}
