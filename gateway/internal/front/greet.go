package front

import (
	"errors"
	"log/slog"
	"net/netip"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/hostaddr"
	"mmgate/gateway/internal/limit"
	"mmgate/gateway/internal/proxyhdr"
	"mmgate/gateway/internal/reason"
)

var errHeaderCut = errors.New("the sender stopped before the end of its header")

// greet finds out the client's address.
func (s *session) greet() {
	switch {
	case s.in.trusts(s.client.Addr()):
		s.startWaiting()
		s.loop.Schedule(&s.setup.timer, s.in.HandshakeTimeout, s)
	case s.in.HeaderOnly:
		s.in.warnOfSender(s.g.Log, s.client.Addr())
		s.traceFailure("connection origin not in allowed subnets", nil)
		s.end(reason.UntrustedSender)
	default:
		s.enter()
	}
}

func (s *session) startWaiting() {
	if s.place.crowd == nil {
		s.waiting.join(s, s.in.era.Config.Limits.Waiting, reason.TooManyWaiting)
	}
}

func (s *session) readHeader() {
	u := s.setup
	h, n, err := proxyhdr.Parse(u.input.Bytes())
	if errors.Is(err, proxyhdr.ErrShort) {
		return
	}
	if err != nil {
		s.refuseHeader(reason.BadHeader, err)
		return
	}
	if err := h.Check(s.client.Addr()); err != nil {
		s.refuseHeader(reason.BadSource, err)
		return
	}
	u.input = u.input.Consume(n)
	u.unbilledUp -= n
	if u.anonymous = h.Local(); !u.anonymous {
		s.client, u.local = h.Source, h.Dest
	}
	s.traceHeader()
	s.enter()
}

func (s *session) headerStalled(why reason.Reason) {
	if why == reason.None && s.setup.input != nil {
		why = reason.BadHeader
	}
	s.refuseHeader(why, errHeaderCut)
}

func (s *session) refuseHeader(why reason.Reason, err error) {
	s.traceFailure("failed to parse PROXY header", err)
	s.end(why)
}

// enter applies the listener's limits, and starts on its protocol.
func (s *session) enter() {
	var why reason.Reason
	if s.slot, why = s.in.admit(s.client.Addr()); why != reason.None {
		s.end(why)
		return
	}
	if s.in.RateUp > 0 || s.in.RateDown > 0 {
		s.throttle = limit.NewThrottle(s.in.RateUp, s.in.RateDown)
	}
	switch u := s.setup; {
	case len(s.in.AllowedDestinations) > 0 && u.local.IsValid():
		s.followHeader()
	case s.in.Protocol == config.ProtocolMTProto:
		s.startWaiting()
		s.await(awaitHandshake)
	case s.in.names != nil:
		s.startWaiting()
		s.await(awaitName)
	default:
		s.dispatch(s.in.to)
	}
}

// trusts reports whether sender must name its client in a header, and is believed.
func (in *Listener) trusts(sender netip.Addr) bool {
	return in.proxies.Contains(sender) || in.OwnSenders && hostaddr.IsOwnNow(sender)
}

// warnOfSender tells of the first sender that go-mmproxy would have served and we refuse. Scanners
// would fill the log with any more.
func (in *Listener) warnOfSender(log *slog.Logger, sender netip.Addr) {
	if !in.OwnSenders {
		return
	}
	in.warnUntrusted.Do(func() {
		log.Warn("refused a sender outside this host and the private networks; if it is your load balancer, list it in a file for -allowed-subnets",
			"sender", sender.String())
	})
}

// denies reports whether the access lists keep a client out.
func (in *Listener) denies(client netip.Addr) bool {
	return in.allowed != nil && !in.allowed.Contains(client)
}

// admit holds a client's address against the access lists and the limits for each address.
func (in *Listener) admit(client netip.Addr) (slot limit.Slot, why reason.Reason) {
	if in.denies(client) {
		return slot, reason.Denied
	}
	slot, verdict := in.limiter.Admit(client, limit.Limits{Conns: in.MaxConnsPerIP, Rate: in.MaxRatePerIP})
	return slot, [...]reason.Reason{limit.TooMany: reason.AddressConns, limit.TooFast: reason.AddressRate}[verdict]
}
