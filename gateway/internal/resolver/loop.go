package resolver

import (
	"time"

	"mmgate/gateway/internal/resolver/internal/kernel"
)

// Waking a worker, sharing a core with it and being woken in turn costs as much as trying hundreds
// of secrets. So while the queue is short and the workers sleep, an event loop serves it itself,
// between its events.
const (
	loopBacklog = 5 * time.Millisecond   // the most queued work for which no worker is woken
	loopSlice   = 100 * time.Microsecond // how long the loop's other connections wait at a time
	jobOverhead = 20 * time.Microsecond  // what any job costs, for its hints and the removed secrets

	// floodPause is how long after a stranger all jobs go to the workers. A flood must not use up a
	// loop's share of its core, and a worker yields the core.
	floodPause = 50 * time.Millisecond
)

// epoch lets a monotonic time fit in an integer.
var epoch = time.Now()

func (r *Resolver) noteStranger() { r.workersUntil.Store(int64(time.Since(epoch) + floodPause)) }

// Loop is the event loop that owns a Searcher.
type Loop interface {
	// Post runs f on the loop, after the events that are ready.
	Post(f func())
}

// Submit is Resolver.Submit for the handshake that Try has just answered with NeedsScan, and must
// be called on loop. A demoted job starts out as after Job.Demote, so a full queue sheds no better job for it.
func (s *Searcher) Submit(loop Loop, h Handshake, demoted bool, done func(Result)) *Job {
	r := s.resolver
	job := r.newJob(h, done)
	job.demoted = demoted
	job.copied.tried = append(job.copied.tried, s.likely...)
	cost := jobOverhead + s.probe.Cost(r.secrets.current.Load().get(noDomain).len, kernel.Fast)
	short := int(loopBacklog / cost)
	if time.Since(epoch) < time.Duration(r.workersUntil.Load()) {
		short = 0
	}
	if r.queue.putQuietly(job, short) {
		if s.onLoop == nil {
			s.onLoop = newLoopWorker(r, loop)
		}
		s.onLoop.owed++
		s.onLoop.schedule()
	}
	return job
}

// loopWorker is a worker that runs in slices on an event loop.
type loopWorker struct {
	worker
	loop      Loop
	run       func() // slice, bound once
	owed      int    // turns to take, one for each job that woke no worker
	scheduled bool
}

func newLoopWorker(r *Resolver, loop Loop) *loopWorker {
	w := &loopWorker{worker: worker{Searcher: r.NewSearcher()}, loop: loop}
	w.run = w.slice
	return w
}

func (w *loopWorker) schedule() {
	if !w.scheduled && (w.job != nil || w.owed > 0) {
		w.scheduled = true
		w.loop.Post(w.run)
	}
}

func (w *loopWorker) slice() {
	w.scheduled = false
	for began := time.Now(); time.Since(began) < loopSlice && (w.job != nil || w.owed > 0); {
		if w.job != nil {
			w.step()
			continue
		}
		w.owed--
		if job := w.resolver.queue.poll(); job != nil {
			w.beginTurn(job)
		}
	}
	w.schedule()
}
