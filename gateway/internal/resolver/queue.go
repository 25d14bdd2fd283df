package resolver

import (
	"container/heap"
	"container/list"
	"sync"
	"sync/atomic"

	"mmgate/gateway/internal/mtproto"
)

// Job is a handshake that waits for a scan or is being scanned.
type Job struct {
	queue     *queue
	handshake Handshake
	copied    *jobBuffers
	prefix    place
	done      func(Result)
	ended     atomic.Bool // answered or cancelled

	exhaustive bool // it tries every secret, whatever the budget

	// Guarded by queue.mu.
	entry   *list.Element // in its subqueue, or in queue.demoted, while it waits
	demoted bool

	// Owned by the worker that holds the job.
	progress
	search search
}

type jobBuffers struct {
	handshake []byte
	tried     []mtproto.Secret // the hints that the loop has tried
}

// copies holds the buffers of jobs that a worker has finished. As garbage they would outweigh the
// connections that they let in.
var copies = sync.Pool{New: func() any { return new(jobBuffers) }}

// Submit queues a copy of h for a scan, and never blocks. Unless the job is cancelled, done is
// called exactly once with Found, Stranger or Busy. It must not block, and runs on any goroutine:
// a worker's, a loop's, or that of this or a later Submit, when the queue is full.
func (r *Resolver) Submit(h Handshake, done func(Result)) *Job {
	job := r.newJob(h, done)
	r.queue.put(job)
	return job
}

func (r *Resolver) newJob(h Handshake, done func(Result)) *Job {
	copied := copies.Get().(*jobBuffers)
	copied.handshake, copied.tried = append(copied.handshake[:0], h.Bytes...), copied.tried[:0]
	h.Bytes = copied.handshake
	job := &Job{queue: r.queue, handshake: h, copied: copied, done: done}
	_, job.prefix = placesOf(h.From)
	return job
}

// Cancel gives the job up. It reports false if that came too late, and done has been or is being called.
func (j *Job) Cancel() bool {
	if j.ended.Swap(true) {
		return false
	}
	j.queue.mu.Lock()
	defer j.queue.mu.Unlock()
	if j.entry != nil {
		j.queue.unlink(j)
	}
	return true
}

// Demote puts the job behind all others, and makes it the first to be shed. It is for a client that
// has closed its side: most of those have given up, but one may still be waiting for its answer.
func (j *Job) Demote() {
	q := j.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if j.demoted || j.entry == nil {
		j.demoted = true
		return
	}
	q.unlink(j)
	j.demoted = true
	q.link(j)
}

func (j *Job) answer(res Result) {
	if !j.ended.Swap(true) {
		j.done(res)
	}
}

// subqueue is the waiting jobs of one prefix, oldest first.
type subqueue struct {
	jobs list.List
	turn *list.Element // in queue.turns
	rank int           // in queue.longest
}

// queue serves prefixes in turn, one job each, and demoted jobs when no other waits. When it is full
// the oldest demoted job goes, or else the longest subqueue loses its newest.
type queue struct {
	closed atomic.Bool // set under mu

	mu        sync.Mutex
	filled    sync.Cond
	subqueues map[place]*subqueue
	turns     list.List // of *subqueue
	longest   subqueueHeap
	demoted   list.List // of *Job, oldest first
	awake     int       // workers that do not wait in take
	len       int
	limit     int
	shed      uint64
}

func newQueue(workers int) *queue {
	q := &queue{awake: workers, subqueues: make(map[place]*subqueue)}
	q.filled.L = &q.mu
	return q
}

func (q *queue) setLimit(limit int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.limit = limit
}

func (q *queue) stats() (queued int, shed uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.len, q.shed
}

// put adds a new job at the back of its subqueue, or a job whose turn ran out at the front.
func (q *queue) put(job *Job) { q.putQuietly(job, 0) }

