package site

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"os"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	headerTimeout  = time.Minute // for the TLS handshake, and for each request's headers
	idleTimeout    = 75 * time.Second
	drainGrace     = 2 * time.Second
	maxHeaderBytes = 32 << 10

	// HTTP/2 announces its buffer sizes, and any but Go's defaults would mark this program. Those let a
	// connection hold 3 MiB, so only maxRoomy strangers at a time get them, and the rest get small ones.
	maxRoomy    = 64
	smallFrame  = 16 << 10
	smallWindow = 256 << 10
)

// Strangers could fill the log with their failed handshakes.
var discard = log.New(io.Discard, "", 0)

// session is net/http at work on one connection. Each has an http.Server of its own, since sizes and
// a graceful end can be set only for a whole server.
type session struct {
	conn    *Conn
	http    http.Server
	started atomic.Bool // the first request has begun to arrive
}

// Serve takes c, and returns at once.
func (s *Server) Serve(c *Conn) {
	v := s.newSession(c)
	s.mu.Lock()
	s.sessions[v] = struct{}{}
	draining := s.draining
	s.mu.Unlock()
	context.AfterFunc(c.closed, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.sessions, v)
	})
	if draining {
		v.drain()
	}
	go func() {
		conn := net.Conn(c)
		if !c.Plain {
			conn = s.handshake(c)
		}
		_ = v.http.Serve(&oneConn{conn, c.LocalAddr()}) // which returns while the connection is still served
	}()
}

// handshake runs before net/http gets the connection, whose goroutine would keep the large stack.
func (s *Server) handshake(c *Conn) (conn *tls.Conn) {
	defer func() {
		if value := recover(); value != nil {
			s.opts.OnPanic(value, debug.Stack())
			c.Close()
			conn = tls.Server(c, s.tls) // which fails at its first read
		}
	}()
	conn = c.overTLS(s.tls)
	c.SetDeadline(time.Now().Add(headerTimeout))
	_ = conn.Handshake() // net/http gets the same result, answers a failure, and clears the deadline
	return conn
}

func (s *Server) newSession(c *Conn) *session {
	v := &session{conn: c}
	v.http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.serveRequest(c, w, r) })
	v.http.ReadHeaderTimeout, v.http.IdleTimeout, v.http.ErrorLog = headerTimeout, idleTimeout, discard
	v.http.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateActive {
			v.started.Store(true)
		}
	}
	roomy := s.roomy.Add(1)
	leave := sync.OnceFunc(func() { s.roomy.Add(-1) })
	if roomy > maxRoomy || c.Plain {
		leave()
		v.http.MaxHeaderBytes = maxHeaderBytes
		v.http.HTTP2 = &http.HTTP2Config{MaxReadFrameSize: smallFrame, MaxReceiveBufferPerConnection: smallWindow}
		return v
	}
	c.onKeep = leave
	context.AfterFunc(c.closed, leave)
	return v
}

// drain lets open requests finish within drainGrace, and tells the client to send no more.
func (v *session) drain() {
	time.AfterFunc(drainGrace, func() { v.conn.Close() })
	v.http.SetKeepAlivesEnabled(false)
	if v.started.Load() { // Shutdown would drop a first request that is on its way
		_ = v.http.Shutdown(v.conn.closed) // it sends HTTP/2's GOAWAY, and waits for the close
	}
}

// Drain ends every connection gracefully and soon, and those that come later too. It does not wait.
func (s *Server) Drain() {
	for _, v := range s.setDraining(true) {
		go v.drain()
	}
}

// Resume undoes Drain for new connections.
func (s *Server) Resume() { s.setDraining(false) }

// Close cuts every connection.
func (s *Server) Close() {
	for _, v := range s.setDraining(true) {
		v.conn.Close()
	}
	s.current.Load().close()
}

func (s *Server) setDraining(on bool) (open []*session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.draining = on
	return slices.Collect(maps.Keys(s.sessions))
}

// Dial returns a connection to the site's TLS side within this process, for probes.
func (s *Server) Dial() (net.Conn, error) {
	// A net.Pipe has no buffer, and both ends of a TLS handshake may write at once.
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	ours, err := NewConn(fds[0], Client{Idle: headerTimeout})
	if err != nil {
		_ = unix.Close(fds[1])
		return nil, err
	}
	s.Serve(ours)
	return socketConn(fds[1])
}

// oneConn is a net.Listener that has one connection to give.
type oneConn struct {
	conn net.Conn
	addr net.Addr
}

func (l *oneConn) Accept() (net.Conn, error) {
	conn := l.conn
	if conn == nil {
		return nil, net.ErrClosed
	}
	l.conn = nil
	return conn, nil
}

func (l *oneConn) Addr() net.Addr { return l.addr }
func (l *oneConn) Close() error   { return nil }
