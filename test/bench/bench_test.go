package bench

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"mmgate/test/internal/lab"
)

// A suite is one table: the same workloads for several contenders.
type suite struct {
	name, title string
	contenders  []contender // the last is the one that is judged
	workloads   []workload
}

type role int

const (
	ours  role = iota
	peer       // the best of them sets the targets
	floor      // no proxy at all
)

// A contender is one column.
type contender struct {
	name  string
	role  role
	path  string // the variable that says where a peer is, unless Debian has it
	start func(*stage) *proxy
}

// A workload gives one figure for each of its rows. A figure that does not
// apply to a contender is NaN.
type workload struct {
	name    string
	rows    []row
	run     func(*proxy) ([]float64, error)
	fresh   bool     // each round needs a new process
	rounds  int      // at most so many, for a slow workload
	without []string // contenders that cannot take part
}

// settings come from the environment.
type settings struct {
	workloads, against *regexp.Regexp
	rounds             int
	window             time.Duration
	wrap               []string // put before mmgate, such as a profiler
	proxyCPU           int
	mostClients        int // 0 for as many as a workload asks for
}

func (s *settings) scaled(clients int) int { return min(clients, cmp.Or(s.mostClients, clients)) }

func suites() []suite {
	return []suite{
		telegramSuite(), rekeySuite(), tagSuite(), webSuite(), gatherSuite(), pathSuite(), streamSuite(), tlsSuite(), rsaSuite(), udpSuite(),
		crowdSuite(), domainsSuite(), usersSuite(), scanSuite(), jobSuite(), stressSuite(),
	}
}

func BenchmarkCompare(b *testing.B) {
	s := readSettings(b)
	s.proxyCPU = pinLoad(b)
	defer debug.SetGCPercent(debug.SetGCPercent(400))

	var tables []*table
	var names []string
	text := s.describe()
	digest := text
	fmt.Print(text)
	for _, suite := range suites() {
		names = append(names, suite.names()...)
		if binary := os.Getenv("BEFORE"); binary != "" {
			suite = suite.beside(binary)
		}
		if slices.ContainsFunc(suite.names(), s.workloads.MatchString) {
			table := s.runSuite(b, suite)
			tables = append(tables, table)
			text, digest = text+table.markdown(), digest+table.digest()
			fmt.Print(table.markdown())
		}
	}
	if len(tables) == 0 {
		b.Fatalf("no workload matches WORKLOADS; there are:\n%s", strings.Join(names, "\n"))
	}
	dir := filepath.Join(lab.Root(b), "dist/bench")
	fmt.Print(summary(tables))
	fmt.Println("\nwrote", lab.WriteFile(b, dir, "details.md", text)+",", lab.WriteFile(b, dir, "results.md", "\n"+digest+"\n"), "and", lab.WriteFile(b, dir, "results.svg", chart(tables)))
}

func readSettings(t testing.TB) *settings {
	s := &settings{wrap: strings.Fields(os.Getenv("WRAP"))}
	check := func(variable string, err error) {
		if err != nil {
			t.Fatalf("%s: %v", variable, err)
		}
	}
	var err error
	s.workloads, err = regexp.Compile(os.Getenv("WORKLOADS"))
	check("WORKLOADS", err)
	s.against, err = regexp.Compile(os.Getenv("AGAINST"))
	check("AGAINST", err)
	s.rounds, err = strconv.Atoi(cmp.Or(os.Getenv("ROUNDS"), "3"))
	check("ROUNDS", err)
	s.window, err = time.ParseDuration(cmp.Or(os.Getenv("WINDOW"), "500ms"))
	check("WINDOW", err)
	if s.rounds < 1 || s.window <= 0 {
		t.Fatal("ROUNDS and WINDOW must be above zero")
	}
	return s
}

// beside returns the suite with another build of mmgate in place of the peers.
func (s suite) beside(binary string) suite {
	const name = "before"
	judged := s.contenders[len(s.contenders)-1]
	s.contenders = []contender{{name: name, role: peer, path: judged.path, start: func(outer *stage) *proxy {
		inner := &stage{TB: outer.TB, settings: outer.settings, binary: binary}
		outer.Cleanup(inner.clear)
		return judged.start(inner)
	}}, judged}
	for _, w := range s.workloads {
		for i := range w.rows {
			w.rows[i].goal = against(name)
		}
	}
	return s
}

