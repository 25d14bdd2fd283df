package bench

import (
	"database/sql"
	"fmt"
	"math"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	_ "modernc.org/sqlite"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/operator"
	"mmgate/test/internal/testbed"
)

// timedCalls run in this order in each round, which leaves the users as it found them. A line is a
// command, a request to the API and its body, or a page of the panel.
var timedCalls = []string{
	"status",
	"check",
	"reload",
	"doctor --json",
	"top -n 1 -i 100ms",
	"user add newcomer --quota 50GB --expires 30d",
	"user set newcomer --renew 30d",
	"user link newcomer",
	"user why user50",
	"user kick user50",
	"user rm newcomer",
	"user ls",
	"user ls --json",
	"user ls user77",
	"user ls --status ok --expires-within 7d --sort expires",
	"user ls --sort used --limit 50",
	"user export",
	"user export --json",
	"user import more.csv --dry-run",
	"user import more.csv",
	"user import more.csv --overwrite",
	"user set --search extra --extend 1d --yes",
	"user rm --search extra --yes",
	"stats",
	"stats --csv",
	"stats --json",
	"stats --period all",
	"stats --period all --days",
	"stats --period all --user user50 --days",
	"backup backup.db",
	"GET /metrics",
	"GET /v1/users",
	"GET /v1/users/user50",
	"GET /v1/users/user50/links",
	"GET /v1/users/user50/refusals",
	`POST /v1/users {"username":"newcomer"}`,
	`PATCH /v1/users/newcomer {"max_unique_ips":5}`,
	"POST /v1/users/newcomer/rotate-secret {}",
	"POST /v1/users/newcomer/disable",
	"POST /v1/users/newcomer/reset-quota",
	"DELETE /v1/users/newcomer",
	"GET /v1/selection?status=expired",
	"GET /v1/usage",
	"GET /v1/live",
	"GET /v1/health/ready",
	"GET /v1/system/info",
	"GET /v1/stats/summary",
	"GET /v1/stats/users/active-ips",
	"GET /v1/stats/users/quota",
	"page /panel/",
	"page /panel/users",
	"page /panel/users?search=customer+77",
	"page /panel/users?filter=status%3Dok&sort=-expires",
	"page /panel/users?sort=used&page=1000",
	"page /panel/user?name=user50",
	"page /panel/edit?name=user50",
	"page /panel/change?action=renew&name=user50",
	"page /panel/usage",
	"page /panel/usage.csv?by=day",
	"page /panel/changes",
	"upgrade",
}

var configCalls = []string{
	"check", "net status", "reload", "status", "top -n 1 -i 100ms", "backend ls", "backend drain 127.0.0.1:20000", "backend resume 127.0.0.1:20000",
	"GET /v1/backends", "GET /metrics", "upgrade",
}

// A subject is one column: a running gateway, which start makes.
type subject struct {
	name  string
	start func(testing.TB) *testbed.Bed
}

// BenchmarkCommands times what operators and their scripts call, on small and large gateways.
// AGAINST picks the columns, and WORKLOADS the rows.
func BenchmarkCommands(b *testing.B) {
	s := readSettings(b)
	text := s.timeCalls(b, "Commands and routes", timedCalls, []subject{
		customers(100, 365), customers(10_000, 365), customers(100_000, 30),
	}) + s.timeCalls(b, "Large configs", configCalls, []subject{
		largeConfig(1, 1), largeConfig(1000, 1), largeConfig(4, 2500),
	})
	fmt.Println("\nwrote", lab.WriteFile(b, filepath.Join(lab.Root(b), "dist/bench"), "commands.md", text+"\n"))
}

// timeCalls prints the whole table, and returns its digest.
func (s *settings) timeCalls(t testing.TB, title string, calls []string, subjects []subject) string {
	calls = slices.DeleteFunc(slices.Clone(calls), func(call string) bool { return !s.workloads.MatchString(call) })
	head, rule, cells := "| Time (CPU), ms |", "| --- |", make([]string, len(calls))
	names, millis := []string{title + ", ms"}, make([][]float64, len(calls))
	for _, subject := range subjects {
		if !s.against.MatchString(subject.name) || len(calls) == 0 {
			continue
		}
		head, rule = head+" "+subject.name+" |", rule+" --: |"
		names = append(names, subject.name)
		own := &stage{TB: t, settings: s}
		t.Cleanup(own.clear)
		bed := subject.start(own)
		walls, cpus := make([][]float64, len(calls)), make([][]float64, len(calls))
		for range s.rounds {
			for i, call := range calls {
				wall, cpu := timeCall(bed, call)
				walls[i], cpus[i] = append(walls[i], 1e3*wall.Seconds()), append(cpus[i], 1e3*cpu.Seconds())
			}
		}
		own.clear()
		for i := range calls {
			millis[i] = append(millis[i], math.Ceil(median(walls[i])))
			cells[i] += fmt.Sprintf(" %s (%s) |", number(math.Ceil(median(walls[i]))), number(math.Ceil(median(cpus[i]))))
		}
	}
	if len(calls) == 0 || cells[0] == "" {
		return ""
	}
	text := fmt.Sprintf("\n### %s\n\n%s\n%s\n", title, head, rule)
	for i, call := range calls {
		text += fmt.Sprintf("| `%s` |%s\n", call, cells[i])
	}
	fmt.Print(text)
	return digestCalls(names, calls, millis)
}

