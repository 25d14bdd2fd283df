package bench

import (
	"bytes"
	"cmp"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	_ "modernc.org/sqlite"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

const (
	commandUsers = 100_000
	singleTarget = 100 * time.Millisecond
	reportTarget = time.Second
)

// timedCommands run in this order in each round, which leaves the users as it found them.
var timedCommands = []struct {
	line   string
	target time.Duration
	lines  int // the least that it prints
}{
	{"status", singleTarget, 8},
	{"user add newcomer --quota 50GB --expires 30d", singleTarget, 8},
	{"user set newcomer --renew 30d", singleTarget, 7},
	{"user link newcomer", singleTarget, 1},
	{"user why user500", singleTarget, 8},
	{"user kick user500", singleTarget, 1},
	{"user rm newcomer", singleTarget, 1},
	{"user ls", reportTarget, commandUsers},
	{"user ls --json", reportTarget, commandUsers},
	{"user ls user777", reportTarget, 100},
	{"user ls --status ok --expires-within 7d --sort expires", reportTarget, 1000},
	{"user ls --sort used --limit 50", reportTarget, 50},
	{"user export", reportTarget, commandUsers},
	{"user export --json", reportTarget, commandUsers},
	{"stats", reportTarget, 50},
	{"stats --csv", reportTarget, commandUsers},
	{"stats --json", reportTarget, commandUsers},
}

// BenchmarkCommands times the operator's commands, from start to exit, against a
// running gateway whose 100,000 users all have limits and DAYS of traffic. It prints
// the median of ROUNDS. CPU is the command's and the gateway's together.
func BenchmarkCommands(b *testing.B) {
	rounds := readSettings(b).rounds
	bed := bedWithCustomers(b)
	walls, cpus := make([][]time.Duration, len(timedCommands)), make([][]time.Duration, len(timedCommands))
	for range rounds {
		for i, c := range timedCommands {
			wall, cpu := timeCommand(bed, c.line, c.lines)
			walls[i], cpus[i] = append(walls[i], wall), append(cpus[i], cpu)
		}
	}
	middle := func(all []time.Duration) time.Duration { return slices.Sorted(slices.Values(all))[len(all)/2] }
	fmt.Printf("\n| With %d users | Time, ms | CPU, ms | Target, ms | |\n|---|---|---|---|---|\n", commandUsers)
	for i, c := range timedCommands {
		wall, verdict := middle(walls[i]), "held"
		if wall > c.target {
			verdict = "missed"
		}
		fmt.Printf("| `%s` | %d | %d | %d | %s |\n", c.line, wall.Milliseconds(), middle(cpus[i]).Milliseconds(), c.target.Milliseconds(), verdict)
	}
}

func bedWithCustomers(b *testing.B) *testbed.Bed {
	bed := testbed.New(b).WithTelegram()
	bed.Run(testbed.Config{MTProto: `modes = ["tls"]`}.String())
	var users strings.Builder
	users.WriteString("name,secret,data_quota_bytes,expiration_rfc3339,max_unique_ips,note\n")
	for i := range commandUsers {
		expires := time.Now().AddDate(0, 0, i%60-10).UTC().Format(time.RFC3339)
		fmt.Fprintf(&users, "user%d,%s,50000000000,%s,3,customer %[1]d\n", i, mt.Secret(fmt.Sprint("user", i)), expires)
	}
	bed.Cmd("user", "import", bed.Write("users.csv", users.String()))
	bed.Stop()
	days, err := strconv.Atoi(cmp.Or(os.Getenv("DAYS"), "30"))
	lab.Check(b, err)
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
func addUsage(b *testing.B, db *sql.DB, days int) {
	_, err := db.Exec(fmt.Sprintf(`
		WITH RECURSIVE ago(n) AS (SELECT %d - 1 UNION ALL SELECT n - 1 FROM ago WHERE n > 0)
		INSERT INTO usage (day, name, worker, slot, rev, up, down, connects)
		SELECT unixepoch() / 86400 - n, name, 'telegram', origin, meta.rev, abs(random() %% 1000000), abs(random() %% 100000000), 20
		FROM ago CROSS JOIN users CROSS JOIN meta;
		REPLACE INTO totals (name, slot, rev, version, mine, tag, up, down, connects, since, used)
		SELECT name, slot, max(rev), 1, 1, 0, sum(up), sum(down), sum(connects), 0, sum(up + down) FROM usage GROUP BY name`, days))
	lab.Check(b, err)
}

// timeCommand sends the output to a file, so that reading it takes no time from the command.
func timeCommand(bed *testbed.Bed, line string, leastLines int) (wall, cpu time.Duration) {
	out, err := os.Create(filepath.Join(bed.Dir, "output"))
	lab.Check(bed.T, err)
	defer out.Close()
	cmd := exec.Command(bed.Binary, strings.Fields(line)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = bed.Dir, out, out

	gatewayCPU, start := bed.CPU(), time.Now()
	failure := bed.Edge.Do(cmd.Run)
	wall = time.Since(start)

	text, err := os.ReadFile(out.Name())
	lab.Check(bed.T, err)
	if lines := bytes.Count(text, []byte("\n")); failure != nil || lines < leastLines {
		bed.T.Fatalf("mmgate %s: %v, with %d lines, want at least %d:\n%.1000s", line, failure, lines, leastLines, text)
	}
	return wall, bed.CPU() - gatewayCPU + cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
}
