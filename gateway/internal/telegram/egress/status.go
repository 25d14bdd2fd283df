package egress

import (
	"maps"
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
)

// Status is the state of one way.
type Status struct {
	Way Way
	// Up and Down are the DCs by their latest probe. InUse are those of Up whose new clients take this way.
	Up, Down, InUse []int
	Err             error // of the first of Down

	Clients, Misses uint64
}

// Status returns the ways in order, or none if no client can be sent to Telegram. It leaves out a
// DC that holds no accounts if no way reaches it, since any client can ask for such a DC.
func (s *Set) Status() []Status {
	v := s.view.Load()
	if !v.used {
		return nil
	}
	all := make([]Status, len(v.members))
	for i, m := range v.members {
		all[i] = Status{Way: m.Way, Clients: m.clients.Load(), Misses: m.misses.Load()}
	}
	for _, dc := range slices.Sorted(maps.Keys(v.routes)) {
		paths := v.routes[dc].paths
		if !isMain(dc) && !slices.ContainsFunc(paths, func(p *Path) bool { return p.State() == Up }) {
			continue
		}
		for i, p := range paths {
			all[i].add(dc, p.verdict.Load(), i == Best(paths))
		}
	}
	return all
}

func (s *Status) add(dc int, v *verdict, best bool) {
	switch v.state {
	case Up:
		s.Up = append(s.Up, dc)
		if best {
			s.InUse = append(s.InUse, dc)
		}
	case Down:
		s.Down = append(s.Down, dc)
		if s.Err == nil {
			s.Err = v.err
		}
	case Unknown:
	}
}

var (
	upDesc = prometheus.NewDesc("mmgate_egress_up",
		"1 if the DC answered the latest probe through this way out. A single way is not probed.", []string{"way", "dc"}, nil)
	clientsDesc = prometheus.NewDesc("mmgate_egress_clients_total",
		"Clients that got a connection of their own to a DC through this way out.", []string{"way"}, nil)
	missesDesc = prometheus.NewDesc("mmgate_egress_misses_total",
		"Clients that were tried on this way out, and that it did not serve in time.", []string{"way"}, nil)
)

// Describe implements prometheus.Collector.
func (s *Set) Describe(out chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{upDesc, clientsDesc, missesDesc} {
		out <- d
	}
}

// Collect implements prometheus.Collector.
func (s *Set) Collect(out chan<- prometheus.Metric) {
	for _, w := range s.Status() {
		name := w.Way.String()
		for up, dcs := range [][]int{w.Down, w.Up} {
			for _, dc := range dcs {
				out <- prometheus.MustNewConstMetric(upDesc, prometheus.GaugeValue, float64(up), name, strconv.Itoa(dc))
			}
		}
		out <- prometheus.MustNewConstMetric(clientsDesc, prometheus.CounterValue, float64(w.Clients), name)
		out <- prometheus.MustNewConstMetric(missesDesc, prometheus.CounterValue, float64(w.Misses), name)
	}
}
