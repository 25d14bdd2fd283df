package panel

import (
	"context"
	"slices"
	"sync"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/describe/heatmap"
)

const (
	heatRows    = 10
	shortestRow = 1500 * time.Millisecond // a shorter interval would be noise
	keptMinutes = 24 * 60
)

// load follows the gateway's counters: once a minute for the chart of the last day, and as often
// as a page asks for the heat map.
type load struct {
	client *api.Client

	own, fleet series

	mu      sync.Mutex
	minutes []minute // the oldest first
	stop    func()   // nil unless it records
}

// minute is the mean traffic of one, in bytes a second.
type minute struct {
	end      time.Time
	down, up float64
}

// record starts or stops the readings in the background.
func (l *load) record(on bool) {
	l.mu.Lock()
	stop := l.stop
	switch {
	case on && stop == nil:
		ctx, cancel := context.WithCancel(context.Background())
		var running sync.WaitGroup
		running.Go(func() { l.run(ctx) })
		l.stop = func() {
			cancel()
			running.Wait()
		}
	case !on:
		l.stop, l.minutes = nil, nil
	}
	l.mu.Unlock()
	if !on && stop != nil {
		stop()
	}
}

func (l *load) run(ctx context.Context) {
	var meter heatmap.Meter
	ticker := time.NewTicker(time.Minute)
	defer ticker.Stop()
	for first := true; ; first = false {
		if edges, err := l.read(ctx, false); err == nil {
			l.own.add(edges, false)
			row := meter.Add(time.Now(), edges)
			if !first {
				l.addMinute(minute{row.Time, row.Down, row.Up})
			}
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

func (l *load) addMinute(m minute) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.minutes = append(l.minutes[max(len(l.minutes)-keptMinutes+1, 0):], m)
}

func (l *load) history() []minute {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.minutes)
}

func (l *load) read(ctx context.Context, wholeFleet bool) ([]api.Edge, error) {
	if wholeFleet {
		fleet, err := api.Get[api.Fleet](ctx, l.client, "/v1/fleet")
		return fleet.Edges, err
	}
	live, err := api.Get[api.Live](ctx, l.client, "/v1/live")
	return []api.Edge{{Alive: true, Live: &live}}, err
}

// rows takes a reading, and returns the heat map's rows, the newest first.
func (l *load) rows(ctx context.Context, wholeFleet bool) ([]heatmap.Row, error) {
	const fleetPatience = time.Second // the overview must not wait for a Redis that is down
	ctx, cancel := context.WithTimeout(ctx, fleetPatience)
	defer cancel()
	edges, err := l.read(ctx, wholeFleet)
	switch {
	case err != nil:
		return nil, err
	case wholeFleet:
		return l.fleet.add(edges, true), nil
	}
	return l.own.add(edges, false), nil
}

// series is the latest rows of one heat map, which all viewers share.
type series struct {
	mu    sync.Mutex
	meter heatmap.Meter
	last  time.Time
	rows  []heatmap.Row
}

func (s *series) add(edges []api.Edge, wholeFleet bool) []heatmap.Row {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if now.Sub(s.last) < shortestRow {
		return s.rows
	}
	s.meter.Fleet = wholeFleet
	row := s.meter.Add(now, edges)
	if !s.last.IsZero() { // rates need two readings
		s.rows = slices.Concat([]heatmap.Row{row}, s.rows[:min(len(s.rows), heatRows-1)])
	}
	s.last = now
	return s.rows
}
