package fleet

import (
	"fmt"
	"io"
	"log/slog"
	"reflect"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"mmgate/gateway/internal/users"
)

// Membership keeps a process in the fleet that its config names, if any, across reloads.
// It is a prometheus.Collector.
type Membership struct {
	users *users.Directory
	log   *slog.Logger
	info  atomic.Pointer[func() []byte]

	opts   Options // of joined, as given to Prepare
	joined atomic.Pointer[Fleet]
}

// NewMembership is in no fleet yet.
func NewMembership(dir *users.Directory, log *slog.Logger) *Membership {
	return &Membership{users: dir, log: log}
}

// SetInfo sets what this edge tells the others about itself, about once a second.
func (m *Membership) SetInfo(info func() []byte) { m.info.Store(&info) }

// Current returns the fleet, or nil on a host that runs alone.
func (m *Membership) Current() *Fleet { return m.joined.Load() }

// Open returns a Fleet that has not been started, or nil if opts name none.
func (m *Membership) Open(opts Options) (*Fleet, error) {
	if opts.URL == "" {
		return nil, nil //nolint:nilnil // running alone is no error
	}
	opts.Log = m.log
	opts.Info = func() []byte {
		if info := m.info.Load(); info != nil {
			return (*info)()
		}
		return nil
	}
	return New(m.users, opts)
}

// Prepare fails only for bad settings. A Redis that is down stops neither a start nor a reload.
func (m *Membership) Prepare(opts Options) (commit, undo func(), err error) {
	if reflect.DeepEqual(opts, m.opts) {
		return func() {}, func() {}, nil
	}
	next, err := m.Open(opts)
	if err != nil {
		return nil, nil, err
	}
	commit = func() {
		m.Close()
		m.opts = opts
		if next != nil {
			next.Start()
			m.joined.Store(next)
		}
	}
	undo = func() {
		if next != nil {
			next.Close()
		}
	}
	return commit, undo, nil
}

// Visit lets a command on a stopped host see and change the fleet's users.
func (m *Membership) Visit(opts Options) error {
	f, err := m.Open(opts)
	if f != nil {
		f.Visit()
		m.joined.Store(f)
	}
	return err
}

// Close hands the last usage to the fleet, so it comes after the drain and before the directory closes.
func (m *Membership) Close() {
	if f := m.joined.Swap(nil); f != nil {
		f.Close()
	}
}

// Check reports bad settings without dialling.
func Check(opts Options) error {
	f, err := new(Membership).Open(opts)
	if f != nil {
		f.Close()
	}
	return err
}

// Format keeps the URL, which may hold a password, out of every verb of package fmt.
func (o Options) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, o.Name) }

// MarshalText keeps it out of logs and JSON.
func (o Options) MarshalText() ([]byte, error) { return []byte(o.Name), nil }

var (
	fleetUp     = prometheus.NewDesc("mmgate_fleet_up", "Whether this edge is in touch with the fleet's Redis.", nil, nil)
	fleetEdges  = prometheus.NewDesc("mmgate_fleet_edges", "Gateway processes alive in the fleet.", nil, nil)
	fleetLosses = prometheus.NewDesc("mmgate_fleet_refills_total", "Times that Redis had lost rows and was filled from this edge.", nil, nil)
	fleetClaims = prometheus.NewDesc("mmgate_fleet_handshakes_total", "Handshakes, by whether Redis checked them for a replay in time.", []string{"checked"}, nil)
)

// Describe implements prometheus.Collector.
func (*Membership) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{fleetUp, fleetEdges, fleetLosses, fleetClaims} {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (m *Membership) Collect(out chan<- prometheus.Metric) {
	f := m.Current()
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
