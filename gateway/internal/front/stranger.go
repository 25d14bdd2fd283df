package front

import (
	"errors"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/sni"
)

// turnAway treats the client as a web site's visitor. Nothing has been sent to it, and its input is untouched.
func (s *session) turnAway(why reason.Reason) {
	u := s.setup
	if s.g.Masks.OwnProbe(u.input.Bytes()) {
		s.end(reason.None)
		return
	}
	u.turnedAway = why                              // it counts only at the mask, since the sni pools are there for strangers
	u.stalled = u.stalled || u.stage == awaitOthers // the handshake was whole, and its timer is off
	u.stage = awaitName
	s.readName()
}

// readName sends the client to the pool for its server name, or else to the mask site or the listener's pool.
func (s *session) readName() {
	u := s.setup
	if s.in.names != nil || s.hasManySites() {
		name, err := sni.ServerName(u.input.Bytes())
		if errors.Is(err, sni.ErrShort) && !u.stalled {
			return
		}
		s.noteServerName(name)
		if pool, ok := s.in.names.Lookup(name); ok && err == nil {
			s.dispatch(s.in.era.routes[pool])
			return
		}
	}
	if s.in.Protocol == config.ProtocolMTProto {
		s.mask()
	} else {
		s.dispatch(s.in.to)
	}
}

func (s *session) hasManySites() bool {
	return s.in.Protocol == config.ProtocolMTProto && len(s.in.era.Config.MTProto.Domains) > 0
}

// siteName is the server name in the client's hello, when there are several mask sites to choose from.
func (s *session) siteName() (name string) {
	if s.hasManySites() {
		name, _ = sni.ServerName(s.setup.input.Bytes()) // without one, the primary site serves
	}
	return name
}

// mask connects the client to the mask site.
func (s *session) mask() {
	u, cfg := s.setup, s.in.era.Config
	s.stopReading()
	s.blame(u.turnedAway)
	site := s.g.Masks.Site(s.siteName())
	if !site.Usable() {
		s.end(reason.None)
		return
	}
	if allowance := s.maskAllowance(site); allowance != nil && allowance.Overdrawn(s.loop.Now()) {
		s.why = reason.None // the cause of the masking has been counted
		s.end(reason.MaskedBytes)
		return
	}
	s.g.Metrics.MaskedTotal.Add(1)
	if s.g.Metrics.Masked.Load() >= int64(cfg.Limits.Masked) {
		site.Failed() // the site may have begun to lead back to us
	}
	s.masked.join(s, cfg.Limits.Masked, reason.TooManyMasked)
	s.noteDestination("mask")
	u.site = site
	source := config.SourceGateway // the other sites are not the operator's
	if site.Primary() {
		source = cfg.MTProto.MaskSource
	}
	s.startDial(dialing{addrs: site.Addrs(), path: site.Unix, source: source}, outsideDialTimeout)
}
