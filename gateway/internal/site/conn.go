package site

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/limit"
	"mmgate/gateway/internal/split"
)

const (
	// keepLinger carries a user's connection over the gaps between its requests.
	keepLinger = 10 * time.Second
	// maxUnsent bounds what waits in the kernel for a visitor who does not read.
	maxUnsent = 192 << 10
)

// Client is what the data path knows of a connection that it hands over.
type Client struct {
	Remote, Local netip.AddrPort
	Listener      string
	Input         []byte // has been read already
	Plain         bool   // HTTP without TLS
	ChallengeOnly bool   // the client is refused, unless it asks for an ACME challenge
	KeepAlive     time.Duration
	SplitReply    int                   // the size of the segments that answer a TLS hello; 0 for full ones
	Denies        func(netip.Addr) bool // the listener's access lists; may be nil

	// These two apply unless the connection is kept; see Visitor.Keep.
	Idle     time.Duration   // the longest time without a byte
	Throttle *limit.Throttle // may be nil

	Owner Owner // may be nil
}

// Owner hears what becomes of a Conn. Its methods are called from any goroutine, and must not wait.
type Owner interface {
	// Count is given a stranger's bytes. A user's are counted in the streams that they carry.
	Count(up bool, n int)
	// Kept says that the connection has become a user's, or a stranger's again.
	Kept(bool)
	// Closed is called once. idle says that Client.Idle ran out.
	Closed(idle bool)
}

// Conn is a client's socket as a net.Conn, under the limits for a stranger.
type Conn struct {
	net.Conn
	Client
	socket   corkable      // which Conn is
	records  *recordReader // nil without TLS
	opened   time.Time
	active   atomic.Int64 // when a byte last moved, since opened
	up, down atomic.Uint64
	kept     atomic.Bool

	closed     context.Context
	markClosed context.CancelFunc
	onKeep     func() // set before the connection is served; may be nil

	mu       sync.Mutex // also guards Throttle
	keepers  int
	released time.Time // when the last keeper left
	watchdog *time.Timer
}

// NewConn takes fd, even when it fails.
func NewConn(fd int, client Client) (*Conn, error) {
	_ = unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsent) // a unix socket has no such option
	conn, err := socketConn(fd)
	if err != nil {
		return nil, err
	}
	if tcp, ok := conn.(*net.TCPConn); ok { // package net has replaced the listener's setting with its own
		_ = tcp.SetKeepAliveConfig(net.KeepAliveConfig{Enable: client.KeepAlive > 0, Idle: client.KeepAlive, Count: -1})
		if client.SplitReply > 0 {
			conn = split.NewConn(tcp, client.SplitReply)
		}
	}
	c := &Conn{socket: corkable{Conn: conn}, Client: client, opened: time.Now()}
	c.Conn = &c.socket
	c.closed, c.markClosed = context.WithCancel(context.Background())
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchdog = time.AfterFunc(c.Idle, c.watch)
	return c, nil
}

// socketConn takes fd, even when it fails.
func socketConn(fd int) (net.Conn, error) {
	file := os.NewFile(uintptr(fd), "socket") //nolint:gosec // a descriptor is not negative
	defer file.Close()
	return net.FileConn(file)
}

// overTLS returns the server's side of TLS over c.
func (c *Conn) overTLS(config *tls.Config) *tls.Conn {
	conn := tls.Server(c, config)
	socket, _ := c.socket.SyscallConn() // fails only for a nil connection
	c.records = newRecordReader(conn, socket)
	return conn
}

// RemoteAddr is the client's address, which may have come in a PROXY header.
func (c *Conn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.Remote) }

// LocalAddr is the address that the client connected to.
func (c *Conn) LocalAddr() net.Addr { return net.TCPAddrFromAddrPort(c.Local) }

// Bytes returns what has been read from the socket and written to it.
func (c *Conn) Bytes() (up, down uint64) { return c.up.Load(), c.down.Load() }

func (c *Conn) Read(b []byte) (int, error) {
	if len(c.Input) > 0 {
		n := copy(b, c.Input)
		if c.Input = c.Input[n:]; len(c.Input) == 0 {
			c.Input = nil
		}
		return n, nil
	}
	var from io.Reader = c.Conn
	if c.records != nil && (c.kept.Load() || c.records.lent != nil) {
		from = c.records
	}
	n, err := from.Read(b[:c.allowed(true, len(b))])
	c.moved(true, &c.up, n)
	return n, err
}

func (c *Conn) Write(b []byte) (written int, err error) {
	for written < len(b) && err == nil {
		var n int
		rest := b[written:]
		n, err = c.Conn.Write(rest[:c.allowed(false, len(rest))])
		c.moved(false, &c.down, n)
		written += n
	}
	return written, err
}

// allowed waits until the listener's rate lets some of want bytes move, and returns how many.
func (c *Conn) allowed(up bool, want int) int {
	for c.Throttle != nil && !c.kept.Load() && c.closed.Err() == nil {
		c.mu.Lock()
		n, wait := c.Throttle.Allow(up, want)
		c.mu.Unlock()
		if wait == 0 {
			return n
		}
		time.Sleep(wait)
	}
	return want
}

func (c *Conn) moved(up bool, total *atomic.Uint64, n int) {
	if n <= 0 {
		return
	}
	total.Add(uint64(n))
	c.active.Store(int64(time.Since(c.opened)))
	if c.kept.Load() {
		return
	}
	if c.Throttle != nil {
		c.mu.Lock()
		c.Throttle.Spend(up, n)
		c.mu.Unlock()
	}
	if c.Owner != nil {
		c.Owner.Count(up, n)
	}
}

// CloseWrite lets net/http send a FIN before it closes, so that unread input does not reset its last answer.
func (c *Conn) CloseWrite() error { return c.Conn.(interface{ CloseWrite() error }).CloseWrite() }

// Close may be called more than once.
func (c *Conn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.close(false)
}

func (c *Conn) close(idle bool) error {
	if c.closed.Err() != nil {
		return net.ErrClosed
	}
	c.markClosed()
	c.watchdog.Stop()
	err := c.Conn.Close()
	if c.Owner != nil {
		c.Owner.Closed(idle)
	}
	return err
}

func (c *Conn) keep() (release func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.keepers++
	if !c.kept.Load() && c.closed.Err() == nil {
		c.setKept(true)
		c.watchdog.Reset(keepLinger)
	}
	return sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.keepers--
		c.released = time.Now()
	})
}

func (c *Conn) setKept(kept bool) {
	c.kept.Store(kept)
	if kept && c.onKeep != nil {
		c.onKeep()
	}
	if c.Owner != nil {
		c.Owner.Kept(kept)
	}
}

// watch makes a connection that nobody keeps a stranger's again, and closes a stranger's that is idle.
func (c *Conn) watch() {
	c.mu.Lock()
	defer c.mu.Unlock()
	lingers := keepLinger - time.Since(c.released)
	left := c.Idle - (time.Since(c.opened) - time.Duration(c.active.Load()))
	switch {
	case c.closed.Err() != nil:
	case c.keepers > 0:
		c.watchdog.Reset(keepLinger)
	case c.kept.Load() && lingers > 0:
		c.watchdog.Reset(lingers)
	case c.kept.Load():
		c.setKept(false)
		c.watchdog.Reset(left)
	case left > 0:
		c.watchdog.Reset(left)
	default:
		_ = c.close(true)
	}
}
