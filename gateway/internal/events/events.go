// Package events finds what webhooks are told: it compares the gateway's health and its users'
// quotas and expiries with what has been reported, and keeps that and the queues in state_dir.
//
// Memory decides, and the files follow when they can, so a full disk holds up no event.
// With no webhook nothing runs.
package events

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/health"
	"mmgate/gateway/internal/webhook"
)

const tick = time.Second

// Options are the parts that a Watcher looks at.
type Options struct {
	Dir   string // state_dir
	Log   *slog.Logger
	Users Users
	Facts func() *health.Facts
}

// Watcher outlives reloads. Its methods may be called from any goroutine.
type Watcher struct {
	*webhook.Sender
	opts Options
	edge atomic.Pointer[string]

	mu              sync.Mutex
	serving, wanted bool
	stop            func() // nil unless it runs
}

// New returns a Watcher that does nothing before Start.
func New(opts Options) *Watcher {
	w := &Watcher{Sender: webhook.NewSender(opts.Log), opts: opts}
	w.edge.Store(new(""))
	return w
}

// Configure puts the webhooks in force. edge is the gateway's name in a fleet, or "".
func (w *Watcher) Configure(endpoints []webhook.Endpoint, edge string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.edge.Store(&edge)
	w.Sender.Configure(endpoints)
	w.wanted = len(endpoints) > 0
	w.converge()
}

// Start says that this process serves. In an upgrade it takes over once the old process has called Close.
func (w *Watcher) Start() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.serving = true
	w.converge()
}

// Close saves what is not yet delivered, for the next process. It may be called again.
func (w *Watcher) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.serving = false
	w.converge()
}

// converge starts or stops the work. The caller holds mu.
func (w *Watcher) converge() {
	switch run := w.serving && w.wanted; {
	case run && w.stop == nil:
		ctx, cancel := context.WithCancel(context.Background())
		var done sync.WaitGroup
		done.Go(func() { w.run(ctx) })
		w.stop = func() {
			cancel()
			done.Wait()
		}
	case !run && w.stop != nil:
		w.stop()
		w.stop = nil
	}
	if w.serving && !w.wanted {
		removeFiles(w.opts.Dir) // or a webhook that is added next year would get all that happened meanwhile
	}
}

func (w *Watcher) run(ctx context.Context) {
	unlock, err := lockDir(ctx, w.opts.Dir)
	if ctx.Err() != nil && err != nil {
		return
	}
	if err != nil {
		w.opts.Log.Warn("state_dir cannot be locked, so an upgrade may repeat or lose events", "error", err)
	} else {
		defer unlock()
	}
	faults := newFaults(w.publish, time.Now())
	users := &userEvents{users: w.opts.Users, sender: w.Sender, publish: w.publish}
	disk := &files{dir: w.opts.Dir, log: w.opts.Log, sender: w.Sender, faults: faults, users: users}
	disk.load()

	var others sync.WaitGroup
	others.Go(func() { w.Run(ctx) })
	// This has a goroutine of its own, so that it goes on while the disk hangs.
	others.Go(func() { everyTick(ctx, func(now time.Time) { faults.update(observe(w.opts.Facts(), now), now) }) })
	everyTick(ctx, func(now time.Time) {
		users.sweepIfDue(ctx, now)
		disk.saveIfDue(now)
	})
	others.Wait()
	disk.save()
}

// everyTick calls fn now, and then each tick until ctx ends.
func everyTick(ctx context.Context, fn func(now time.Time)) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for ctx.Err() == nil {
		fn(time.Now())
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}

// event is something that has happened.
type event struct {
	id, kind string
	subject  string // see webhook.Message
	time     time.Time
	data     any
}

const idPrefix = "evt_"

func randomID() string { return idPrefix + rand.Text() }

func (w *Watcher) message(e event) (webhook.Message, error) {
	body, err := json.Marshal(api.Event[any]{Type: e.kind, Timestamp: e.time.UTC().Truncate(time.Second), Edge: *w.edge.Load(), Data: e.data})
	return webhook.Message{ID: e.id, Type: e.kind, Subject: e.subject, Body: body, Queued: time.Now()}, err
}

func (w *Watcher) publish(e event) {
	m, err := w.message(e)
	if err != nil {
		w.opts.Log.Error("an event cannot be written as JSON", "type", e.kind, "error", err)
		return
	}
	w.Publish(m)
}

// SendTest sends a test event to every webhook, and waits for the answers.
func (w *Watcher) SendTest(ctx context.Context) ([]api.WebhookTest, error) {
	m, err := w.message(event{id: randomID(), kind: api.EventTest, time: time.Now(), data: struct{}{}})
	if err != nil {
		return nil, err
	}
	return w.Test(ctx, m), nil
}
