package bench

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

const usersOfDomain = 60

// domainsSuite has users in the store, whose hellos carry a domain of their own.
func domainsSuite() suite {
	few := against(count(usersOfDomain, "user"))
	s := suite{
		name: "domains", title: "Users with their own domains",
		workloads: []workload{
			{name: "start", run: coldStart, rounds: 1, rows: []row{
				{"Start, until a user is served, s", itself().atMost(3)}, {"Resident memory, MB", itself().atMost(300)},
			}},
			{name: "new", run: newcomers(mt.TLS), rows: cpuRows("FakeTLS, new address", "µs", few.atMost(1.5))},
			{name: "flood", run: newcomersInFlood, rounds: 1, rows: []row{
				{"The same among 500 strangers a second, CPU µs", few.atMost(1.5)},
				{subRow + "time, p99, ms", few},
				{subRow + "the strangers alone, % of a core", few},
			}},
		},
	}
	for _, users := range []int{usersOfDomain, 1_000_000} {
		s.contenders = append(s.contenders, contender{name: count(users, "user"), start: telegram(users, mmgateWithDomains)})
	}
	return s
}

func (p *proxy) domainOf(user int) string {
	if !p.ownDomains {
		return mt.Domain
	}
	return fmt.Sprintf("n%d.%s", user/usersOfDomain, mt.Domain)
}

func mmgateWithDomains(p *proxy, edge *lab.Host) {
	p.ownDomains = true
	mmgateAlone(p, edge)
	for first := 0; first < p.users; first += usersInFile {
		var users strings.Builder
		users.WriteString("name,secret,domain\n")
		for user := first; user < min(p.users, first+usersInFile); user++ {
			fmt.Fprintf(&users, "u%d,%s,%s\n", user, mt.Secret(user), p.domainOf(user))
		}
		p.gateway.Cmd("user", "import", p.gateway.Write("users.csv", users.String()))
	}
}

// coldStart restarts the gateway. Its memory is read as soon as it is idle.
func coldStart(p *proxy) ([]float64, error) {
	p.gateway.Stop()
	start := time.Now()
	p.process = p.gateway.Start().Process
	err := p.visit(p.newcomer(mt.TLS))
	seconds := time.Since(start).Seconds()
	p.awaitIdle(100*time.Millisecond, time.Minute)
	return []float64{seconds, float64(p.process.RSS()) / 1e6}, err
}

// newcomersInFlood takes the CPU of the flood alone out of that of the flood and the users together.
func newcomersInFlood(p *proxy) ([]float64, error) {
	// A scan of a million users is one lump of CPU every few seconds, so a span must hold more than one.
	span := max(8*time.Second, p.window)
	stop := p.floodStrangers(time.Second / 500)
	defer stop()
	time.Sleep(3 * time.Second) // the allowance for a first burst of scans is spent
	before := p.read()
	time.Sleep(span)
	alone := p.read().minus(before)
	share := alone.cpu / alone.wall

	times := make([][]float64, 8)
	before = p.read()
	visits, err := repeat(len(times), span, func(lane int) error {
		start := time.Now()
		err := p.visit(p.newcomer(mt.TLS))
		times[lane] = append(times[lane], 1e3*time.Since(start).Seconds())
		return err
	})
	both := p.read().minus(before)
	return []float64{1e6 * (both.cpu - share*both.wall) / visits, percentile(slices.Concat(times...), 99), 100 * share}, err
}
