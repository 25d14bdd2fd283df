package front

import (
	"net/netip"
	"time"

	"mmgate/balancer"
	"mmgate/gateway/internal/limit"
	"mmgate/gateway/internal/metrics"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/telegram"
	"mmgate/gateway/internal/telegram/tagged"
	"mmgate/gateway/internal/users"
)

// session is one TCP client, from accept to close, on one loop. Its socket is first in the hands
// of setup, and then of either pipe or tagged.
type session struct {
	*shard
	in      *Listener
	traffic *metrics.Traffic
	client  netip.AddrPort // the header's source, or else the sender

	setup  *setup
	pipe   relay.Pipe
	tagged *tagged.Client

	place    place
	slot     limit.Slot
	lease    users.Lease
	throttle *limit.Throttle
	backend  *balancer.Backend
	dc       *telegram.Address // the DC address that was dialled, until it has answered
	story    *story            // nil unless something logs this connection

	why  reason.Reason // the first cause for which it was refused, masked or cut
	over bool
}

// arrive takes a new client's socket.
func (sh *shard) arrive(in *Listener, fd int, peer netip.AddrPort) {
	s := &session{shard: sh, in: in, traffic: in.Metrics.Loop(sh.loop.Index()), client: peer, setup: sh.newSetup(fd)}
	in.era.enter()
	s.traffic.Accepted.Add(1)
	s.traffic.Open.Add(1)
	full := sh.g.Metrics.Open.Add(1) > in.era.maxConns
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
	s.in.Metrics.Refused[why].Add(1)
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
			s.closeClient(why)
		}
		s.finish()
	}
}

// closeClient closes a socket that never got to the relay. When the failure is ours or a backend's, a
// clean end would pass for the backend's empty answer.
func (s *session) closeClient(why reason.Reason) {
	switch why {
	case reason.NoBackend, reason.Shutdown, reason.Panic:
		s.loop.Reset(s.setup.fd)
	default:
		s.loop.Close(s.setup.fd)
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
	case relay.PeerLost:
		s.blame(reason.PeerLost)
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
	s.g.Metrics.Open.Add(-1)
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
	s.noteAnswer(up, n)
	s.charge(up, n)
}

// noteAnswer marks a DC's address as good when its first bytes are relayed.
func (s *session) noteAnswer(up bool, n int) {
	if s.dc != nil && !up && n > 0 {
		s.dc.Answered()
		s.dc = nil
	}
}

// charge counts n bytes against the rates and the quota, and bills them at once.
func (s *session) charge(up bool, n int) {
	s.lease.Spend(up, n)
	if s.throttle != nil {
		s.throttle.Spend(up, n)
	}
	s.count(up, n)
}

// Hold implements relay.BillingMeter.
func (s *session) Hold(up bool, n int) {
	s.noteAnswer(up, n)
	s.lease.Hold(up, n)
	if s.throttle != nil {
		s.throttle.Spend(up, n)
	}
}

// Bill implements relay.BillingMeter.
func (s *session) Bill(up bool, n int) {
	s.lease.Bill(up, n)
	s.count(up, n)
}

// count adds to the listener's, the backend's and the access log's counters.
func (s *session) count(up bool, n int) {
	if n <= 0 {
		return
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
