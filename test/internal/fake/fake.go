// Package fake has the servers that tests put behind the gateway: a Telegram
// DC, a worker, echo backends and a mask site.
//
// Each serves a listener that the test made, usually with lab's Host.Listen,
// and stops when the test ends.
package fake

import (
	"net"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"mmgate/test/internal/lab"
)

// A Server runs a handler for each connection.
type Server struct {
	listener net.Listener
	handlers sync.WaitGroup

	mu   sync.Mutex
	open map[net.Conn]struct{} // nil after Close
}

// Serve calls handle for each connection, and closes it afterwards.
func Serve(t testing.TB, ln net.Listener, handle func(net.Conn)) *Server {
	s := &Server{listener: ln, open: map[net.Conn]struct{}{}}
	s.handlers.Go(func() {
		for {
			conn, err := ln.Accept()
			if err != nil || !s.track(conn) {
				return
			}
			s.handlers.Go(func() {
				defer s.forget(conn)
				handle(conn)
			})
		}
	})
	t.Cleanup(s.Close)
	return s
}

func (s *Server) track(conn net.Conn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil {
		conn.Close()
		return false
	}
	s.open[conn] = struct{}{}
	return true
}

func (s *Server) forget(conn net.Conn) {
	conn.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.open, conn)
}

// Addr returns the address that the server listens on.
func (s *Server) Addr() string { return s.listener.Addr().String() }

// Open returns how many connections are being served.
func (s *Server) Open() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.open)
}

// Close ends the listener and every connection, and waits for the handlers.
func (s *Server) Close() {
	stopListening(s.listener)
	s.listener.Close()
	s.mu.Lock()
	for conn := range s.open {
		conn.Close()
	}
	s.open = nil
	s.mu.Unlock()
	s.handlers.Wait()
}

// stopListening refuses clients at once. Closing alone may not: while another test starts a process,
// that process holds a copy of the socket, and whoever connects meanwhile is accepted and then reset.
func stopListening(ln net.Listener) {
	if tcp, ok := ln.(*net.TCPListener); ok {
		raw, _ := tcp.SyscallConn()                                                    // fails only for a nil listener
		_ = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_RD) }) // it may be closed already
	}
}

// A Record lists what a server has seen, in order.
type Record[T any] struct {
	mu    sync.Mutex
	items []T
}

func (r *Record[T]) add(item T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.items = append(r.items, item)
}

// All returns the entries so far.
func (r *Record[T]) All() []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.items)
}

// Len returns the number of entries so far.
func (r *Record[T]) Len() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.items)
}

// Last returns the latest entry, waiting for a first one if need be.
func (r *Record[T]) Last(t testing.TB) T {
	t.Helper()
	lab.Eventually(t, "a connection to the fake", func() bool { return r.Len() > 0 })
	all := r.All()
	return all[len(all)-1]
}
