package front

import (
	"errors"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/transparent"
)

// acceptPause is how long a listener pauses while descriptors or memory have run out.
const acceptPause = 50 * time.Millisecond

// tcpPort is a port with an acceptor for each socket.
type tcpPort []*acceptor

func (srv *Server) newTCPPort(fds []int, number uint16, firstLoop int) (p tcpPort) {
	for i, fd := range fds {
		p = append(p, &acceptor{shard: srv.shards[(firstLoop+i)%len(srv.shards)], fd: fd, port: number})
	}
	return p
}

func (p tcpPort) each(f func(*acceptor)) {
	for _, a := range p {
		a.loop.Do(func() { f(a) })
	}
}

func (p tcpPort) serve(l *Listener) { p.each(func(a *acceptor) { a.serve(l) }) }

func (p tcpPort) retire() { p.each((*acceptor).stop) }

// close first takes the clients that wait in the kernel, which closing the socket would reset.
func (p tcpPort) close() {
	const mostQueued = 1 << 16 // so that a flood cannot keep us here
	p.each(func(a *acceptor) {
		if a.listener != nil {
			a.accept(mostQueued)
		}
		a.stop()
	})
}

// acceptor takes the clients of one listening socket, on its loop.
type acceptor struct {
	*shard
	fd       int
	port     uint16
	listener *Listener // nil while stopped
	pause    relay.Timer

	lastTurn uint64 // the last turn of the loop at which clients were waiting
	streak   int    // how many such turns came in a row before it
}

func (a *acceptor) serve(l *Listener) {
	first := a.listener == nil
	a.listener = l
	if err := a.setOptions(); err != nil {
		a.srv.Log.Warn("a listener's keepalive or transparent setting could not be applied", "listener", l.Name, "error", err)
	}
	err := transparent.SetCongestionControl(a.fd, l.CongestionControl)
	if err != nil && a.loop.Index() == 0 && a.port == l.Addr.Port { // the other sockets would say the same
		a.srv.Log.Warn("a listener uses the host's default congestion control", "listener", l.Name, "error", err)
	}
	if first {
		a.Expire()
	}
}

// setOptions brings a socket from an earlier config, or an earlier process, up to date.
func (a *acceptor) setOptions() error {
	diverted := 0
	if a.listener.Transparent {
		diverted = 1
	}
	if a.listener.Keepalive == 0 {
		if err := unix.SetsockoptInt(a.fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 0); err != nil {
			return err
		}
	}
	return errors.Join(
		transparent.SetKeepAlive(a.fd, a.listener.Keepalive),
		unix.SetsockoptInt(a.fd, unix.SOL_IP, unix.IP_TRANSPARENT, diverted))
}

func (a *acceptor) stop() {
	if a.listener != nil {
		a.listener = nil
		a.loop.Cancel(&a.pause)
		a.loop.Unwatch(a.fd)
	}
}

// Ready implements relay.Handler. An accept that fails costs nearly as much as one that works, so
// we leave it to the level-triggered socket to say that more clients wait. The number taken at a time
// doubles for as long as it says so at every turn.
func (a *acceptor) Ready(int, relay.Events) {
	const turnsToDouble, mostDoublings = 2, 6
	a.streak++
	if a.loop.Turn() != a.lastTurn+1 {
		a.streak = 0
	}
	a.lastTurn = a.loop.Turn()
	most := 1 << min(a.streak/turnsToDouble, mostDoublings)
	accepted := a.accept(most)
	if accepted < most {
		a.streak = 0
	}
}

// accept takes up to most clients, and returns their number.
func (a *acceptor) accept(most int) int {
	for n := range most {
		fd, peer, err := transparent.Accept(a.fd)
		if err != nil {
			if !errors.Is(err, unix.EAGAIN) {
				a.failed(err)
			}
			return n
		}
		a.open(fd, peer)
	}
	return most
}

// open makes a conn of a new socket, and runs its first stages. The socket has SO_LINGER 0 until a
// clean end, so that the client is reset if this process is killed. The listening socket could pass
// that on for nothing, but an earlier release that took it over would then cut every stream short.
func (a *acceptor) open(fd int, peer netip.AddrPort) {
	relay.SetLingerZero(fd)
	c := &conn{shard: a.shard, listener: a.listener, client: peer}
	c.setup = a.newSetup(c, fd)
	if !a.listener.Transparent { // TPROXY also brings clients of other ports
		c.setup.port = a.port
	}
	c.start(stageSender)
}

// start counts a new conn, and runs it from the given stage.
func (c *conn) start(first stage) {
	l := c.listener
	c.traffic = l.Metrics.Loop(c.loop.Index())
	l.opened(c.loop.Index(), c.client.Addr())
	open := c.srv.Metrics.Open.Add(1) - c.srv.challengers.Load()
	open += (c.srv.webSockets.Load() + 1) / 2 // the limit allows two descriptors for each, and a WEB stream has three
	c.record = newLogRecord(c)
	if open > l.snapshot.maxConns {
		evicted := c.evictStranger(reason.TooManyConns)
		if !evicted && first == stageSender && l.answersChallenges() {
			c.markRefused(reason.TooManyConns)
		} else if !evicted {
			c.close(reason.TooManyConns)
			return
		}
	}
	if err := c.loop.Watch(c.setup.reader.fd, c); err != nil { // the kernel is out of memory, or at max_user_watches
		c.close(reason.TooManyConns)
		return
	}
	c.run(first)
}

// failed frees a descriptor, or else pauses: the socket stays readable, and the loop would spin on it.
func (a *acceptor) failed(err error) {
	a.srv.Metrics.AcceptErrors.Add(1)
	a.srv.Log.Error("failed to accept new connection", "listener", a.listener.Name, "error", err,
		"fix", "if descriptors have run out, raise the descriptor limit (LimitNOFILE, ulimit -n)")
	evicted := a.evictStranger(reason.TooManyConns)
	if !evicted {
		a.loop.Unwatch(a.fd)
		a.loop.Schedule(&a.pause, acceptPause, a)
	}
}

// Expire implements relay.Expirer: the pause is over.
func (a *acceptor) Expire() {
	if err := a.loop.WatchLevel(a.fd, a); err != nil {
		a.srv.Log.Error("a listener cannot be watched", "listener", a.listener.Name, "error", err)
		a.loop.Schedule(&a.pause, acceptPause, a)
	}
}

// Abort implements relay.Handler. A panic costs one client, and the listener goes on.
func (a *acceptor) Abort() {}
