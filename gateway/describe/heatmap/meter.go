// Package heatmap turns readings of a gateway's counters into the rows and colours that mmgate top and the panel show.
package heatmap

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"mmgate/gateway/api"
)

// Row is one interval. Rates are per second.
type Row struct {
	Time   time.Time `json:"time"`
	Conns  int64     `json:"connections"`
	Online int       `json:"users_online"` // in a fleet, a user counts at each edge
	Down   float64   `json:"bytes_down_per_second"`
	Up     float64   `json:"bytes_up_per_second"`
	Mbit   float64   `json:"mbit_per_second"`
	CPU    float64   `json:"cpu_percent"`
	Cores  []float64 `json:"core_percent"` // in a fleet, of each edge
	PerCPU float64   `json:"mbit_per_cpu_percent"`

	Places  []Share `json:"workers"` // in a fleet, the edges
	Busiest []Share `json:"busiest"`
}

// Share is the load of a worker, an edge or a user.
type Share struct {
	Name  string  `json:"name"`
	State string  `json:"state,omitempty"` // empty while it is up
	Conns int64   `json:"connections"`
	Mbit  float64 `json:"mbit_per_second"`
}

func mbit(bytesPerSecond float64) float64 { return bytesPerSecond * 8 / 1e6 }

// Meter turns readings of counters into rows.
type Meter struct {
	Fleet bool // the readings are of all edges
	edges map[string]span
}

// A span is an edge's two latest readings. Each edge has its own clock and its
// own pace, so its rates come from these alone.
type span struct{ from, to *api.Live }

// advance starts afresh for another process, whose counters began at zero.
func (s span) advance(live *api.Live) span {
	switch {
	case s.to == nil || !s.to.Started.Equal(live.Started):
		return span{live, live}
	case s.to.Time.Equal(live.Time):
		return s
	}
	return span{s.to, live}
}

// rate is 0 for a counter that fell, as one does when a reload removes a listener.
func (s span) rate(from, to int64) float64 {
	return ratio(float64(max(to-from, 0)), s.to.Time.Sub(s.from.Time).Seconds())
}

func ratio(part, whole float64) float64 {
	if whole <= 0 {
		return 0
	}
	return part / whole
}

func percent(from, to api.CPU) float64 {
	return min(max(100*ratio(to.Busy-from.Busy, to.Total-from.Total), 0), 100)
}

// Add takes a reading of every edge, and returns the interval since the last.
func (m *Meter) Add(now time.Time, edges []api.Edge) Row {
	row := Row{Time: now, Cores: []float64{}, Places: []Share{}}
	spans, users := map[string]span{}, map[string]Share{}
	var cpu api.CPU // how much of all the processors' time was used in each second
	for _, edge := range edges {
		if !edge.Alive || edge.Live == nil {
			row.Places, row.Cores = append(row.Places, Share{Name: edge.Name, State: "down"}), append(row.Cores, 0)
			continue
		}
		s := m.edges[edge.Name].advance(edge.Live)
		spans[edge.Name] = s
		down, up := s.rate(s.from.Down, s.to.Down), s.rate(s.from.Up, s.to.Up)
		row.Conns, row.Online, row.Down, row.Up = row.Conns+s.to.Conns, row.Online+s.to.Online, row.Down+down, row.Up+up
		seconds := s.to.Time.Sub(s.from.Time).Seconds()
		cpu.Busy += ratio(s.to.CPU.Busy-s.from.CPU.Busy, seconds)
		cpu.Total += ratio(s.to.CPU.Total-s.from.CPU.Total, seconds)
		if m.Fleet {
			row.Places = append(row.Places, Share{Name: edge.Name, Conns: s.to.Conns, Mbit: mbit(down + up)})
			row.Cores = append(row.Cores, percent(s.from.CPU, s.to.CPU))
		} else {
			row.Places, row.Cores = s.workers(), s.cores()
		}
		for _, u := range s.to.Busiest {
			users[u.Name] = Share{Name: u.Name, Conns: users[u.Name].Conns + int64(u.Conns), Mbit: users[u.Name].Mbit + mbit(u.Rate)}
		}
	}
	m.edges = spans
	row.Mbit, row.CPU = mbit(row.Down+row.Up), percent(api.CPU{}, cpu)
	row.PerCPU = ratio(row.Mbit, row.CPU)
	row.Busiest = slices.AppendSeq([]Share{}, maps.Values(users))
	slices.SortFunc(row.Busiest, func(a, b Share) int {
		return cmp.Or(cmp.Compare(b.Mbit, a.Mbit), cmp.Compare(b.Conns, a.Conns), cmp.Compare(a.Name, b.Name))
	})
	return row
}

func (s span) cores() []float64 {
	cores := make([]float64, len(s.to.Cores))
	for i := range min(len(cores), len(s.from.Cores)) {
		cores[i] = percent(s.from.Cores[i], s.to.Cores[i])
	}
	return cores
}

func (s span) workers() []Share {
	before := map[[2]string]int64{}
	for _, b := range s.from.Backends {
		before[[2]string{b.Pool, b.Addr}] = int64(b.BytesUp + b.BytesDown)
	}
	shares := []Share{}
	for _, b := range s.to.Backends {
		share := Share{Name: b.Addr, Conns: int64(b.Active), Mbit: mbit(s.rate(before[[2]string{b.Pool, b.Addr}], int64(b.BytesUp+b.BytesDown)))}
		if b.State != "up" {
			share.State = b.State
		}
		shares = append(shares, share)
	}
	return shares
}
