package gateway

import (
	"fmt"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/replay"
	"mmgate/gateway/internal/resolver"
	"mmgate/gateway/internal/users"
)

// readHandshake starts the search for the user once the handshake is whole.
func (s *session) readHandshake() {
	u := s.setup
	h := resolver.Handshake{From: s.client.Addr()}
	switch mtproto.Classify(u.input.Bytes(), s.in.era.modes) {
	case mtproto.NeedMore:
		return
	case mtproto.Stranger:
		s.turnAway(reason.Stranger)
		return
	case mtproto.Opening:
		h.Kind, h.Bytes = resolver.Opening, u.opening()[:]
	case mtproto.Hello:
		u.hello = true
		h.Kind = resolver.Hello
		h.Bytes, _ = s.clientHello()
	}
	s.stopReading()
	quick := s.searcher.Try(h)
	if quick.Verdict != resolver.NeedsScan {
		s.found(quick)
		return
	}
	u.job = s.g.resolver.Submit(h, func(r resolver.Result) {
		r.Tried += quick.Tried
		s.resume(func() { s.found(r) })
	})
}

// opening is the obfuscated2 opening with which the input begins.
func (u *setup) opening() *mtproto.Header { return (*mtproto.Header)(u.input.Bytes()) }

// clientHello returns the hello that Classify has seen, as one record, and how much of the input
// it takes. It may lie in the loop's buffer, and leaves the first half of that free.
func (s *session) clientHello() (mtproto.ClientHello, int) {
	scratch := s.loop.Scratch()
	hello, n, _ := mtproto.JoinHello(scratch[len(scratch)/2:], s.setup.input.Bytes())
	return hello, n
}

// found acts on the end of the search.
func (s *session) found(r resolver.Result) {
	u := s.setup
	u.job, u.secret = nil, r.Secret
	s.g.tally.SecretsTried.Observe(float64(r.Tried))
	if r.Verdict == resolver.Busy {
		s.end(reason.ScanBusy) // it may be a user, who tries again after a close but not after a web site's answer
		return
	}
	var account *users.Account
	if r.Verdict == resolver.Found {
		account = s.g.users.BySecret(r.Secret)
	}
	if account == nil {
		s.turnAway(reason.Stranger)
		return
	}
	s.g.tally.HandshakeSeconds.Observe((s.loop.Now() - u.spoke).Seconds())
	entry, why, detail := s.vet()
	switch fleet := s.g.fleet.current(); {
	case why != reason.None:
		s.maskUser(account, why, detail)
	case fleet != nil:
		fleet.Claim(entry, func(fresh bool) { s.resume(func() { s.claimed(account, fresh) }) })
	default:
		s.admit(account)
	}
}

// vet checks the mode, the clock and the freshness of a handshake that fits a user's secret.
func (s *session) vet() (entry replay.Entry, why reason.Reason, detail string) {
	u, era, now := s.setup, s.in.era, time.Now()
	if u.hello {
		hello, _ := s.clientHello()
		stamp, _ := hello.Verify(u.secret)
		until := now
		switch clock, skew := era.window.Check(stamp, now); clock {
		case mtproto.OnTime:
			until = era.window.Closes(stamp)
		case mtproto.Skewed:
			why, detail = reason.Clock, describeSkew(skew)
		case mtproto.Uptime:
		}
		entry = replay.NewEntry(u.secret, hello.Nonce(), until)
	} else {
		u.wire, u.opened = mtproto.Open(u.opening(), u.secret)
		if mode := u.wire.Framing.Mode(); !era.modes.Has(mode) {
			why, detail = reason.Mode, "the client uses the mode "+mode.String()
		}
		entry = replay.NewEntry(u.secret, mtproto.Nonce(u.opening()), now)
	}
	// A refused handshake is entered too: its clock is not signed, so an onlooker could put it right.
	switch s.g.replay.Add(entry, now) {
	case replay.Replay:
		return entry, reason.Replay, ""
	case replay.Full:
		return entry, reason.ReplayFull, ""
	default:
		return entry, why, detail
	}
}

func describeSkew(skew time.Duration) string {
	if skew < 0 {
		return fmt.Sprintf("the device's clock is %v behind", -skew.Round(time.Second))
	}
	return fmt.Sprintf("the device's clock is %v ahead", skew.Round(time.Second))
}

func (s *session) claimed(account *users.Account, fresh bool) {
	if fresh {
		s.admit(account)
	} else {
		s.maskUser(account, reason.Replay, "another edge has seen it")
	}
}

func (s *session) maskUser(account *users.Account, why reason.Reason, detail string) {
	account.Refuse(why, s.client.Addr(), detail)
	s.noteUser(account.Name())
	s.turnAway(why)
}

// admit holds the user to their limits. One who is refused has proved who they are, and needs no mask.
func (s *session) admit(account *users.Account) {
	secret := s.setup.secret
	s.g.resolver.Remember(s.client.Addr(), secret)
	s.noteUser(account.Name())
	if why := account.Admit(&s.lease, s.client.Addr(), secret, s); why != reason.None {
		s.end(why)
		return
	}
	s.dispatch(s.in.to)
}

// answerHello ends FakeTLS here, and waits for the opening inside it.
func (s *session) answerHello() {
	u := s.setup
	hello, n := s.clientHello()
	site := s.g.masks.Site(s.siteName())
	reply := s.replier.Append(s.loop.Scratch()[:0], site, hello, u.secret)
	// A new socket's buffer holds more than the largest reply, so a short write means a dead client.
	if sent, _ := relay.Send(u.fd, reply); sent < len(reply) {
		s.end(reason.None)
		return
	}
	u.unbilledDown += len(reply)
	u.answered = true
	wire := u.input
	defer wire.Free()
	rest := wire.Bytes()[n:]
	payload, err := u.records.Strip(rest)
	u.input = (*relay.Buffer)(nil).Append(rest[:payload])
	if err != nil {
		s.end(reason.BadProtocol)
		return
	}
	s.await(awaitOpening)
}

// readOpening takes the opening inside FakeTLS, which must be the same user's as the hello.
func (s *session) readOpening() {
	u := s.setup
	if len(u.input.Bytes()) < mtproto.HeaderLen {
		return
	}
	s.stopReading()
	if u.wire, u.opened = mtproto.Open(u.opening(), u.secret); !u.opened {
		s.lease.Account().Refuse(reason.BadProtocol, s.client.Addr(), "the handshake inside FakeTLS has another secret")
		s.end(reason.BadProtocol)
		return
	}
	s.rememberOpening(u.secret, u.opening())
	if u.server >= 0 {
		s.bridge()
	} else {
		s.startRoute(u.route)
	}
}

// rememberOpening keeps an onlooker from lifting an opening out of its records, which do not hide
// it, and replaying it bare.
func (s *session) rememberOpening(secret mtproto.Secret, h *mtproto.Header) {
	if s.in.era.modes == mtproto.TLS {
		return
	}
	now := time.Now()
	entry := replay.NewEntry(secret, mtproto.Nonce(h), now)
	if fleet := s.g.fleet.current(); s.g.replay.Add(entry, now) == replay.Fresh && fleet != nil {
		fleet.Claim(entry, func(bool) {})
	}
}
