package tlsconn

import (
	"crypto/tls"
	"fmt"
	"iter"
	"runtime/debug"
	"sync"
	"sync/atomic"
)

// Handshake is a handshake in progress. crypto/tls runs it as a coroutine, which a Worker resumes for
// each piece of input. One goroutine calls its methods.
type Handshake struct {
	// Then, if set before the first step, continues a handshake that has succeeded. It may read and write.
	Then func(*tls.Conn) error

	conn      *Conn
	worker    *Worker
	report    func(Progress)
	admitted  bool // it is ours, or the peer's and has had a step
	cancelled atomic.Bool

	// Only the worker touches these.
	resume func() (struct{}, bool)
	stop   func()
	result Progress
}

// Progress is what one step of a handshake came to.
type Progress struct {
	Output []byte // for the peer; after a failure, an alert
	Conn   *Conn  // not nil: the handshake has succeeded
	Err    error
	Panic  string // with its stack
}

// Server prepares to answer a client. After each Step, the worker's goroutine calls report.
func (w *Worker) Server(config *tls.Config, report func(Progress)) *Handshake {
	c := new(Conn)
	c.tls = tls.Server(&c.wire, config)
	return &Handshake{conn: c, worker: w, report: report}
}

// Client is Server for a connection that we have dialled. Its first step needs no input.
func (w *Worker) Client(config *tls.Config, report func(Progress)) *Handshake {
	c := new(Conn)
	c.tls = tls.Client(&c.wire, config)
	return &Handshake{conn: c, worker: w, report: report, admitted: true}
}

// Step copies bytes from the peer, and has the worker go on with them. The last step must have been reported.
func (h *Handshake) Step(received []byte) {
	h.conn.wire.in = append(h.conn.wire.in, received...)
	h.worker.add(h, h.admitted)
	h.admitted = true
}

// Cancel frees a handshake that has not ended. A step that is under way may still be reported.
func (h *Handshake) Cancel() {
	h.cancelled.Store(true)
	h.worker.add(h, true)
}

func (h *Handshake) advance() {
	if h.cancelled.Load() {
		if h.stop != nil {
			h.stop()
		}
		return
	}
	if h.resume == nil {
		h.resume, h.stop = iter.Pull(h.run)
	}
	h.resume()
	progress := h.result
	progress.Output, h.conn.wire.out = h.conn.wire.out, nil
	h.report(progress)
}

func (h *Handshake) run(await func(struct{}) bool) {
	defer func() {
		if bug := recover(); bug != nil {
			h.result.Panic = fmt.Sprintf("%v\n%s", bug, debug.Stack())
		}
	}()
	growStack(0)
	c := h.conn
	c.wire.await = await
	h.result.Err = c.tls.Handshake()
	if h.result.Err == nil && h.Then != nil {
		h.result.Err = h.Then(c.tls)
	}
	c.wire.await = nil
	if h.result.Err == nil {
		h.result.Conn = c
	}
}

// growStack gives a new goroutine the stack that a handshake needs, while there is little to copy.
// Growing in steps, deep inside crypto/tls, costs a twentieth of a connection's CPU.
//
//go:noinline
func growStack(i int) byte {
	var frame [12 << 10]byte
	return frame[i]
}

// Worker computes one step of a handshake at a time. With one for each event loop, a flood of handshakes
// cannot crowd the loops out of Go's scheduler. The zero value is ready.
type Worker struct {
	mu      sync.Mutex
	running bool
	// Handshakes that have begun go first, so that under overload some still finish.
	begun, fresh []*Handshake
}

func (w *Worker) add(h *Handshake, begun bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if begun {
		w.begun = append(w.begun, h)
	} else {
		w.fresh = append(w.fresh, h)
	}
	if !w.running {
		w.running = true
		go w.run()
	}
}

func (w *Worker) run() {
	for h := w.next(); h != nil; h = w.next() {
		h.advance()
	}
}

func (w *Worker) next() (h *Handshake) {
	w.mu.Lock()
	defer w.mu.Unlock()
	queue := &w.begun
	if len(*queue) == 0 {
		queue = &w.fresh
	}
	if len(*queue) == 0 {
		w.running = false
		return nil
	}
	h, (*queue)[0] = (*queue)[0], nil
	*queue = (*queue)[1:]
	return h
}
