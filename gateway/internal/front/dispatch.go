package front

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"mmgate/balancer"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/telegram"
	"mmgate/gateway/internal/upstream"
)

// outsideDialTimeout is for destinations that have no pool to set one: DCs, mask sites, and those of headers.
const outsideDialTimeout = 10 * time.Second

var (
	errNoBackend   = errors.New("every backend is drained, full, or of the other address family")
	errNoRoute     = errors.New("the listener has no pool for this client; set its key to")
	errDestination = errors.New("the header's destination is not among the allowed ones")
)

// dispatch walks r and its fallbacks until one takes the client. Backends that look dead get their
// turn only when all else has failed.
func (s *session) dispatch(r *route) {
	s.stopReading()
	u := s.setup
	if r == nil {
		s.giveUp(errNoRoute)
		return
	}
	u.first, u.lastResort = r, false
	s.startRoute(r)
}

func (s *session) startRoute(r *route) {
	u := s.setup
	u.route = r
	s.noteDestination(r.name)
	if r.pool == nil {
		s.toTelegram()
		return
	}
	u.request = balancer.Request{
		Client: s.client.Addr(), User: s.userName(),
		PreferFamily: r.settings.Source == config.SourceTransparent && !u.anonymous, OnlyFamily: s.in.era.Config.MMProxy != nil,
	}
	s.nextBackend()
}

func (s *session) nextBackend() {
	u := s.setup
	r := u.route
	switch {
	case u.answered && r.settings.Rekey == nil: // such a worker needs the hello, which we have answered
	case u.lastResort || u.first.fallback == nil:
		s.backend = r.pool.PickAnyway(&u.request)
	default:
		s.backend = r.pool.Pick(&u.request)
	}
	if s.backend == nil {
		s.nextRoute()
		return
	}
	target := s.backend.Target()
	d := dialing{path: target.Path, source: r.settings.Source}
	if target.Path == "" {
		u.target[0] = target.Addr
		d.addrs = u.target[:]
	}
	s.startDial(d, r.settings.ConnectTimeout)
}

func (s *session) nextRoute() {
	u := s.setup
	switch next := u.route.fallback; {
	case next != nil && (!u.lastResort || next.pool != nil):
		if !u.lastResort {
			s.g.Metrics.Fallbacks.Add(1)
		}
		s.startRoute(next)
	case !u.lastResort && u.first.fallback != nil:
		u.lastResort = true
		s.startRoute(u.first)
	case u.failure != nil:
		s.giveUp(u.failure)
	default:
		s.giveUp(errNoBackend)
	}
}

// followHeader dials the destination that the PROXY header names.
func (s *session) followHeader() {
	u := s.setup
	s.stopReading()
	if !s.in.AllowsDestination(u.local) {
		s.traceFailure("failed to establish upstream connection", errDestination)
		s.end(reason.BadDestination)
		return
	}
	u.target[0] = u.local
	s.startDial(dialing{addrs: u.target[:], source: config.SourceTransparent}, outsideDialTimeout)
}

// toTelegram needs the client's opening, which names the DC.
func (s *session) toTelegram() {
	if !s.setup.opened {
		s.answerHello()
	} else if !s.carryTagged() {
		s.dialDC()
	}
}

func (s *session) dialDC() {
	u := s.setup
	u.dc = s.g.DCs.Route(int(u.wire.DC))
	if u.dc.Unknown {
		s.g.Metrics.UnknownDCs.Add(1)
	}
	if socks := s.g.SOCKS(); socks != nil {
		go s.dialThrough(socks, u.dc)
		return
	}
	s.startDial(dialing{addrs: u.dc.Addrs, source: config.SourceGateway}, outsideDialTimeout)
}

// dialThrough runs in a goroutine of its own.
func (s *session) dialThrough(socks *telegram.SOCKS5, dc telegram.Route) {
	ctx, cancel := context.WithTimeout(context.Background(), outsideDialTimeout)
	defer cancel()
	fd, addr, err := socks.Connect(ctx, dc)
	s.loop.PostFor(s, func() {
		switch {
		case !s.over:
			s.dc = dc.Connected(addr)
			s.setup.dial = dialing{source: config.SourceGateway, deadline: s.loop.Now() + outsideDialTimeout}
			s.join(fd, netip.AddrPort{}, err)
			s.dialNext()
		case err == nil:
			s.loop.Close(fd)
		}
	})
}

// connected takes the socket of the dial that won. addr is invalid for a unix socket and through SOCKS5.
func (s *session) connected(fd int, addr netip.AddrPort, ev relay.Events) {
	u := s.setup
	u.server, u.heard = fd, ev
	s.noteBackend(addr)
	s.traceStep("successfully established upstream connection")
	switch {
	case s.backend != nil:
		u.route.pool.Succeeded(s.backend)
	case u.route != nil && addr.IsValid():
		s.dc = u.dc.Connected(addr)
	}
	if s.rekeySecret() != nil && !u.opened {
		s.answerHello()
		return
	}
	s.bridge()
}

// rekeySecret is the secret under which the worker gets this client, or nil for its own bytes.
func (s *session) rekeySecret() *config.Secret {
	if s.backend == nil || s.lease.Account() == nil {
		return nil
	}
	return s.setup.route.settings.Rekey
}

// serverStirred hears from a worker that waits with us for the client's opening. If it tires of
// that, the opening is dispatched anew.
func (s *session) serverStirred(ev relay.Events) {
	if s.setup.heard |= ev; ev.Readable() {
		s.closeServer()
		s.releaseBackend()
	}
}

// dialFailed moves on after every address of a dial has failed.
func (s *session) dialFailed(err error) {
	u := s.setup
	u.failure = err
	failure := upstream.Failure{Err: err}
	if u.dial.borrowed {
		failure.From = s.client.Addr()
	}
	switch {
	case failure.OutOfResources():
		s.traceFailure("failed to establish upstream connection", err)
		s.end(reason.TooManyConns)
	case s.backend != nil:
		u.route.pool.DialFailed(s.backend, failure)
		s.releaseBackend()
		s.nextBackend()
	case u.site != nil:
		if !failure.Local() {
			u.site.Failed()
		}
		s.traceFailure("failed to reach the mask site", err)
		s.end(reason.None)
	case u.route != nil:
		s.nextRoute()
	default:
		s.giveUp(err)
	}
}

func (s *session) giveUp(err error) {
	s.warnUnserved(err)
	if account := s.lease.Account(); account != nil {
		account.Refuse(reason.NoBackend, s.client.Addr(), err.Error())
	}
	s.end(reason.NoBackend)
}
