package front

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/transparent"
)

// acceptPause is how long a listener rests while descriptors or memory have run out.
const acceptPause = 50 * time.Millisecond

// tcpPort is a port with an acceptor for each socket.
type tcpPort []*acceptor

func (g *Server) newTCPPort(fds []int) (p tcpPort) {
	for i, fd := range fds {
		p = append(p, &acceptor{shard: g.shards[i%len(g.shards)], fd: fd})
	}
	return p
}

func (p tcpPort) each(f func(*acceptor)) {
	for _, a := range p {
		a.loop.Do(func() { f(a) })
	}
}

func (p tcpPort) serve(in *Listener) { p.each(func(a *acceptor) { a.serve(in) }) }

func (p tcpPort) retire() { p.each((*acceptor).stop) }

// close first takes the clients that wait in the kernel, which closing the socket would reset.
func (p tcpPort) close() {
	const mostQueued = 1 << 16 // so that a flood cannot keep us here
	p.each(func(a *acceptor) {
		if a.in != nil {
			a.accept(mostQueued)
		}
		a.stop()
	})
}

// acceptor takes the clients of one listening socket, on its loop.
type acceptor struct {
	*shard
	fd    int
	in    *Listener // nil while stopped
	pause relay.Timer

	lastTurn uint64 // at which clients were waiting
	streak   int    // of such turns before it
}

func (a *acceptor) serve(in *Listener) {
	first := a.in == nil
	a.in = in
	if err := a.setOptions(); err != nil {
		a.g.Log.Warn("a listener's keepalive or transparent setting could not be applied", "listener", in.Name, "error", err)
	}
	if first {
		a.Expire()
	}
}

// setOptions brings a socket from an earlier config, or an earlier process, up to date.
func (a *acceptor) setOptions() error {
	diverted := 0
	if a.in.Transparent {
		diverted = 1
	}
	if a.in.Keepalive == 0 {
		if err := unix.SetsockoptInt(a.fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 0); err != nil {
			return err
		}
	}
	return errors.Join(
		transparent.SetKeepAlive(a.fd, a.in.Keepalive),
		unix.SetsockoptInt(a.fd, unix.SOL_IP, unix.IP_TRANSPARENT, diverted))
}

func (a *acceptor) stop() {
	if a.in != nil {
		a.in = nil
		a.loop.Cancel(&a.pause)
		a.loop.Unwatch(a.fd)
	}
}

// Ready implements relay.Handler. An accept that fails costs nearly as much as one that works, so
// we leave it to the level-triggered socket to say that more clients wait. The number taken at a time
// doubles for as long as it says so at every turn.
func (a *acceptor) Ready(int, relay.Events) {
	const turnsToDouble, mostDoublings = 2, 6
	if a.streak++; a.loop.Turn() != a.lastTurn+1 {
		a.streak = 0
	}
	a.lastTurn = a.loop.Turn()
	if most := 1 << min(a.streak/turnsToDouble, mostDoublings); a.accept(most) < most {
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
		a.arrive(a.in, fd, peer)
	}
	return most
}

// failed makes room, or else rests: the socket stays readable, and the loop would spin on it.
func (a *acceptor) failed(err error) {
	a.g.Metrics.AcceptErrors.Add(1)
	a.g.Log.Error("failed to accept new connection", "listener", a.in.Name, "error", err,
		"cure", "if files have run out, raise the descriptor limit (LimitNOFILE, ulimit -n)")
	if !a.evictStranger(reason.TooManyConns) {
		a.loop.Unwatch(a.fd)
		a.loop.Schedule(&a.pause, acceptPause, a)
	}
}

// Expire implements relay.Expirer: the pause is over.
func (a *acceptor) Expire() {
	if err := a.loop.WatchLevel(a.fd, a); err != nil {
		a.g.Log.Error("a listener cannot be watched", "listener", a.in.Name, "error", err)
		a.loop.Schedule(&a.pause, acceptPause, a)
	}
}

// Abort implements relay.Handler. A panic costs one client, and the listener goes on.
func (a *acceptor) Abort() {}