// errLacksFeature is the panic that abandons the start of another build, which refuses a suite's config.
var errLacksFeature = errors.New("that build lacks the feature")

func (c contender) tryStart(s *stage) (p *proxy, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			if err, _ = cause.(error); !errors.Is(err, errLacksFeature) {
				panic(cause)
			}
		}
	}()
	return c.start(s), nil
}

func (s suite) names() (names []string) {
	for _, w := range s.workloads {
		names = append(names, s.name+"/"+w.name)
	}
	return names
}

// runSuite measures the chosen workloads. Those that need no new process share
// one for each contender.
func (s *settings) runSuite(t testing.TB, suite suite) *table {
	table := &table{title: suite.title}
	for _, c := range suite.contenders {
		switch {
		case c.role != ours && !s.against.MatchString(c.name):
		case c.path != "" && os.Getenv(c.path) == "":
			table.notes = append(table.notes, fmt.Sprintf("%s did not run: %s is not set.", c.name, c.path))
		default:
			table.columns = append(table.columns, c)
		}
	}
	shared := &stage{TB: t, settings: s}
	defer shared.clear()
	running := map[string]*proxy{}
	measure := func(w workload, c contender) (figures []float64, err error) {
		p := running[c.name]
		switch {
		case w.fresh:
			own := &stage{TB: t, settings: s}
			defer own.clear()
			p, err = c.tryStart(own)
		case p == nil:
			p, err = c.tryStart(shared)
			running[c.name] = p
		}
		if err != nil {
			return nil, err
		}
		return w.run(p)
	}
	for _, w := range suite.workloads {
		if name := suite.name + "/" + w.name; s.workloads.MatchString(name) && len(table.columns) > 0 {
			began := time.Now()
			s.runWorkload(t, table, w, measure)
			fmt.Fprintf(os.Stderr, "%s took %.0f s\n", name, time.Since(began).Seconds())
		}
	}
	return table
}

func (s *settings) runWorkload(t testing.TB, table *table, w workload, measure func(workload, contender) ([]float64, error)) {
	results := table.addRows(w.rows)
	out := slices.Clone(w.without)
	for round := range min(s.rounds, cmp.Or(w.rounds, s.rounds)) {
		for turn := range table.columns {
			column := (round + turn) % len(table.columns)
			c := table.columns[column]
			if slices.Contains(out, c.name) {
				continue
			}
			figures, err := measure(w, c)
			for i, result := range results {
				if err != nil {
					result.samples[column] = nil
				} else {
					result.add(column, figures[i])
				}
			}
			if err != nil {
				out = append(out, c.name)
				table.notes = append(table.notes, fmt.Sprintf("%s failed the %s workload: %v.", c.name, w.name, err))
				if c.role == ours {
					t.Errorf("%s, %s: %v", c.name, w.name, err)
				}
			}
		}
	}
}

// TestWorkloadsRun keeps the benchmark in working order. It judges no figure.
func TestWorkloadsRun(t *testing.T) {
	lab.Binary(t) // a build, if it is needed, gets all cores
	cpus := allowedCPUs(t)
	pinProcess(t, cpus[0]) // loopback keeps datagrams in order only while their sender stays on one core
	run := func(workloads, against string, suites ...suite) {
		s := &settings{
			workloads: regexp.MustCompile(workloads), against: regexp.MustCompile(against),
			rounds: 1, window: 10 * time.Millisecond, proxyCPU: cpus[len(cpus)-1], mostClients: 2,
		}
		for _, suite := range suites {
			table := s.runSuite(t, suite)
			if len(table.results) == 0 || len(table.notes) > 0 {
				t.Errorf("the %s suite is not whole:\n%s", suite.name, table.markdown())
			}
		}
	}
	run(`telegram/(parts|chat|connection|bulk)|rekey/media|tag/(media|upload)|gather/parts`, "none",
		telegramSuite(), rekeySuite(), tagSuite(), gatherSuite())
	run(`stream/(exchange|slow-8|upload)|udp/(bulk|upload)$`, `no proxy|go-mmproxy|nginx|haproxy`, streamSuite(), udpSuite())
	run(`web/(stream|idle)`, `nginx`, webSuite())
	run(`tls/resumed`, `nginx|haproxy`, tlsSuite())
}
