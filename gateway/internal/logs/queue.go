package logs

import (
	"bytes"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxQueued bounds the bytes that wait for one output. As much again may be
	// in the write under way.
	maxQueued = 1 << 20
	// gatherTime lets a busy log write many lines with one system call.
	gatherTime = 5 * time.Millisecond
	// flushTimeout bounds the wait for an output that nobody reads.
	flushTimeout = 2 * time.Second
)

// queue is a writer of whole lines that never waits for its output. Lines that
// do not fit, or that the output refuses, are dropped and counted.
type queue struct {
	// onLoss is called on the queue's goroutine, after a write, if lines were lost
	// since the last call. err is that write's.
	onLoss  func(lines uint64, err error)
	dropped *atomic.Uint64

	mu      sync.Mutex
	out     io.Writer
	pending []byte
	lost    uint64
	waiters []chan struct{} // closed once what is pending has been written
	busy    bool            // the goroutine runs; there is none while the log is quiet
	closed  bool

	spare []byte // these two belong to the goroutine
	torn  bool   // a write stopped in the middle of a line
}

func (q *queue) Write(line []byte) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.closed:
	case len(q.pending)+len(line) > maxQueued:
		q.lost++
		q.dropped.Add(1)
		q.wake()
	default:
		q.pending = append(q.pending, line...)
		q.wake()
	}
	return len(line), nil
}

func (q *queue) wake() {
	if !q.busy {
		q.busy = true
		go func() {
			for q.writeBatch() {
				time.Sleep(gatherTime)
			}
		}()
	}
}

// writeBatch writes what is pending, and reports whether to look again.
func (q *queue) writeBatch() bool {
	q.mu.Lock()
	batch, out, lost, waiters := q.pending, q.out, q.lost, q.waiters
	if len(batch) == 0 && lost == 0 && len(waiters) == 0 {
		q.busy = false
		q.mu.Unlock()
		return false
	}
	q.pending, q.spare, q.lost, q.waiters = q.spare[:0], batch, 0, nil
	q.mu.Unlock()

	refused, err := q.send(out, batch)
	q.dropped.Add(refused)
	if lost += refused; lost > 0 {
		q.onLoss(lost, err)
	}
	for _, done := range waiters {
		close(done)
	}
	return true
}

// send returns how many lines of batch did not reach out.
func (q *queue) send(out io.Writer, batch []byte) (refused uint64, err error) {
	newline := []byte{'\n'}
	if q.torn && len(batch) > 0 {
		_, err = out.Write(newline)
		q.torn = err != nil
	}
	for err == nil && len(batch) > 0 {
		// A pipe keeps writes of up to PIPE_BUF bytes whole, which matters when two
		// logs, or two processes during an upgrade, share one.
		const pipeBuf = 4096
		size := bytes.LastIndexByte(batch[:min(len(batch), pipeBuf)], '\n') + 1
		if size == 0 {
			size = len(batch)
		}
		var n int
		n, err = out.Write(batch[:size])
		q.torn = n > 0 && batch[n-1] != '\n'
		batch = batch[n:]
	}
	return uint64(bytes.Count(batch, newline)), err
}

// written returns a channel that is closed once every line so far has been
// written. The caller holds the lock.
func (q *queue) written() <-chan struct{} {
	done := make(chan struct{})
	q.waiters = append(q.waiters, done)
	q.wake()
	return done
}

// redirect sends the lines that are pending, and all later ones, to out. The
// channel is closed once the former output is no longer in use.
func (q *queue) redirect(out io.Writer) <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.out = out
	return q.written()
}

// flush returns a channel that is closed once every line so far has been
// written. With last set, later lines are ignored.
func (q *queue) flush(last bool) <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = q.closed || last
	return q.written()
}

// await waits for a flush, for flushTimeout at most.
func await(done <-chan struct{}) {
	select {
	case <-done:
	case <-time.After(flushTimeout):
	}
}
