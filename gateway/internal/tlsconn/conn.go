// Package tlsconn runs crypto/tls on bytes in memory, so that an event loop can do all the I/O. A
// connection has a goroutine only during its handshake.
package tlsconn

import (
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"time"
)

const (
	maxPlaintext = 16 << 10 // of one record
	// maxReplies bounds our answers to the peer's key updates, which wait for the next Seal.
	maxReplies = 16 << 10
)

var errTooManyReplies = errors.New("tls: too many key updates")

// Conn is one end of a TLS connection. Once its Handshake has succeeded, it implements relay.Session.
type Conn struct {
	tls     *tls.Conn
	wire    wire
	buffers buffers
}

// Adopt takes over a connection whose handshake was made elsewhere, and that has no content unread.
// The caller must put the returned wire in place of the socket below it.
func Adopt(conn *tls.Conn) (*Conn, net.Conn) {
	c := &Conn{tls: conn}
	return c, &c.wire
}

// State describes the finished handshake.
func (c *Conn) State() tls.ConnectionState { return c.tls.ConnectionState() }

// Open appends to dst the content of every record that received completes, and keeps the start of the
// next. The error is io.EOF after close_notify.
func (c *Conn) Open(dst, received []byte) ([]byte, error) {
	if len(c.wire.in) > 0 { // it came with the end of the handshake
		received = append(c.wire.in, received...)
	}
	c.wire.in = received
	c.buffers.lend(c.tls)
	var err error
	for err == nil {
		var n int
		dst = slices.Grow(dst, maxPlaintext)
		n, err = c.tls.Read(dst[len(dst):cap(dst)])
		dst = dst[:len(dst)+n]
	}
	c.wire.in = nil
	c.buffers.reclaim(c.tls)
	switch {
	case !errors.Is(err, errWouldBlock):
		return dst, err
	case len(c.wire.out) > maxReplies:
		return dst, errTooManyReplies
	}
	return dst, nil
}

// Seal appends to dst the records that carry plain, and close_notify if it is the last.
func (c *Conn) Seal(dst, plain []byte, last bool) ([]byte, error) {
	c.wire.out = append(dst, c.wire.out...)
	_, err := c.tls.Write(plain)
	if last && err == nil {
		err = c.tls.CloseWrite()
	}
	dst, c.wire.out = c.wire.out, nil
	return dst, err
}

// wouldBlock is a temporary net.Error. After one of those, crypto/tls's Read keeps what it has of a
// record, and can be called again. Its handshake cannot.
type wouldBlock struct{}

var errWouldBlock net.Error = wouldBlock{}

func (wouldBlock) Error() string   { return "no more bytes yet" }
func (wouldBlock) Timeout() bool   { return true }
func (wouldBlock) Temporary() bool { return true }

// wire is the net.Conn below crypto/tls. It never returns io.EOF, which crypto/tls would pass on as if
// close_notify had come.
type wire struct {
	in, out []byte
	await   func(struct{}) bool // suspends the handshake until there is input; nil afterwards
}

func (w *wire) Read(b []byte) (int, error) {
	for len(w.in) == 0 {
		if w.await == nil {
			return 0, errWouldBlock
		}
		resumed := w.await(struct{}{})
		if !resumed {
			return 0, net.ErrClosed
		}
	}
	n := copy(b, w.in)
	w.in = w.in[n:]
	return n, nil
}

func (w *wire) Write(b []byte) (int, error) {
	w.out = append(w.out, b...)
	return len(b), nil
}

func (*wire) Close() error                     { return nil }
func (*wire) LocalAddr() net.Addr              { return new(net.TCPAddr) }
func (*wire) RemoteAddr() net.Addr             { return new(net.TCPAddr) }
func (*wire) SetDeadline(time.Time) error      { return nil }
func (*wire) SetReadDeadline(time.Time) error  { return nil }
func (*wire) SetWriteDeadline(time.Time) error { return nil }
