package front

import (
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/telegram/tagged"
)

// carryTagged hands the client to the middle proxy links. False: it has no tag, or the tag is off.
func (s *session) carryTagged() bool {
	u := s.setup
	tag := s.lease.Account().AdTag()
	if common := s.in.era.Config.Telegram.AdTag; tag.IsZero() && common != nil {
		tag = [16]byte(*common)
	} else if tag.IsZero() {
		return false
	}
	plan := tagged.Plan{
		FD: u.fd, Seen: u.seen, Session: u.wire, TLS: u.hello, Records: u.records,
		Remote: s.client, Local: s.localAddr(), Tag: tag, Meter: s, KeepAlive: s.in.Keepalive, Idle: s.in.IdleTimeout, Owner: s,
	}
	early := u.input.Bytes()[mtproto.HeaderLen:]
	plan.Early = s.loop.Scratch()[:len(early)]
	plan.Session.Up.XOR(plan.Early, early)
	s.lease.BillTo(config.ToTelegram)
	s.billSetup()
	s.tagged = s.g.Carrier.Carry(s.loop, &plan)
	return s.tagged != nil
}

// Placed implements tagged.Owner.
func (s *session) Placed() { s.dropSetup() }

// Done implements tagged.Owner.
func (s *session) Done(why reason.Reason) {
	if why != reason.None && s.why == reason.None { // a cut that came from elsewhere was noted there
		s.lease.Account().Refuse(why, s.client.Addr(), "")
	}
	s.blame(why)
	s.finish()
}

// Direct implements tagged.Owner.
func (s *session) Direct() {
	u := s.setup
	s.tagged = nil
	s.loop.Rebind(u.fd, s)
	u.seen = relay.Poll(u.fd) // edges may have been lost
	if s.why != reason.None {
		s.end(s.why)
		return
	}
	s.dialDC()
}
