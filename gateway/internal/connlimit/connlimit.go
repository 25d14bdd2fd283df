// Package connlimit bounds a listener's open connections in such a way that idle
// ones cannot keep a new client out.
package connlimit

import (
	"net"
	"sync"
	"time"
)

// grace is how long a connection may be idle before it can lose its slot. It
// gives each client of a burst the time to send its request.
const grace = 500 * time.Millisecond

// Listener holds a limited number of connections. When it is full, a new one
// takes the slot of the one that has been idle longest, or waits while none is idle.
type Listener struct {
	net.Listener
	limit   int
	changed chan struct{} // a connection has closed
	closed  chan struct{}
	stop    func()

	mu        sync.Mutex
	idleSince map[*Conn]time.Time // zero while the connection is busy
}

// New limits ln. Only one goroutine may call Accept.
func New(ln net.Listener, limit int) *Listener {
	l := &Listener{Listener: ln, limit: limit, changed: make(chan struct{}, 1), closed: make(chan struct{}), idleSince: map[*Conn]time.Time{}}
	l.stop = sync.OnceFunc(func() { close(l.closed) })
	return l
}

// Accept returns a *Conn, which is idle until its Busy is called.
func (l *Listener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &Conn{accepted, l}
	for {
		taken, idlest := l.takeSlot(c)
		if taken {
			return c, nil
		}
		if idlest != nil {
			idlest.Close()
			continue
		}
		select {
		case <-l.changed:
		case <-time.After(grace / 4):
		case <-l.closed:
			return c, nil // it has left the accept queue, so closing it here would drop a client
		}
	}
}

// takeSlot gives c a free slot, or else returns a connection that may be closed to free one.
func (l *Listener) takeSlot(c *Conn) (taken bool, idlest *Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.idleSince) < l.limit {
		l.idleSince[c] = time.Now()
		return true, nil
	}
	oldest := time.Now().Add(-grace)
	for other, since := range l.idleSince {
		if !since.IsZero() && since.Before(oldest) {
			idlest, oldest = other, since
		}
	}
	return false, idlest
}

// Close leaves the connections open.
func (l *Listener) Close() error {
	l.stop()
	return l.Listener.Close()
}

// Conn is a connection that holds a slot until it is closed.
type Conn struct {
	net.Conn
	listener *Listener
}

// Busy keeps the connection from losing its slot until Idle is called.
func (c *Conn) Busy() { c.mark(time.Time{}) }

// Idle says that the connection waits for its next request.
func (c *Conn) Idle() { c.mark(time.Now()) }

func (c *Conn) mark(idleSince time.Time) {
	l := c.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, open := l.idleSince[c]; open {
		l.idleSince[c] = idleSince
	}
}

// Close frees the slot.
func (c *Conn) Close() error {
	err := c.Conn.Close()
	l := c.listener
	l.mu.Lock()
	delete(l.idleSince, c)
	l.mu.Unlock()
	select {
	case l.changed <- struct{}{}:
	default:
	}
	return err
}
