package gateway

import (
	"log/slog"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/fleet"
	"mmgate/gateway/internal/users"
)

// fleetSide keeps the gateway in the fleet that its config names, if any.
// It is a prometheus.Collector.
type fleetSide struct {
	users *users.Directory
	log   *slog.Logger
	info  atomic.Pointer[func() []byte]

	settings config.Fleet // of joined
	joined   atomic.Pointer[fleet.Fleet]
}

// newFleetSide returns a side that is in no fleet yet.
func newFleetSide(dir *users.Directory, log *slog.Logger) *fleetSide {
	return &fleetSide{users: dir, log: log}
}

// describeWith sets what this edge tells the others about itself, about once a second.
func (s *fleetSide) describeWith(info func() []byte) {
	if s != nil {
		s.info.Store(&info)
	}
}

func (s *fleetSide) describe() []byte {
	if info := s.info.Load(); info != nil {
		return (*info)()
	}
	return nil
}

// current returns the fleet, or nil on a box that runs alone.
func (s *fleetSide) current() *fleet.Fleet {
	if s == nil {
		return nil
	}
	return s.joined.Load()
}

// open returns nil for a box that runs alone.
func (s *fleetSide) open(c config.Fleet) (*fleet.Fleet, error) {
	if c.Redis == "" {
		return nil, nil
	}
	return fleet.New(s.users, fleet.Options{
		URL: string(c.Redis), CAFile: c.CAFile, Prefix: c.Prefix, Name: c.Name, ReplayWait: c.ReplayWait,
		Info: s.describe, Log: s.log,
	})
}

// prepare fails only for bad settings. A Redis that is down stops neither a start nor a reload.
func (s *fleetSide) prepare(cfg *Config) (commit, undo func(), err error) {
	if cfg.Fleet == s.settings {
		return func() {}, func() {}, nil
	}
	next, err := s.open(cfg.Fleet)
	if err != nil {
		return nil, nil, err
	}
	commit = func() {
		s.close()
		if s.settings = cfg.Fleet; next != nil {
			next.Start()
			s.joined.Store(next)
		}
	}
	undo = func() {
		if next != nil {
			next.Close()
		}
	}
	return commit, undo, nil
}

// close hands the last usage to the fleet, so it comes after the drain and before the directory closes.
func (s *fleetSide) close() {
	if s == nil {
		return
	}
	if f := s.joined.Swap(nil); f != nil {
		f.Close()
	}
}

// visitFleet lets a command on a stopped box see and change the fleet's users.
// The caller closes the side.
func visitFleet(cfg *Config, dir *users.Directory, log *slog.Logger) (*fleetSide, error) {
	s := newFleetSide(dir, log)
	f, err := s.open(cfg.Fleet)
	if f != nil {
		f.Visit()
		s.joined.Store(f)
	}
	return s, err
}

// checkFleet reports bad settings without dialling.
func checkFleet(cfg *Config) error {
	f, err := new(fleetSide).open(cfg.Fleet)
	if f != nil {
		f.Close()
	}
	return err
}

var (
	fleetUp     = prometheus.NewDesc("mmgate_fleet_up", "Whether this edge is in touch with the fleet's Redis.", nil, nil)
	fleetEdges  = prometheus.NewDesc("mmgate_fleet_edges", "Gateway processes alive in the fleet.", nil, nil)
	fleetLosses = prometheus.NewDesc("mmgate_fleet_refills_total", "Times that Redis had lost rows and was filled from this edge.", nil, nil)
	fleetClaims = prometheus.NewDesc("mmgate_fleet_handshakes_total", "Handshakes, by whether Redis checked them for a replay in time.", []string{"checked"}, nil)
)

func (s *fleetSide) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{fleetUp, fleetEdges, fleetLosses, fleetClaims} {
		out <- desc
	}
}

func (s *fleetSide) Collect(out chan<- prometheus.Metric) {
	f := s.current()
	if f == nil {
		return
	}
	stats, up := f.Stats(), 0.0
	if f.Status().Err == nil {
		up = 1
	}
	out <- prometheus.MustNewConstMetric(fleetUp, prometheus.GaugeValue, up)
	out <- prometheus.MustNewConstMetric(fleetEdges, prometheus.GaugeValue, float64(stats.Edges))
	out <- prometheus.MustNewConstMetric(fleetLosses, prometheus.CounterValue, float64(stats.Losses))
	out <- prometheus.MustNewConstMetric(fleetClaims, prometheus.CounterValue, float64(stats.Claims), "yes")
	out <- prometheus.MustNewConstMetric(fleetClaims, prometheus.CounterValue, float64(stats.Unchecked), "no")
}
