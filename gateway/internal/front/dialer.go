package front

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/routing"
	"mmgate/gateway/internal/telegram"
	"mmgate/gateway/internal/upstream"
	"mmgate/transparent"
)

// maxAttempts bounds the sockets that one client has connecting at a time.
const maxAttempts = 4

// dialer connects to one destination, as Happy Eyeballs does: the next address starts when one has
// failed or has had its head start, and the first to connect wins.
type dialer struct {
	conn     *conn
	addrs    []netip.AddrPort // yet to start
	path     string           // a unix socket, in place of addrs
	source   config.Source
	deadline time.Duration
	timer    relay.Timer
	attempts [maxAttempts]attempt
	count    int               // of attempts in progress
	one      [1]netip.AddrPort // see single

	fd       int            // the connected socket, or -1
	addr     netip.AddrPort // its peer; invalid for a unix socket
	seen     relay.Events   // its events so far
	err      error          // the latest failure
	borrowed bool           // the latest attempt came from the client's address
}

type attempt struct {
	fd   int
	addr netip.AddrPort
}

func (d *dialer) pending() bool   { return d.count > 0 }
func (d *dialer) connected() bool { return d.fd >= 0 }

// single returns a list of one address without allocating.
func (d *dialer) single(addr netip.AddrPort) []netip.AddrPort {
	d.one[0] = addr
	return d.one[:]
}

// start dials the unix socket at path if there is one, and otherwise addrs.
func (d *dialer) start(addrs []netip.AddrPort, path string, source config.Source, timeout time.Duration) {
	d.addrs, d.path, d.source, d.deadline = nil, path, source, d.conn.loop.Now()+timeout
	d.err, d.borrowed = unix.EDESTADDRREQ, false
	if path == "" {
		d.addrs = addrs
	} else {
		fd, err := transparent.DialUnix(path)
		d.add(fd, netip.AddrPort{}, err)
	}
	d.next()
}

// restartTimeout gives what follows the dial its own time. When that is up, the socket is closed.
func (d *dialer) restartTimeout(timeout time.Duration) {
	d.deadline = d.conn.loop.Now() + timeout
	d.conn.loop.Schedule(&d.timer, timeout, d.conn)
}

// next starts one more attempt, if there is an address left, and sets the timer.
func (d *dialer) next() {
	c := d.conn
	for before := d.count; d.count == before && d.count < maxAttempts && len(d.addrs) > 0; d.addrs = d.addrs[1:] {
		fd, err := d.socket(d.addrs[0])
		if (upstream.Failure{Err: err}).OutOfResources() && !c.isStranger() { // a stranger evicts nobody
			evicted := c.evictStranger(reason.TooManyConns)
			if evicted {
				fd, err = d.socket(d.addrs[0])
			}
		}
		d.add(fd, d.addrs[0], err)
	}
	if d.count == 0 {
		c.loop.Cancel(&d.timer)
		return
	}
	wait := d.deadline - c.loop.Now()
	if len(d.addrs) > 0 {
		wait = min(wait, telegram.Stagger)
	}
	c.loop.Schedule(&d.timer, wait, c)
}

// add watches a socket that is connecting, or records why there is none.
func (d *dialer) add(fd int, addr netip.AddrPort, err error) {
	c := d.conn
	if err == nil {
		err = c.loop.Watch(fd, c)
		if err == nil {
			d.attempts[d.count] = attempt{fd, addr}
			d.count++
			return
		}
		c.loop.Close(fd)
	}
	c.record.setBackend(addr, d.path)
	d.err = err
}

// socket starts a TCP connection, from the client's address if the source is transparent.
func (d *dialer) socket(to netip.AddrPort) (int, error) {
	c, u := d.conn, d.conn.setup
	var from transparent.Dialer
	d.borrowed = d.source == config.SourceTransparent && !u.anonymous
	if d.borrowed && upstream.IsLocalClient(c.client.Addr(), to.Addr()) {
		d.borrowed = false
		c.srv.Metrics.OwnAddress.Add(1)
	}
	if d.borrowed {
		from = transparent.Dialer{From: c.client, Mark: routing.SocketMark(c.listener.snapshot.Config, to.Addr(), false)}
	}
	if c.backend != nil || c.pool != nil && c.pool.Hosts != nil {
		from.Bind = &c.pool.Settings.Bind
	} else if u.path != nil && !u.path.Way.IsDirect() {
		from.Bind = &u.path.Way.Bind
	}
	// A rekeyed worker gets nothing until the client has answered our ServerHello.
	from.SpeaksFirst = u.reader.input != nil && (u.handshake.Opened || c.rekeySecret() == nil)
	fd, moved, err := from.TCP(to)
	if moved {
		c.srv.Metrics.MovedPorts.Add(1)
	}
	// A worker would rather have the client without its address than not at all. Another kind of
	// backend may trust localhost, so there the dial fails.
	if errors.Is(err, transparent.ErrFamily) && c.listener.Protocol == config.ProtocolMTProto {
		c.srv.Metrics.OwnAddress.Add(1)
		c.srv.Log.Warn("a backend sees the gateway's address in place of a client's", "backend", to, "error", err)
		d.borrowed = false
		fd, _, err = transparent.Dialer{}.TCP(to)
	}
	return fd, err
}

// ready handles an attempt that has connected or failed.
func (d *dialer) ready(fd int, ev relay.Events) {
	c := d.conn
	i := slices.IndexFunc(d.attempts[:d.count], func(a attempt) bool { return a.fd == fd })
	addr := d.attempts[i].addr
	d.count--
	d.attempts[i] = d.attempts[d.count]
	c.record.setBackend(addr, d.path)
	if ev.Failed() {
		errno, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR) // cannot fail on an open socket
		d.err = unix.Errno(errno)                                          //nolint:gosec // small and positive
		c.loop.Close(fd)
		d.next()
		return
	}
	d.close()
	if addr.IsValid() && !addr.Addr().IsLoopback() { // the kernel reports the death of a process on this host
		_ = transparent.SetKeepAlive(fd, c.listener.Keepalive) // fails only for a dead socket, which the relay will notice
	}
	d.fd, d.addr, d.seen = fd, addr, ev
}

// expire starts the next address, or gives up at the deadline.
func (d *dialer) expire() {
	if d.conn.loop.Now() < d.deadline {
		d.next()
		return
	}
	d.conn.record.setBackend(d.attempts[0].addr, d.path)
	d.close()
	d.err = unix.ETIMEDOUT
}

// close closes every socket that the dialer holds.
func (d *dialer) close() {
	loop := d.conn.loop
	for _, a := range d.attempts[:d.count] {
		loop.Close(a.fd)
	}
	if d.connected() {
		loop.Close(d.fd)
	}
	d.count, d.fd = 0, -1
	loop.Cancel(&d.timer)
}
