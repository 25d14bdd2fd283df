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
	"mmgate/gateway/internal/telegram"
	"mmgate/gateway/internal/upstream"
	"mmgate/netsetup"
	"mmgate/transparent"
)

// maxRacing bounds the sockets that one client has connecting at a time.
const maxRacing = 4

// dialing is a race among one destination's addresses: the next starts when one fails or has had
// its head start. It ends in session.connected or session.dialFailed.
type dialing struct {
	addrs  []netip.AddrPort // yet to start
	path   string           // a unix socket, in place of addrs
	source config.Source

	deadline time.Duration
	racing   [maxRacing]attempt
	count    int
	err      error // the latest failure
	borrowed bool  // the latest attempt came from the client's address
}

type attempt struct {
	fd   int
	addr netip.AddrPort
}

func (s *session) startDial(d dialing, timeout time.Duration) {
	d.deadline, d.err = s.loop.Now()+timeout, unix.EDESTADDRREQ
	s.setup.dial = d
	if d.path != "" {
		fd, err := transparent.DialUnix(d.path)
		s.setup.dial.addrs = nil
		s.join(fd, netip.AddrPort{}, err)
	}
	s.dialNext()
}

// dialNext starts one more address, if there is one, and sets the timer for what comes next.
func (s *session) dialNext() {
	d := &s.setup.dial
	for before := d.count; d.count == before && d.count < maxRacing && len(d.addrs) > 0; d.addrs = d.addrs[1:] {
		fd, err := s.dialTCP(d.addrs[0])
		if (upstream.Failure{Err: err}).OutOfResources() && s.place.crowd == nil && s.evictStranger(reason.TooManyConns) {
			fd, err = s.dialTCP(d.addrs[0])
		}
		s.join(fd, d.addrs[0], err)
	}
	if d.count == 0 {
		s.loop.Cancel(&s.setup.timer)
		s.dialFailed(d.err)
		return
	}
	wait := d.deadline - s.loop.Now()
	if len(d.addrs) > 0 {
		wait = min(wait, telegram.Stagger)
	}
	s.loop.Schedule(&s.setup.timer, wait, s)
}

// join enters a new socket in the race.
func (s *session) join(fd int, addr netip.AddrPort, err error) {
	d := &s.setup.dial
	if err == nil {
		if err = s.loop.Watch(fd, s); err == nil {
			d.racing[d.count] = attempt{fd, addr}
			d.count++
			return
		}
		s.loop.Close(fd)
	}
	s.noteBackend(addr)
	d.err = err
}

func (s *session) dialTCP(to netip.AddrPort) (int, error) {
	var dialer transparent.Dialer
	d := &s.setup.dial
	d.borrowed = d.source == config.SourceTransparent && !s.setup.anonymous
	if d.borrowed && upstream.IsLocalClient(s.client.Addr(), to.Addr()) {
		d.borrowed = false
		s.g.Metrics.OwnAddress.Add(1)
	}
	if d.borrowed {
		dialer = transparent.Dialer{From: s.client, Mark: netsetup.SocketMark(s.in.era.Config.Mark, to.Addr(), false)}
	}
	// A rekeyed worker gets nothing before the client has answered our ServerHello.
	dialer.SpeaksFirst = s.setup.input != nil && (s.setup.opened || s.rekeySecret() == nil)
	fd, moved, err := dialer.TCP(to)
	if moved {
		s.g.Metrics.MovedPorts.Add(1)
	}
	// A worker would rather have the client without its address than not at all. Another kind of
	// backend may trust localhost, so there the dial fails.
	if errors.Is(err, transparent.ErrFamily) && s.in.Protocol == config.ProtocolMTProto {
		s.g.Metrics.OwnAddress.Add(1)
		s.g.Log.Warn("a backend sees the gateway's address in place of a client's", "backend", to, "error", err)
		d.borrowed = false
		fd, _, err = transparent.Dialer{}.TCP(to)
	}
	return fd, err
}

// dialEnded hears that one of the racing sockets has connected or failed.
func (s *session) dialEnded(fd int, ev relay.Events) {
	d := &s.setup.dial
	i := slices.IndexFunc(d.racing[:d.count], func(a attempt) bool { return a.fd == fd })
	addr := d.racing[i].addr
	d.count--
	d.racing[i] = d.racing[d.count]
	if ev.Failed() {
		errno, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR) // cannot fail on an open socket
		d.err = unix.Errno(errno)                                          //nolint:gosec // small and positive
		s.noteBackend(addr)
		s.loop.Close(fd)
		s.dialNext()
		return
	}
	s.abandonDials()
	if addr.IsValid() && !addr.Addr().IsLoopback() { // a process on this host cannot vanish unheard
		_ = transparent.SetKeepAlive(fd, s.in.Keepalive) // fails only for a socket that has died, which the relay learns
	}
	s.connected(fd, addr, ev)
}

func (s *session) dialOverdue() {
	if d := &s.setup.dial; s.loop.Now() >= d.deadline {
		s.noteBackend(d.racing[0].addr)
		s.abandonDials()
		s.dialFailed(unix.ETIMEDOUT)
		return
	}
	s.dialNext()
}

func (s *session) abandonDials() {
	d := &s.setup.dial
	for _, a := range d.racing[:d.count] {
		s.loop.Close(a.fd)
	}
	d.count = 0
	s.loop.Cancel(&s.setup.timer)
}
