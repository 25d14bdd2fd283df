package site

import (
	"net"
	"sync"
	"syscall"
	"time"
)

const (
	corkSize = 256 << 10
	// corkTime bounds the delay, for other answers on the connection and for one that waits for HTTP/2's flow control.
	corkTime = 2 * time.Millisecond
)

var corkBuffers = sync.Pool{New: func() any { return new(make([]byte, 0, corkSize)) }}

// Cork gathers the writes to the visitor's connection until uncork is called. It is for a user's
// large request or answer: HTTP/2 over TLS would make two system calls for each 16 KiB.
// HTTP/2 writes an answer's last frame after the handler has returned, so there the bytes leave with the next write.
func (v *Visitor) Cork() (uncork func()) { return v.conn.socket.cork(v.http2) }

// corkable is a socket whose writes can be gathered. It holds a buffer only while bytes wait in it.
type corkable struct {
	net.Conn

	mu      sync.Mutex
	corks   int
	pending *[]byte
	timer   *time.Timer
}

func (c *corkable) cork(writeFollows bool) (uncork func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.corks++
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.corks--
		if !writeFollows {
			c.flush()
		}
	}
}

func (c *corkable) Write(b []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pending != nil && len(*c.pending)+len(b) > corkSize {
		c.flush()
	}
	switch {
	case c.corks == 0 && c.pending == nil || len(b) > corkSize:
		return c.Conn.Write(b)
	case c.pending == nil:
		c.pending = corkBuffers.Get().(*[]byte)
		c.timer = time.AfterFunc(corkTime, c.expire)
	}
	*c.pending = append(*c.pending, b...)
	if c.corks == 0 {
		c.flush()
	}
	return len(b), nil
}

func (c *corkable) expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flush()
}

// flush closes the socket if it fails, since the writers have been told that their bytes were sent.
func (c *corkable) flush() {
	if c.pending == nil {
		return
	}
	c.timer.Stop()
	if _, err := c.Conn.Write(*c.pending); err != nil {
		c.Close()
	}
	*c.pending = (*c.pending)[:0]
	corkBuffers.Put(c.pending)
	c.pending, c.timer = nil, nil
}

// CloseWrite follows the bytes that wait.
func (c *corkable) CloseWrite() error {
	c.expire()
	return c.Conn.(interface{ CloseWrite() error }).CloseWrite()
}

// SyscallConn lets the data path read the socket's state.
func (c *corkable) SyscallConn() (syscall.RawConn, error) { return c.Conn.(syscall.Conn).SyscallConn() }
