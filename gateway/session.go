package gateway

import (
	"net/netip"
	"time"

	"mmgate/balancer"
	"mmgate/gateway/internal/gate"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/tally"
	"mmgate/gateway/internal/telegram/tagged"
	"mmgate/gateway/internal/users"
)

// session is one TCP client, from accept to close, on one loop. Its socket is first in the hands
// of setup, and then of either pipe or tagged.
type session struct {
	*shard
	in      *entrance
	traffic *tally.Traffic
	client  netip.AddrPort // the header's source, or else the sender

	setup  *setup
	pipe   relay.Pipe
	tagged *tagged.Client

	place    place
	slot     gate.Slot
	lease    users.Lease
	throttle *gate.Throttle
	backend  *balancer.Backend
	story    *story // nil unless something logs this connection

	why  reason.Reason // the first cause for which it was refused, masked or cut
	over bool
}

// arrive takes a new client's socket.
func (sh *shard) arrive(in *entrance, fd int, peer netip.AddrPort) {
	s := &session{shard: sh, in: in, traffic: in.tally.Loop(sh.loop.Index()), client: peer, setup: sh.newSetup(fd)}
	in.era.enter()
	s.traffic.Accepted.Add(1)
	s.traffic.Open.Add(1)
	full := sh.g.tally.Open.Add(1) > in.era.maxConns
	s.beginStory()
	if full && !sh.evictStranger(reason.TooManyConns) || sh.loop.Watch(fd, s) != nil {
		s.end(reason.TooManyConns)
		return
	}
	s.greet()
}

// blame counts why the client does not get what it came for. Only the first cause counts.
func (s *session) blame(why reason.Reason) {
	if s.why != reason.None || why == reason.None {
		return
	}
	s.why = why
	s.in.tally.Refused[why].Add(1)
	s.warnIfFull(why)
}

// end closes the connection, at any stage.
func (s *session) end(why reason.Reason) {
	if s.over {
		return
	}
	s.blame(why)
	switch {
	case s.tagged != nil:
		s.tagged.Cut(why)
	case s.pipe.Running():
		s.pipe.Abort()
	default:
		if s.setup != nil {
			s.billSetup()
			s.loop.Close(s.setup.fd)
		}
		s.finish()
	}
}

// Abort implements relay.Aborter.
func (s *session) Abort() { s.end(s.abortCause()) }

func (s *session) abortCause() reason.Reason {
	if s.loop.Stopping() {
		return reason.Shutdown
	}
	return reason.Panic
}

// Cut implements users.Cutter, for any goroutine.
func (s *session) Cut(why reason.Reason) { s.loop.PostFor(s, func() { s.end(why) }) }

// Ended implements relay.Owner.
func (s *session) Ended(how relay.Outcome) {
	switch how {
	case relay.TimedOut:
		s.blame(reason.Idle)
	case relay.Garbled:
		s.blame(reason.BadProtocol)
	case relay.Aborted:
		s.blame(s.abortCause())
	case relay.Finished, relay.Broken:
	}
	s.finish()
}

// finish gives back all that the session held. The client's socket is closed already.
func (s *session) finish() {
	s.over = true
	s.dropSetup()
	s.endStory()
	s.place.leave()
	s.slot.Release()
	s.lease.Release()
	s.releaseBackend()
	s.traffic.Open.Add(-1)
	s.in.era.leave()
	s.g.tally.Open.Add(-1)
}

func (s *session) releaseBackend() {
	if s.backend != nil {
		s.backend.Release()
		s.backend = nil
	}
}

// userName is empty for a client that is not a user.
func (s *session) userName() string {
	if account := s.lease.Account(); account != nil {
		return account.Name()
	}
	return ""
}

// Allow implements relay.Meter: the listener's rate, then the user's rate and quota.
func (s *session) Allow(up bool, want int) (n int, wait time.Duration) {
	if s.throttle != nil {
		if want, wait = s.throttle.Allow(up, want); want == 0 {
			return 0, wait
		}
	}
	return s.lease.Allow(up, want)
}

// Spend implements relay.Meter.
func (s *session) Spend(up bool, n int) {
	s.lease.Spend(up, n)
	if n <= 0 {
		return
	}
	if s.throttle != nil {
		s.throttle.Spend(up, n)
	}
	var sent, received uint64
	if up {
		sent = uint64(n)
		s.traffic.Up.Add(int64(n))
	} else {
		received = uint64(n)
		s.traffic.Down.Add(int64(n))
	}
	if s.backend != nil {
		s.backend.AddBytes(sent, received)
	}
	if s.story != nil {
		s.story.entry.Up += sent
		s.story.entry.Down += received
	}
}
