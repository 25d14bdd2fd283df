package top

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/charmbracelet/x/ansi"

	"mmgate/gateway/api"
)

// reading is an edge with two cores, of which one is half busy, and one worker that carries everything.
func reading(name string, started, second, down int64) api.Edge {
	s := float64(second)
	return api.Edge{Name: name, Alive: true, Live: &api.Live{
		Started: time.Unix(started, 0), Time: time.Unix(second, 0), Conns: 3, Online: 1, Down: down, Up: down / 4,
		CPU: api.CPU{Busy: s / 2, Total: 2 * s}, Cores: []api.CPU{{Busy: s / 2, Total: s}, {Total: s}},
		Backends: []api.Backend{{Addr: "w", State: "up", Active: 3, BytesDown: uint64(down)}},
		Busiest:  []api.BusyUser{{Name: "alice", Conns: 3, Rate: 125_000}},
	}}
}

func TestRatesComeFromTwoReadingsOfOneProcess(t *testing.T) {
	var m meter
	for _, step := range []struct {
		what string
		edge api.Edge
		want string
	}{
		{"the first reading", reading("", 1, 10, 9e9), "0 0 0 [0 0] 0 [{w  3 0}]"},
		{"two seconds on", reading("", 1, 12, 9e9+2e7), "1e+07 100 25 [50 0] 4 [{w  3 80}]"},
		{"a counter that fell", reading("", 1, 13, 5), "0 0 25 [50 0] 0 [{w  3 0}]"},
		{"another process", reading("", 13, 14, 1e12), "0 0 0 [0 0] 0 [{w  3 0}]"},
	} {
		r := m.add(time.Time{}, []api.Edge{step.edge})
		if got := fmt.Sprint(r.Down, r.Mbit, r.CPU, r.Cores, r.PerCPU, r.Places); got != step.want {
			t.Errorf("%s: got %s, want %s", step.what, got, step.want)
		}
	}
}

func TestFleetAddsUpEdgesThatReportAtTheirOwnPace(t *testing.T) {
	m := meter{fleet: true}
	m.add(time.Time{}, []api.Edge{reading("a", 1, 10, 0), reading("b", 1, 500, 0)})
	m.add(time.Time{}, []api.Edge{reading("a", 1, 11, 1e6), reading("b", 1, 504, 8e6)})
	r := m.add(time.Time{}, []api.Edge{reading("a", 1, 12, 2e6), reading("b", 1, 504, 8e6), {Name: "c"}})
	const want = "6 30 [25 25 0] [{a  3 10} {b  3 20} {c down 0 0}] [{alice  6 2}]"
	if got := fmt.Sprint(r.Conns, r.Mbit, r.Cores, r.Places, r.Busiest); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestScreenFitsAnyTerminal(t *testing.T) {
	for _, cores := range []int{0, 1, 2, 7, 192} {
		row := Row{Conns: 1_234_567, Online: 99_999, Down: 1.2e10, Up: 999_999, Mbit: 96_008, CPU: 100, PerCPU: 960, Cores: make([]float64, cores)}
		for i := range 30 {
			row.Places = append(row.Places, Share{Name: fmt.Sprint("127.0.0.1:", 8000+i), Conns: 250, Mbit: 1000})
			row.Busiest = append(row.Busiest, Share{Name: strings.Repeat("名\n\x1b[2J", 40)})
		}
		row.Places[29].State = "down"
		for _, size := range [][2]int{{0, 0}, {20, 3}, {60, 10}, {80, 24}, {200, 50}} {
			s := screen{watch: new(Watch), width: size[0], height: size[1], rows: []Row{row, row}}
			drawn := s.draw()
			lines := strings.Split(ansi.Strip(drawn), "\n")
			if len(lines) != max(s.height, 3) || strings.Contains(drawn, "\x1b[2J") {
				t.Fatalf("%d cores at %v:\n%q", cores, size, drawn)
			}
			for _, line := range lines {
				if ansi.StringWidth(line) > s.width {
					t.Fatalf("%d cores at %v: %q is too wide", cores, size, line)
				}
			}
			if s.width >= 80 && (!strings.Contains(lines[2], " 1.23M 99999 12.0G 1.00M  96008 100   960") || !strings.HasSuffix(lines[2], "250  down")) {
				t.Errorf("%d cores at %v: want all figures, and the dead worker first:\n%s", cores, size, lines[2])
			}
		}
	}
}
