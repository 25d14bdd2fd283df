// Package webhook delivers events to HTTP endpoints, signed as Standard Webhooks specifies.
// Each endpoint has a bounded queue and a goroutine of its own, so none can hold up the caller or another.
package webhook

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"sync"

	"mmgate/gateway/api"
)

// Sender holds the queues. Its methods may be called from any goroutine.
type Sender struct {
	log       *slog.Logger
	transport *http.Transport

	mu        sync.Mutex
	endpoints []Endpoint
	receivers []*receiver     // one for each endpoint
	running   context.Context // nil outside Run
	workers   sync.WaitGroup
}

// NewSender returns a Sender with no endpoint.
func NewSender(log *slog.Logger) *Sender { return &Sender{log: log, transport: newTransport()} }

// Configure replaces the endpoints. A queue stays with its URL, or else with its
// place in the list, so that correcting a URL loses nothing.
func (s *Sender) Configure(endpoints []Endpoint) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endpoints = endpoints
	s.assign(s.receivers)
}

// Restore takes in the queues of an earlier process. It comes before Run and Publish.
func (s *Sender) Restore(queues []Queue) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := make([]*receiver, len(queues))
	for i, queue := range queues {
		queue.Messages = slices.DeleteFunc(queue.Messages, func(m *Message) bool { return m == nil })
		old[i] = newReceiver(s.log, queue)
	}
	s.assign(old)
}

// assign gives each endpoint one of the old receivers or a new one, and stops the rest. The caller holds mu.
func (s *Sender) assign(old []*receiver) {
	s.receivers = make([]*receiver, len(s.endpoints))
	for i, endpoint := range s.endpoints {
		if j := slices.IndexFunc(old, func(r *receiver) bool { return r != nil && r.queue.Endpoint == endpoint.id() }); j >= 0 {
			s.receivers[i], old[j] = old[j], nil
		}
	}
	for i, endpoint := range s.endpoints {
		if s.receivers[i] == nil && i < len(old) {
			s.receivers[i], old[i] = old[i], nil
		}
		if s.receivers[i] == nil {
			s.receivers[i] = newReceiver(s.log, Queue{})
		}
		s.receivers[i].configure(endpoint, endpoint.name(i))
	}
	for _, r := range old {
		if r != nil && r.stop != nil {
			r.stop()
		}
	}
	s.startWorkers()
}

// startWorkers needs mu.
func (s *Sender) startWorkers() {
	for _, r := range s.receivers {
		if s.running != nil && r.stop == nil {
			ctx, stop := context.WithCancel(s.running)
			r.stop = stop
			s.workers.Go(func() { r.run(ctx, s.transport) })
		}
	}
}

// Run delivers until ctx ends.
func (s *Sender) Run(ctx context.Context) {
	s.mu.Lock()
	s.running = ctx
	s.startWorkers()
	s.mu.Unlock()

	<-ctx.Done()
	s.mu.Lock()
	s.running = nil
	for _, r := range s.receivers {
		r.stop = nil
	}
	s.mu.Unlock()
	s.workers.Wait()
	s.transport.CloseIdleConnections()
}

// each calls fn with every receiver, under the receiver's lock.
func (s *Sender) each(fn func(*receiver)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.receivers {
		r.mu.Lock()
		fn(r)
		r.mu.Unlock()
	}
}

// Publish queues a message for each endpoint that wants its type.
func (s *Sender) Publish(m Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.receivers {
		r.push(m)
	}
}

// Wants reports whether some endpoint gets one of the types.
func (s *Sender) Wants(types ...string) (wanted bool) {
	s.each(func(r *receiver) { wanted = wanted || slices.ContainsFunc(types, r.endpoint.wants) })
	return wanted
}

// Busy reports whether each working endpoint that wants the type has half a queue to get through.
// A message that can be published later should then wait, so that a burst does not overflow the queues.
func (s *Sender) Busy(eventType string) bool {
	var working, behind int
	s.each(func(r *receiver) {
		if r.endpoint.wants(eventType) && r.failure == nil {
			working++
			if len(r.queue.Messages) >= MaxQueued/2 {
				behind++
			}
		}
	})
	return working > 0 && behind == working
}

// Snapshot returns the queues for Restore, and whether they have changed since the last call.
func (s *Sender) Snapshot() (queues []Queue, changed bool) {
	s.each(func(r *receiver) {
		queue := r.queue
		queue.Messages = slices.Clone(queue.Messages)
		queues, changed, r.unsaved = append(queues, queue), changed || r.unsaved, false
	})
	return queues, changed
}

// Status describes each endpoint.
func (s *Sender) Status() []api.WebhookStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := []api.WebhookStatus{}
	for _, r := range s.receivers {
		all = append(all, r.status())
	}
	return all
}

// Test sends a message to every endpoint once, ahead of its queue. An endpoint that takes it gets its queue at once.
func (s *Sender) Test(ctx context.Context, m Message) []api.WebhookTest {
	s.mu.Lock()
	endpoints, receivers := s.endpoints, slices.Clone(s.receivers)
	s.mu.Unlock()
	results := make([]api.WebhookTest, len(endpoints))
	var posts sync.WaitGroup
	for i, endpoint := range endpoints {
		results[i].Name = endpoint.name(i)
		posts.Go(func() {
			if err := post(ctx, s.transport, endpoint, m.ID, m.Body); err != nil {
				results[i].Error = err.Error()
			} else {
				receivers[i].retryNow()
			}
		})
	}
	posts.Wait()
	return results
}
