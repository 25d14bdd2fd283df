package admin

import (
	"maps"
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/upstream"
)

// liveBusiest is enough users for a tall terminal.
const liveBusiest = 50

func (s *Server) getLive(*Request) (any, error) { return s.live(liveBusiest), nil }

func (s *Server) live(busiest int) api.Live {
	g, directory := s.opts.Gateway, s.opts.Users
	live := api.Live{
		Version: s.opts.Version, Started: s.started.UTC(), Time: time.Now().UTC(),
		Users: directory.Len(), Online: directory.Online(),
		Backends: showBackends(g.Pools.Snapshot()), Busiest: []api.BusyUser{},
	}
	for _, l := range g.Listeners() {
		totals := l.Metrics.Totals()
		live.Conns += totals.Open
		live.Up += totals.Up
		live.Down += totals.Down
	}
	live.CPU, live.Cores = hostCPU()
	for _, v := range directory.Busiest(busiest) {
		live.Busiest = append(live.Busiest, api.BusyUser{Name: v.Name, Conns: v.LocalConns, Rate: v.Rate})
	}
	return live
}

// hostCPU covers the workers and the kernel too. It is zero where /proc/stat is hidden.
func hostCPU() (all api.CPU, cores []api.CPU) {
	var stat procfs.Stat
	if proc, err := procfs.NewDefaultFS(); err == nil {
		stat, _ = proc.Stat()
	}
	cores = []api.CPU{}
	for _, core := range slices.Sorted(maps.Keys(stat.CPU)) {
		cores = append(cores, cpuTime(stat.CPU[core]))
	}
	return cpuTime(stat.CPUTotal), cores
}

// cpuTime takes stolen time for busy, since it cannot be used.
func cpuTime(c procfs.CPUStat) api.CPU {
	busy := c.User + c.Nice + c.System + c.IRQ + c.SoftIRQ + c.Steal
	return api.CPU{Busy: busy, Total: busy + c.Idle + c.Iowait}
}

func (s *Server) listBackends(*Request) (any, error) {
	return showBackends(s.opts.Gateway.Pools.Snapshot()), nil
}

func (s *Server) setDrained(drained bool) func(*Request) (any, error) {
	return func(r *Request) (any, error) {
		touched, err := s.opts.Gateway.Pools.Drain(r.URL.Query().Get("pool"), r.PathValue("backend"), drained)
		return showBackends(touched), err
	}
}

func showBackends(all []upstream.Status) []api.Backend {
	shown := make([]api.Backend, len(all))
	for i, status := range all {
		shown[i] = api.Backend(status)
	}
	return shown
}
