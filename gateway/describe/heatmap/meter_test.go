package heatmap

import (
	"fmt"
	"testing"
	"time"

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
	var m Meter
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
		r := m.Add(time.Time{}, []api.Edge{step.edge})
		if got := fmt.Sprint(r.Down, r.Mbit, r.CPU, r.Cores, r.PerCPU, r.Places); got != step.want {
			t.Errorf("%s: got %s, want %s", step.what, got, step.want)
		}
	}
}

func TestFleetAddsUpEdgesThatReportAtTheirOwnPace(t *testing.T) {
	m := Meter{Fleet: true}
	m.Add(time.Time{}, []api.Edge{reading("a", 1, 10, 0), reading("b", 1, 500, 0)})
	m.Add(time.Time{}, []api.Edge{reading("a", 1, 11, 1e6), reading("b", 1, 504, 8e6)})
	r := m.Add(time.Time{}, []api.Edge{reading("a", 1, 12, 2e6), reading("b", 1, 504, 8e6), {Name: "c"}})
	const want = "6 30 [25 25 0] [{a  3 10} {b  3 20} {c down 0 0}] [{alice  6 2}]"
	if got := fmt.Sprint(r.Conns, r.Mbit, r.Cores, r.Places, r.Busiest); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
