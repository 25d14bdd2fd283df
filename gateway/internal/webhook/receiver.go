package webhook

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"

	"mmgate/gateway/api"
)

// A receiver that is down is tried less and less often, and so is a message that a working one refuses.
const (
	firstPause   = time.Second
	longestPause = 5 * time.Minute
	firstRetry   = 5 * time.Second
	longestRetry = time.Hour // also bounds Retry-After

	// stopGrace is how long an attempt may go on at a stop, so that the next process need not repeat it.
	stopGrace = time.Second
)

// receiver delivers one endpoint's queue, a message at a time.
type receiver struct {
	log  *slog.Logger
	wake chan struct{}
	stop context.CancelFunc // nil unless it runs; guarded by Sender.mu

	mu       sync.Mutex
	endpoint Endpoint
	name     string
	queue    Queue
	unsaved  bool
	failure  error // of the latest attempt
	failures int   // in a row
	resumeAt time.Time
}

func newReceiver(log *slog.Logger, queue Queue) *receiver {
	return &receiver{log: log, queue: queue, wake: make(chan struct{}, 1)}
}

func (r *receiver) configure(endpoint Endpoint, name string) {
	r.mu.Lock()
	r.endpoint, r.name, r.queue.Endpoint, r.unsaved = endpoint, name, endpoint.id(), true
	r.queue.Messages = slices.DeleteFunc(r.queue.Messages, func(m *Message) bool { return !endpoint.wants(m.Type) })
	r.mu.Unlock()
	r.retryNow()
}

// retryNow ends all waiting, since the operator may have fixed the cause.
func (r *receiver) retryNow() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failures, r.resumeAt = 0, time.Time{}
	for _, m := range r.queue.Messages {
		m.retryAt = time.Time{}
	}
	r.signal()
}

func (r *receiver) signal() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

func (r *receiver) push(m Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.endpoint.wants(m.Type) {
		before := r.queue.LastLost
		r.queue.push(&m)
		r.noteLosses(before)
		r.unsaved = true
		r.signal()
	}
}

// noteLosses follows whatever may have lost messages. It logs the first loss after a quiet hour. The caller holds mu.
func (r *receiver) noteLosses(lastLost time.Time) {
	if r.queue.LastLost.Sub(lastLost) > time.Hour {
		r.log.Error("a webhook's oldest events are being dropped; mmgate status counts them", "webhook", r.name)
	}
	r.unsaved = r.unsaved || !r.queue.LastLost.Equal(lastLost)
}

func (r *receiver) run(ctx context.Context, transport http.RoundTripper) {
	attempts, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(stopGrace, abort) })()
	for ctx.Err() == nil {
		m, to, wake := r.next(time.Now())
		if m == nil {
			r.sleep(ctx, wake)
			continue
		}
		err := post(attempts, transport, to, m.ID, m.Body)
		if err == nil || attempts.Err() == nil {
			r.settle(m, err, time.Now())
		}
	}
}

// next is Queue.next, unless the receiver is being left alone.
func (r *receiver) next(now time.Time) (m *Message, to Endpoint, wake time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	before := r.queue.LastLost
	r.queue.giveUp(now)
	r.noteLosses(before)
	if now.Before(r.resumeAt) {
		return nil, to, r.resumeAt
	}
	m, wake = r.queue.next(now)
	return m, r.endpoint, wake
}

func (r *receiver) sleep(ctx context.Context, until time.Time) {
	var due <-chan time.Time
	if !until.IsZero() {
		due = time.After(time.Until(until))
	}
	select {
	case <-ctx.Done():
	case <-r.wake:
	case <-due:
	}
}

// settle takes in the outcome of an attempt.
func (r *receiver) settle(m *Message, err error, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err != nil && r.failure == nil && m.refusals == 0:
		r.log.Warn("a webhook fails, and its events wait", "webhook", r.name, "error", err)
	case err == nil && r.failure != nil:
		r.log.Info("a webhook works again", "webhook", r.name)
	}
	r.failure = err
	if err == nil {
		r.queue.remove(m)
		r.queue.Delivered++
		r.failures, r.unsaved = 0, true
		return
	}
	answer, answered := errors.AsType[*statusError](err)
	var pause time.Duration
	switch {
	case answered && answer.aboutTheEvent():
		m.retryAt, pause = now.Add(backOff(firstRetry, m.refusals, longestRetry)), firstPause
		m.refusals++
	case answered && answer.status == http.StatusGone:
		pause = longestRetry
	default:
		pause = backOff(firstPause, r.failures, longestPause)
		r.failures++
	}
	if answered {
		pause = max(pause, min(answer.retryAfter, longestRetry))
	}
	r.resumeAt = now.Add(pause)
}

// backOff doubles first for each earlier failure. It takes off up to a quarter, so that edges do not come back together.
func backOff(first time.Duration, earlier int, longest time.Duration) time.Duration {
	wait := min(first<<min(earlier, 20), longest)
	return wait - rand.N(wait/4)
}

func (r *receiver) status() api.WebhookStatus {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := api.WebhookStatus{Name: r.name, Queued: len(r.queue.Messages), Delivered: r.queue.Delivered, Lost: r.queue.Lost}
	if s.Lost > 0 {
		s.LastLost = new(r.queue.LastLost.UTC())
	}
	if r.failure != nil && s.Queued > 0 {
		s.Error = r.failure.Error()
	}
	return s
}
