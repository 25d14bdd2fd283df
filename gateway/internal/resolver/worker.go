package resolver

import (
	"math"

	"mmgate/gateway/internal/resolver/internal/kernel"
)

// stepsPerTurn is how long a job keeps a worker before other prefixes get a turn: some tens of milliseconds.
// Most scans end sooner. Sharing more finely would make every client in a crowd late, not just the last.
const stepsPerTurn = 4096

// largeTable is the size from which it pays to try a prefix's annexes, one secret at a time, before a scan.
const largeTable = 8192

// worker runs jobs in steps of some microseconds, and lets its pacer pause between them.
type worker struct {
	*Searcher
	pacer pacer
}

func (r *Resolver) work() {
	w := worker{Searcher: r.NewSearcher()}
	for job := r.queue.take(); job != nil; job = r.queue.take() {
		switch {
		case !r.queue.closed.Load() && w.turn(job):
			r.scans.Add(1)
			copies.Put(job.copied)
			job.answer(w.search.Result)
		case !job.ended.Load():
			r.queue.put(job)
		}
	}
}

// turn works on job for one turn, and reports whether it has a verdict.
func (w *worker) turn(job *Job) bool {
	w.begin(job.handshake)
	if job.tables == nil {
		job.tables = w.resolver.secrets.current.Load()
	} else {
		w.search = job.search
	}
	live, removed := job.tables.live, job.tables.removed
	// The hints again: an app opens several connections at once, and the first may be in by now.
	if w.tryHints(job) {
		return true
	}
	if job.next == 0 && live.len > removed.len {
		if _, over := w.scanSteps(job, removed, 0); over {
			return true
		}
	}
	var over bool
	if job.next, over = w.scanSteps(job, live, job.next); !over && job.next == live.len {
		w.conclude()
		return true
	}
	job.search = w.search
	return over
}

func (w *worker) tryHints(job *Job) bool {
	exact, prefix := placesOf(job.handshake.From)
	if w.tryPlace(exact, math.MaxInt) || w.tryPlace(prefix, math.MaxInt) {
		return true
	}
	if job.next > 0 || job.tables.live.len < largeTable {
		return false
	}
	for n := range annexes {
		if w.tryPlace(prefix.annex(n), math.MaxInt) {
			return true
		}
		w.pacer.pause()
	}
	return false
}

// scanSteps scans t from a position until it has a verdict, the table or the turn ends, or nobody waits for the answer.
func (w *worker) scanSteps(job *Job, t table, from int) (next int, over bool) {
	step := max(1, w.probe.Span()/kernel.GroupLen) * kernel.GroupLen
	for range stepsPerTurn {
		if from == t.len || job.ended.Load() || job.queue.closed.Load() {
			break
		}
		w.pacer.pause()
		to := min(from+step, t.len)
		if w.scan(t, from, to) {
			return to, true
		}
		from = to
	}
	return from, false
}
