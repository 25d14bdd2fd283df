package front

import (
	"errors"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/tlsconn"
)

// handshakeReadSize takes most flights of a handshake in one read.
const handshakeReadSize = 16 << 10

var errClosedInHandshake = errors.New("the peer closed the connection")

// tlsHandshake carries the bytes of one TLS handshake between a socket and the shard's worker. The loop
// keeps the socket, so closing the connection needs nothing of the worker.
type tlsHandshake struct {
	conn   *conn
	fd     int
	seen   *relay.Events // the reader's or the dialer's
	engine *tlsconn.Handshake

	busy    bool          // the worker has a step to do
	unsent  *relay.Buffer // nothing is read until it has gone
	session *tlsconn.Conn // the result, if err is nil
	err     error
}

func (c *conn) newTLSHandshake(fd int, seen *relay.Events) *tlsHandshake {
	c.setup.tls.handshake = &tlsHandshake{conn: c, fd: fd, seen: seen}
	return c.setup.tls.handshake
}

// endTLSHandshake frees the handshake in progress, if there is one.
func (c *conn) endTLSHandshake() {
	h := c.setup.tls.handshake
	if h == nil {
		return
	}
	c.setup.tls.handshake = nil
	c.handshaking.remove(c)
	h.unsent.Free()
	if h.session == nil {
		h.engine.Cancel()
	}
}

func (h *tlsHandshake) step(received []byte) {
	h.busy = true
	h.engine.Step(received)
}

// report takes a step's result, on the worker's goroutine.
func (h *tlsHandshake) report(p tlsconn.Progress) {
	c := h.conn
	c.resume(func() stage {
		if c.setup == nil || c.setup.tls.handshake != h { // it timed out, and another backend was tried
			return stop
		}
		if p.Panic != "" {
			panic(p.Panic)
		}
		h.busy, h.unsent, h.session, h.err = false, h.unsent.Append(p.Output), p.Conn, p.Err
		return c.setup.stage
	})
}

// advance does the I/O that is possible now. It returns neither a session nor an error while the handshake goes on.
func (h *tlsHandshake) advance() (*tlsconn.Conn, error) {
	if h.busy {
		return nil, nil //nolint:nilnil // see above
	}
	h.send()
	switch {
	case h.err != nil:
		return nil, h.err
	case h.unsent != nil:
		return nil, nil //nolint:nilnil // see above
	case h.session != nil:
		return h.session, nil
	}
	return nil, h.receive()
}

// send notes a failure as an event, since what the peer sent before it may still be read.
func (h *tlsHandshake) send() {
	if h.unsent == nil {
		return
	}
	n, errno := relay.Send(h.fd, h.unsent.Bytes())
	h.bill(0, n)
	if errno != 0 && errno != unix.EAGAIN {
		*h.seen |= unix.EPOLLERR
		n = len(h.unsent.Bytes())
	}
	h.unsent = h.unsent.Consume(n)
}

func (h *tlsHandshake) receive() error {
	if !h.seen.Readable() {
		return nil
	}
	b := h.conn.loop.Scratch()[:handshakeReadSize]
	n, errno := relay.Recv(h.fd, b)
	*h.seen = h.seen.AfterRead(h.fd, n, len(b), errno)
	switch {
	case errno == unix.EAGAIN:
		if h.seen.Readable() { // an urgent byte was in the way
			h.conn.loop.Again(h.fd)
		}
		return nil
	case errno != 0:
		return errno
	case n == 0:
		return errClosedInHandshake
	}
	h.bill(n, 0)
	h.step(b[:n])
	return nil
}

func (h *tlsHandshake) bill(received, sent int) {
	if u := h.conn.setup; h.fd == u.reader.fd {
		u.unbilledUp += received
		u.unbilledDown += sent
	}
}