// largeConfig has TCP listeners with a pool each.
func largeConfig(listeners, backends int) subject {
	return subject{count(listeners, "listener") + ", " + count(listeners*backends, "backend"), func(t testing.TB) *testbed.Bed {
		var config strings.Builder
		for i := range listeners {
			addrs := make([]string, backends)
			for j := range addrs {
				addrs[j] = fmt.Sprintf("127.0.%d.%d:%d", j/250, 1+j%250, 20_000+i)
			}
			name := fmt.Sprint("pool", i)
			config.WriteString(testbed.Listener(10_000+i, "tcp", name) + "deny = \"::/0\"\n" + testbed.Pool(name, `health = "off"`, addrs...))
		}
		bed := testbed.New(t)
		bed.Run(config.String())
		return bed
	}}
}

// customers all have limits, and traffic on each of so many days. more.csv holds as many again.
func customers(users, days int) subject {
	return subject{count(users, "user") + ", " + count(days, "day"), func(t testing.TB) *testbed.Bed {
		return bedWithCustomers(t, users, days)
	}}
}

func customersCSV(prefix string, users int) string {
	var text strings.Builder
	text.WriteString("name,secret,data_quota_bytes,expiration_rfc3339,max_unique_ips,note\n")
	for i := range users {
		name, expires := fmt.Sprint(prefix, i), time.Now().AddDate(0, 0, i%60-10).UTC().Format(time.RFC3339)
		fmt.Fprintf(&text, "%s,%s,50000000000,%s,3,customer %d\n", name, mt.Secret(name), expires, i)
	}
	return text.String()
}

func bedWithCustomers(b testing.TB, users, days int) *testbed.Bed {
	bed := testbed.New(b).WithTelegram()
	bed.Run(testbed.Config{MTProto: `modes = ["tls"]`, Tables: operator.Table}.String())
	bed.Cmd("user", "import", bed.Write("users.csv", customersCSV("user", users)))
	bed.Write("more.csv", customersCSV("extra", users))
	bed.Stop()
	db, err := sql.Open("sqlite", filepath.Join(bed.StateDir, "users.db")+"?_pragma=busy_timeout(10000)")
	lab.Check(b, err)
	defer db.Close()
	addUsage(b, db, days)
	bed.Start()
	// A gateway that had run through those days would have packed each as it ended.
	lab.EventuallyEqual(b, "the packed days", days-1, func() (packed int) {
		lab.Check(b, db.QueryRow("SELECT count(*) FROM packed_days").Scan(&packed))
		return packed
	})
	return bed
}

// addUsage writes days of history for every user straight into the store, since real traffic would take hours.
func addUsage(b testing.TB, db *sql.DB, days int) {
	_, err := db.Exec(fmt.Sprintf(`
		WITH RECURSIVE ago(n) AS (SELECT %d - 1 UNION ALL SELECT n - 1 FROM ago WHERE n > 0)
		INSERT INTO usage (day, name, worker, slot, rev, up, down, connects)
		SELECT unixepoch() / 86400 - n, name, 'telegram', origin, meta.rev, abs(random() %% 1000000), abs(random() %% 100000000), 20
		FROM ago CROSS JOIN users CROSS JOIN meta;
		REPLACE INTO totals (name, slot, rev, version, mine, tag, up, down, connects, since, used)
		SELECT name, slot, max(rev), 1, 1, 0, sum(up), sum(down), sum(connects), 0, sum(up + down) FROM usage GROUP BY name`, days))
	lab.Check(b, err)
}

// timeCall gives the time from start to end, and the CPU of the command and the gateway together.
func timeCall(bed *testbed.Bed, line string) (wall, cpu time.Duration) {
	gateway := &proxy{process: bed.Process}
	visitor := operator.New(bed.T, bed.Edge)
	path, isPage := strings.CutPrefix(line, "page ")
	if isPage {
		visitor.LogIn("/panel/add") // which starts no report
	}
	gateway.awaitIdle(20*time.Millisecond, time.Minute)
	before, start := bed.CPU(), time.Now()
	words := append(strings.Fields(line), "")
	switch {
	case isPage:
		visitor.Get(path).Want(http.StatusOK)
	case strings.HasPrefix(words[1], "/"):
		bed.Call(words[0], words[1], words[2])
	default:
		cpu = runCommand(bed, strings.Fields(line))
	}
	wall = time.Since(start)
	if line == "upgrade" { // the old process's CPU goes with it
		lab.EventuallyEqual(bed.T, "the processes", 1, func() int { return len(bed.Pids()) })
		before = 0
	}
	return wall, cpu + bed.CPU() - before
}

// runCommand sends the output to a file, so that reading it takes no time from the command.
func runCommand(bed *testbed.Bed, args []string) (cpu time.Duration) {
	lab.Check(bed.T, os.RemoveAll(filepath.Join(bed.Dir, "backup.db")))
	out, err := os.Create(filepath.Join(bed.Dir, "output"))
	lab.Check(bed.T, err)
	defer out.Close()
	cmd := exec.Command(bed.Binary, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = bed.Dir, out, out
	if failure := bed.Edge.Do(cmd.Run); failure != nil {
		text, _ := os.ReadFile(out.Name()) // it only adds to the message
		bed.T.Fatalf("mmgate %s: %v:\n%.2000s", strings.Join(args, " "), failure, text)
	}
	return cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
}
