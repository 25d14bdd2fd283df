package front

import (
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
)

// readSize is the size of one read. No stage asks for more once it has its protocol's largest
// message, so a reader holds at most that message and one read.
const readSize = 4096

// reader collects a client's first bytes for the stages that need them, and times the client.
type reader struct {
	conn  *conn
	fd    int
	seen  relay.Events  // since the last read that emptied the socket
	input *relay.Buffer // read and not yet passed on; nil when empty

	active  bool // the current stage wants bytes
	timer   relay.Timer
	started time.Duration // when handshake_timeout began to run, or zero

	final   bool          // no more bytes will come
	timeout reason.Reason // which timeout made it final; None if the client closed its side
}

// start begins a stage that needs bytes. The client has first_byte_timeout to begin and then
// handshake_timeout in all, so sending slowly buys no time.
func (r *reader) start() {
	c := r.conn
	r.active, r.started = true, 0
	if r.seen.Readable() { // the edge came while nothing was being read
		c.loop.Again(r.fd)
	}
	if r.input == nil {
		c.loop.Schedule(&r.timer, c.listener.FirstByteTimeout, c)
	} else {
		r.startTimeout()
	}
}

func (r *reader) startTimeout() {
	c := r.conn
	r.active, r.started = true, c.loop.Now()
	c.loop.Schedule(&r.timer, c.listener.HandshakeTimeout, c)
}

// finish ends the reading, and with it the time in which the client can be evicted as unidentified.
func (r *reader) finish() {
	c := r.conn
	r.active = false
	c.loop.Cancel(&r.timer)
	c.waiting.remove(c)
}

// ready is false during a TLS handshake, which does its own reading.
func (r *reader) ready() bool {
	return r.active && !r.final && r.seen.Readable() && r.conn.setup.tls.handshake == nil
}

// read reads once. It returns the current stage if there is news for it.
func (r *reader) read() stage {
	c, u := r.conn, r.conn.setup
	b := c.loop.Scratch()[:readSize]
	n, errno := relay.Recv(r.fd, b)
	r.seen = r.seen.AfterRead(r.fd, n, len(b), errno)
	switch {
	case errno == unix.EAGAIN:
		return stop
	case errno != 0:
		return c.close(reason.None)
	case n == 0:
		r.final = true
		return u.stage
	}
	u.unbilledUp += n
	payload, err := u.handshake.Unwrap(b[:n])
	if err != nil {
		return c.close(reason.BadProtocol)
	}
	r.input = r.input.Append(payload)
	if r.started == 0 {
		r.startTimeout()
	}
	return u.stage
}

func (r *reader) expire() {
	r.final, r.timeout = true, reason.SlowHandshake
	if r.started == 0 {
		r.timeout = reason.Silent
	}
}

// needMore waits for more bytes, or closes the connection if none will come.
func (r *reader) needMore() stage {
	if r.final {
		return r.conn.close(r.timeout)
	}
	return stop
}
