package logs

import (
	"log/slog"
	"runtime"
	"sync"
	"time"
)

const (
	sampleWindow = 10 * time.Second
	sampleBurst  = 100  // lines of one kind in a window
	maxKinds     = 1024 // in a window; the rest count as one
)

// sampler lets the first lines of each kind in a window pass, and says at the
// window's end how many more there were.
type sampler struct {
	window time.Duration
	report func(slog.Record)

	mu     sync.Mutex
	counts map[kind]int
	timer  *time.Timer // nil between windows
}

type kind struct {
	level   slog.Level
	message string
}

func newSampler(window time.Duration, report func(slog.Record)) *sampler {
	return &sampler{window: window, report: report, counts: map[kind]int{}}
}

func (s *sampler) pass(level slog.Level, message string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer == nil {
		s.timer = time.AfterFunc(s.window, s.endWindow)
	}
	k := kind{level, message}
	if len(s.counts) >= maxKinds && s.counts[k] == 0 {
		k.message = "(various)"
	}
	s.counts[k]++
	return s.counts[k] <= sampleBurst
}

func (s *sampler) endWindow() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
	var caller [1]uintptr
	runtime.Callers(1, caller[:])
	for k, n := range s.counts {
		if n > sampleBurst {
			r := slog.NewRecord(time.Now(), k.level, "repeated log lines dropped", caller[0])
			r.Add("line", k.message, "dropped", n-sampleBurst)
			s.report(r)
		}
	}
	clear(s.counts)
}