// putQuietly is put, but wakes no worker if all sleep and at most short jobs then wait. It reports
// that case, in which the caller must poll for one job.
func (q *queue) putQuietly(job *Job, short int) (quiet bool) {
	q.mu.Lock()
	loser := q.admit(job)
	if loser != nil {
		q.shed++
	}
	quiet = loser == nil && q.awake == 0 && q.len <= short
	q.mu.Unlock()
	if loser != job && !quiet {
		q.filled.Signal()
	}
	if loser != nil {
		loser.answer(Result{Verdict: Busy, Tried: loser.search.Tried})
	}
	return quiet
}

// admit returns the job that has to go, if any.
func (q *queue) admit(job *Job) (loser *Job) {
	if q.closed.Load() {
		return job
	}
	q.link(job)
	if q.len <= q.limit {
		return nil
	}
	loser = q.firstToShed(job.prefix)
	q.unlink(loser)
	return loser
}

// firstToShed picks a job after one from the given prefix has overfilled the queue.
func (q *queue) firstToShed(newest place) *Job {
	if oldest := q.demoted.Front(); oldest != nil {
		return oldest.Value.(*Job)
	}
	heaviest := q.longest[0]
	if own := q.subqueues[newest]; own.jobs.Len() == heaviest.jobs.Len() {
		heaviest = own
	}
	return heaviest.jobs.Back().Value.(*Job)
}

// take waits for the next job, and returns nil once the queue is closed.
func (q *queue) take() *Job {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.len == 0 {
		if q.closed.Load() {
			return nil
		}
		q.awake--
		q.filled.Wait()
		q.awake++
	}
	return q.pop()
}

// poll returns the next job, or nil if none waits.
func (q *queue) poll() *Job {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.len == 0 {
		return nil
	}
	return q.pop()
}

func (q *queue) pop() *Job {
	jobs := &q.demoted
	if turn := q.turns.Front(); turn != nil {
		q.turns.MoveToBack(turn)
		jobs = &turn.Value.(*subqueue).jobs
	}
	job := jobs.Front().Value.(*Job)
	q.unlink(job)
	return job
}

// close makes the workers hand back what they take, which put then answers with Busy.
func (q *queue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed.Store(true)
	q.filled.Broadcast()
}

func (q *queue) link(job *Job) {
	q.len++
	if job.demoted {
		job.enter(&q.demoted)
		return
	}
	l := q.subqueues[job.prefix]
	if l == nil {
		l = new(subqueue)
		l.turn = q.turns.PushBack(l)
		heap.Push(&q.longest, l)
		q.subqueues[job.prefix] = l
	}
	job.enter(&l.jobs)
	heap.Fix(&q.longest, l.rank)
}

// enter puts a new job at the back of jobs, and one whose turn ran out at the front.
func (j *Job) enter(jobs *list.List) {
	if j.tables == nil {
		j.entry = jobs.PushBack(j)
	} else {
		j.entry = jobs.PushFront(j)
	}
}

func (q *queue) unlink(job *Job) {
	entry := job.entry
	job.entry = nil
	q.len--
	if job.demoted {
		q.demoted.Remove(entry)
		return
	}
	l := q.subqueues[job.prefix]
	l.jobs.Remove(entry)
	if l.jobs.Len() > 0 {
		heap.Fix(&q.longest, l.rank)
		return
	}
	heap.Remove(&q.longest, l.rank)
	q.turns.Remove(l.turn)
	delete(q.subqueues, job.prefix)
}

// subqueueHeap is a heap.Interface with the longest subqueue on top.
type subqueueHeap []*subqueue

func (h *subqueueHeap) Len() int           { return len(*h) }
func (h *subqueueHeap) Less(i, j int) bool { return (*h)[i].jobs.Len() > (*h)[j].jobs.Len() }

func (h *subqueueHeap) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].rank, s[j].rank = i, j
}

func (h *subqueueHeap) Push(x any) {
	l := x.(*subqueue)
	l.rank = len(*h)
	*h = append(*h, l)
}

func (h *subqueueHeap) Pop() any {
	last := len(*h) - 1
	l := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return l
}
