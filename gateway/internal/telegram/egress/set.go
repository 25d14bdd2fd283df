package egress

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"mmgate/gateway/internal/telegram"
)

// lastMainDC is the last of the DCs that hold accounts. Those are probed from the start, and
// others once a client has asked for them.
const lastMainDC = 5

// A Set is the ways in force, and their state. It outlives reloads, and is safe for concurrent use.
type Set struct {
	log     *slog.Logger
	changed func()
	view    atomic.Pointer[view]
	probe   func(context.Context, *Path) error // tests replace it

	mu sync.Mutex // orders the verdicts and their log lines
}

// A member is a way with what has been learnt and counted of it.
type member struct {
	Way   Way
	table *telegram.Table // each way learns for itself which addresses answer

	clients, misses atomic.Uint64
}

// A view is the outcome of one Configure.
type view struct {
	members []*member
	routes  map[int]*route // by the DCs of telegram.Table
	used    bool
	stop    context.CancelFunc
}

// A route is the paths to one DC, in the operator's order.
type route struct {
	paths []*Path
	watch func() // starts their probes, once
}

// NewSet returns a set that has the direct way alone. It calls changed, from any goroutine, after a
// path has gone up or down.
func NewSet(log *slog.Logger, changed func()) *Set {
	s := &Set{log: log, changed: changed, probe: probe}
	s.view.Store(&view{stop: func() {}})
	s.Configure(nil, telegram.Options{}, false)
	return s
}

// Configure puts ways in force; none is the direct way alone. A way that was there before keeps its
// state. Probes run only if there are several ways and used is true. Calls must not overlap.
func (s *Set) Configure(ways []Way, dcs telegram.Options, used bool) {
	if len(ways) == 0 {
		ways = []Way{{}}
	}
	old := s.view.Load()
	old.stop()
	ctx, stop := context.WithCancel(context.Background())
	v := &view{routes: map[int]*route{}, used: used, stop: stop}
	for _, way := range ways {
		dcs.Dial, dcs.Log = way.Dial, s.log
		m := old.member(way)
		if m == nil {
			m = &member{Way: way, table: telegram.NewTable(dcs)}
		} else {
			m.table.Configure(dcs)
		}
		v.members = append(v.members, m)
	}
	probed := used && len(ways) > 1
	for _, dc := range v.members[0].table.DCs() {
		r := &route{watch: func() {}}
		for _, m := range v.members {
			p := old.routes[dc].path(m.Way)
			if p == nil || !probed {
				p = newPath(m, dc)
			}
			r.paths = append(r.paths, p)
		}
		if probed {
			r.watch = sync.OnceFunc(func() {
				for _, p := range r.paths {
					go p.watch(ctx, s)
				}
			})
		}
		v.routes[dc] = r
	}
	s.view.Store(v)
	for dc, r := range v.routes {
		if isMain(dc) || slices.ContainsFunc(r.paths, func(p *Path) bool { return p.State() != Unknown }) {
			r.watch()
		}
	}
}

func isMain(dc int) bool { return dc >= -lastMainDC && dc <= lastMainDC }

// Close stops the probes.
func (s *Set) Close() { s.view.Load().stop() }

func (v *view) member(way Way) *member {
	if i := slices.IndexFunc(v.members, func(m *member) bool { return m.Way == way }); i >= 0 {
		return v.members[i]
	}
	return nil
}

func (r *route) path(way Way) *Path {
	if r == nil {
		return nil
	}
	if i := slices.IndexFunc(r.paths, func(p *Path) bool { return p.Way == way }); i >= 0 {
		return r.paths[i]
	}
	return nil
}

// find returns the route of a signed DC, which for an unknown one is that of telegram.DefaultDC.
func (v *view) find(dc int) (r *route, known bool) {
	if r = v.routes[dc]; r == nil {
		r = v.routes[max(dc, -dc)]
	}
	if r == nil {
		return v.routes[telegram.DefaultDC], false
	}
	return r, true
}

// Known reports whether a signed DC is built in or configured.
func (s *Set) Known(dc int) bool {
	_, known := s.view.Load().find(dc)
	return known
}

// Paths returns the paths to a signed DC in the operator's order, and whether the DC is known.
// The slice is shared: do not change it. It does not allocate.
func (s *Set) Paths(dc int) (paths []*Path, known bool) {
	r, known := s.view.Load().find(dc)
	r.watch()
	return r.paths, known
}

// Best returns the index of the first path that is not down, or 0 if all are.
func Best(paths []*Path) int {
	return max(slices.IndexFunc(paths, func(p *Path) bool { return p.State() != Down }), 0)
}

// State returns that of one way to a DC. A nil Set knows nothing.
func (s *Set) State(dc int, way Way) State {
	if s == nil {
		return Unknown
	}
	r, _ := s.view.Load().find(dc)
	r.watch()
	if p := r.path(way); p != nil {
		return p.State()
	}
	return Unknown
}

// AnswerWait returns that of the best path to a DC, or 0 if it is the only one or s is nil.
func (s *Set) AnswerWait(dc int) time.Duration {
	if s == nil {
		return 0
	}
	paths, _ := s.Paths(dc)
	if len(paths) == 1 {
		return 0
	}
	return paths[Best(paths)].AnswerWait()
}

// Table returns the addresses as learnt on a way, or nil if that is not in force.
func (s *Set) Table(way Way) *telegram.Table {
	if m := s.view.Load().member(way); m != nil {
		return m.table
	}
	return nil
}

// record takes a probe's result. Nothing else changes a path's state.
func (s *Set) record(p *Path, err error, took time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	was := p.verdict.Load()
	now := &verdict{state: Down, err: err, took: was.took}
	if err == nil {
		now = &verdict{state: Up, took: took}
		p.Answered()
	}
	p.verdict.Store(now)
	switch {
	case now.state == was.state:
		return
	case now.state == Down:
		s.log.Warn("a DC does not answer through a way out", "way", p.Way.String(), "dc", p.dc, "error", err)
	case was.state == Down:
		s.log.Info("a DC answers through a way out again", "way", p.Way.String(), "dc", p.dc)
	}
	s.changed()
}
