package panel

import (
	"context"
	"net/http"
	"sync"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/describe"
)

const (
	maxReports = 8

	// pageWait is how long a page waits for a report. After that it goes out without, and its script asks again.
	pageWait    = 100 * time.Millisecond
	refreshWait = 20 * time.Second

	// A report that a page could not wait for is reused for this long.
	keepSlow = time.Minute
)

// reports reads usage in the background, since a month of 100,000 users takes longer than a page should.
type reports struct {
	client  *api.Client
	ctx     context.Context
	cancel  func()
	running sync.WaitGroup

	mu  sync.Mutex
	all map[describe.UsageQuery]*report
}

// report's other fields may be read once done is closed.
type report struct {
	done  chan struct{}
	usage *describe.Usage
	err   error
	ended time.Time
}

func newReports(client *api.Client) *reports {
	s := &reports{client: client, all: map[describe.UsageQuery]*report{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

func (s *reports) close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.running.Wait()
}

// get returns nil and no error for a report that is not ready.
func (s *reports) get(r *request, q describe.UsageQuery) (*describe.Usage, error) {
	wait := pageWait
	if r.refresh() != "" {
		wait = refreshWait
	}
	job := s.start(q)
	if job == nil {
		return nil, &api.Error{Status: http.StatusServiceUnavailable, Message: "too many reports are being read; try again in a moment"}
	}
	select {
	case <-job.done:
		return job.usage, job.err
	case <-time.After(wait):
	case <-r.Context().Done():
	}
	return nil, nil
}

// start returns the report for q, or nil if there is no room for it.
func (s *reports) start(q describe.UsageQuery) *report {
	s.mu.Lock()
	defer s.mu.Unlock()
	if job := s.all[q]; job != nil && (job.ended.IsZero() || time.Since(job.ended) < keepSlow) {
		return job
	}
	for other, job := range s.all {
		if !job.ended.IsZero() && (len(s.all) >= maxReports || time.Since(job.ended) >= keepSlow) {
			delete(s.all, other)
		}
	}
	if len(s.all) >= maxReports || s.ctx.Err() != nil {
		return nil
	}
	job := &report{done: make(chan struct{})}
	s.all[q] = job
	s.running.Go(func() {
		started := time.Now()
		job.usage, job.err = describe.ReadUsage(s.ctx, s.client, q)
		s.mu.Lock()
		defer s.mu.Unlock()
		job.ended = time.Now()
		if job.err != nil || job.ended.Sub(started) < pageWait {
			delete(s.all, q)
		}
		close(job.done)
	})
	return job
}
