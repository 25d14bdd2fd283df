package front

import (
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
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
	submit := s.g.Resolver.Submit
	if u.seen.Ending() {
		submit = s.g.Resolver.SubmitDemoted
	}
	u.job = submit(h, func(r resolver.Result) {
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
	s.g.Metrics.SecretsTried.Observe(float64(r.Tried))
	if r.Verdict == resolver.Busy {
		s.end(reason.ScanBusy) // it may be a user, who tries again after a close but not after a web site's answer
		return
	}
	var account *users.Account
	if r.Verdict == resolver.Found {
		account = s.g.Users.BySecret(r.Secret)
	}
	if account == nil {
		s.turnAway(reason.Stranger)
		return
	}
	s.g.Metrics.HandshakeSeconds.Observe((s.loop.Now() - u.spoke).Seconds())
	entry, why, detail := s.vet()
	switch fleet := s.g.Fleet(); {
	case why != reason.None:
		s.maskUser(account, why, detail)
	case fleet != nil:
		fleet.Claim(entry, func(fresh bool) { s.resume(func() { s.claimed(account, fresh) }) })
	default:
		s.admit(account)
	}
}
