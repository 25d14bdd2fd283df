package resolver

import (
	"math"
	"time"

	"mmgate/gateway/internal/resolver/internal/kernel"
)

// stepsPerTurn is how long a job keeps a worker before other prefixes get a turn: some tens of milliseconds.
// Most scans end sooner. Sharing more finely would make every waiting client late, not just the last.
const stepsPerTurn = 2048

// largeTable is the size from which it pays to try a prefix's overflow hints, one secret at a time, before a scan.
const largeTable = 8192

// phase is the part of the search that a job has reached.
type phase uint8

const (
	phaseOverflow  phase = iota // the prefix's overflow hints
	phaseOwnDomain              // the users of the hello's name, if they were too many for the loop
	phaseRemoved
	phaseNoDomain
	phaseOtherDomains // within the budget
	phaseEnd
)

// progress is how far a job's scan has got.
type progress struct {
	tables *tables // nil before its first turn
	phase  phase
	table  table   // the one that is being scanned
	id     tableID // its id, in phaseOtherDomains
	next   int     // the position in it, or the next overflow place
	paid   int     // secrets that the budget has paid for and that are yet to be tried
}

// worker runs one job at a time, in steps of some microseconds.
type worker struct {
	*Searcher
	job   *Job // nil between turns
	steps int  // in this turn
}

// work is a goroutine that serves the queue.
func (r *Resolver) work() {
	w := worker{Searcher: r.NewSearcher()}
	var pacer pacer
	for job := r.queue.take(); job != nil; job = r.queue.take() {
		for w.beginTurn(job); w.job != nil; w.step() {
			pacer.pause()
		}
	}
}

func (w *worker) beginTurn(job *Job) {
	w.job, w.steps = job, 0
	w.begin(job.handshake)
	w.likely = append(w.likely, job.copied.tried...)
	if job.tables == nil {
		job.tables = w.resolver.secrets.current.Load()
	} else {
		w.search = job.search
	}
	if job.queue.closed.Load() {
		return
	}
	// The hints again: an app opens several connections at once, and the first may be in by now.
	exact, prefix := placesOf(job.handshake.From)
	if w.tryPlace(exact, math.MaxInt) || w.tryPlace(prefix, math.MaxInt) {
		w.finish()
	}
}

// step does the next bit of the job, and ends the turn if there is a verdict, time is up, or nobody waits for the answer.
func (w *worker) step() {
	job := w.job
	w.steps++
	switch {
	case job.ended.Load():
		w.release()
	case w.steps > stepsPerTurn || job.queue.closed.Load():
		job.search, w.job = w.search, nil
		job.queue.put(job)
	case w.advance():
		w.finish()
	}
}

// advance tries some more secrets, and reports whether the search is over.
func (w *worker) advance() bool {
	job := w.job
	if job.phase == phaseOverflow && job.next < overflowPlaces && job.tables.secrets >= largeTable {
		job.next++
		return w.tryPlace(job.prefix.overflow(job.next-1), math.MaxInt)
	}
	for job.next >= job.table.len {
		if job.phase == phaseEnd {
			w.conclude()
			return true
		}
		job.table, job.next = w.nextTable(), 0
	}
	from := job.next
	job.next = min(from+max(1, w.probe.Span()/kernel.BatchLen)*kernel.BatchLen, job.table.len)
	job.paid = max(0, job.paid-(job.next-from))
	return w.scan(job.table, from, job.next)
}

// nextTable moves the job on, and returns the table to scan there, which may be empty.
func (w *worker) nextTable() table {
	job, ts := w.job, w.job.tables
	if job.phase == phaseOtherDomains && job.id+1 < ts.ids {
		job.id++
		return ts.get(job.id)
	}
	job.phase++
	switch job.phase {
	case phaseOwnDomain:
		if t, inUse := w.domainTable(job.handshake); inUse && !w.fitsLoop(t) {
			return t
		}
	case phaseRemoved:
		if ts.secrets > ts.removed.len {
			return ts.removed
		}
	case phaseNoDomain:
		return ts.get(noDomain)
	case phaseOtherDomains:
		if !w.payForOtherDomains() {
			w.resolver.skipped.Add(1)
			job.phase = phaseEnd
		}
	default:
	}
	return table{}
}

// payForOtherDomains reports whether the job may go on to try all users with a domain.
func (w *worker) payForOtherDomains() bool {
	job, n := w.job, w.job.tables.withDomain()
	if n == 0 || job.exhaustive {
		return true
	}
	if !w.resolver.budget.take(job.prefix, w.costOfDomains(n), time.Now()) {
		return false
	}
	job.paid = n
	return true
}

// costOfDomains estimates the time to try n users with a domain. A short batch takes nearly as
// long as a full one, so each domain's table wastes half a batch on average.
func (w *worker) costOfDomains(n int) time.Duration {
	ts := w.job.tables
	lanes := ts.withDomain() + int(ts.ids)*kernel.BatchLen/2
	return w.probe.Cost(int(int64(lanes)*int64(n)/int64(ts.withDomain())), kernel.Compact)
}

func (w *worker) finish() {
	job := w.job
	w.release()
	w.resolver.scans.Add(1)
	if w.search.Verdict == Stranger {
		w.resolver.noteStranger()
	}
	job.answer(w.search.Result)
}

// release lets go of a job that will have no more turns.
func (w *worker) release() {
	job := w.job
	if job.phase == phaseOtherDomains && job.tables.withDomain() > 0 && !job.exhaustive {
		w.resolver.budget.refund(job.prefix, w.costOfDomains(job.paid), w.search.Verdict == Found)
	}
	copies.Put(job.copied)
	w.job = nil
}
