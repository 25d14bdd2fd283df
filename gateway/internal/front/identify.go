package front

import (
	"cmp"
	"errors"
	"time"

	"mmgate/gateway/internal/handshake"
	"mmgate/gateway/internal/limit"
	"mmgate/gateway/internal/proxyhdr"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/resolver"
	"mmgate/gateway/internal/skew"
)

var errHeaderCut = errors.New("the sender stopped before the end of its header")

func (c *conn) checkSender() stage {
	switch sender := c.client.Addr(); {
	case c.listener.trusts(sender):
		c.joinWaiting()
		c.setup.reader.startTimeout()
		return stageHeader
	case c.listener.HeaderOnly:
		c.listener.warnOfSender(c.srv.Log, sender)
		c.record.traceFailure("connection origin not in allowed subnets", nil)
		return c.refuse(reason.UntrustedSender)
	default:
		return stageAddress
	}
}

func (c *conn) readHeader() stage {
	u, r := c.setup, &c.setup.reader
	h, n, err := proxyhdr.Parse(r.input.Bytes())
	why := reason.BadHeader
	switch {
	case errors.Is(err, proxyhdr.ErrShort) && !r.final:
		return stop
	case errors.Is(err, proxyhdr.ErrShort):
		err = errHeaderCut
		if r.timeout != reason.None || r.input == nil {
			why = r.timeout
		}
	case err == nil:
		why, err = reason.BadSource, h.Check(c.client.Addr())
	}
	if err != nil {
		c.record.traceFailure("failed to parse PROXY header", err)
		return c.close(why)
	}
	r.input = r.input.Consume(n)
	u.unbilledUp -= n
	u.anonymous = h.Local()
	if !u.anonymous {
		c.client, u.local = h.Source, h.Dest
	}
	c.record.traceHeader()
	return stageAddress
}

func (c *conn) admitAddress() stage {
	u, l := c.setup, c.listener
	if c.refused() {
		return c.refuse(c.why)
	}
	if c.comesFromInnerEdge() {
		c.hop = hopExpected
		return c.afterAdmission()
	}
	slot, why := l.admit(c.client.Addr())
	if why != reason.None {
		return c.refuse(why)
	}
	c.slot = slot
	if l.RateUp > 0 || l.RateDown > 0 {
		c.throttle = limit.NewThrottle(l.RateUp, l.RateDown)
	}
	if c.web {
		return c.awaitWebOpening()
	}
	u.steered = len(l.AllowedDestinations) > 0 && u.local.IsValid()
	if u.steered && l.TLS == nil {
		return stageHeaderDestination
	}
	return c.afterAdmission()
}

// readHandshake searches for the user once the handshake is whole. The likely secrets are tried at
// once, and the rest from the resolver's queue.
func (c *conn) readHandshake() stage {
	u, r := c.setup, &c.setup.reader
	if r.input == nil {
		return c.awaitFirstByte()
	}
	found := handshake.Identify(r.input.Bytes(), c.loop.Scratch(), c.client.Addr(), c.listener.snapshot.verifier.Modes, c.searcher)
	switch {
	case found.Verdict == handshake.NeedMore && !r.final:
		return stop
	case found.Verdict == handshake.NeedMore, found.Verdict == handshake.Stranger:
		return c.treatAsStranger(cmp.Or(r.timeout, reason.Stranger))
	}
	r.finish()
	u.search, u.handshake.FakeTLS = found.Search, found.Query.Kind == resolver.Hello
	if found.Verdict != handshake.NeedScan {
		return stageVerify
	}
	probablyLeft := r.seen.Ending()
	u.scan = c.searcher.Submit(c.loop, found.Query, probablyLeft, func(result resolver.Result) {
		c.resume(func() stage {
			triedOnLoop := u.search.Tried
			u.scan, u.search = nil, result
			u.search.Tried += triedOnLoop
			return stageVerify
		})
	})
	return stop
}

func (c *conn) verifyUser() stage {
	u, srv := c.setup, c.srv
	srv.Metrics.SecretsTried.Observe(float64(u.search.Tried))
	switch u.search.Verdict {
	case resolver.Busy:
		// It may be a user. Telegram tries again after a close, but not after a web site's answer.
		return c.close(reason.ScanBusy)
	case resolver.Found:
		u.account, u.handshake.Secret = srv.Users.BySecret(u.search.Secret), u.search.Secret
	default:
	}
	if u.account == nil {
		return c.treatAsStranger(reason.Stranger)
	}
	srv.Metrics.HandshakeSeconds.Observe((c.loop.Now() - u.reader.started).Seconds())
	c.record.setUser(u.account.Name())

	now := time.Now()
	outcome := c.listener.snapshot.verifier.Verify(&u.handshake, u.reader.input.Bytes(), c.loop.Scratch(), c.client.Addr(), now)
	if outcome.HostClockWrong {
		ahead, _ := srv.Clock.Skew(now)
		srv.Log.Warn("this host's clock looks wrong: users agree on another time, and are let in by that too",
			"clock", skew.Describe(ahead), "fix", "timedatectl set-ntp true")
	}
	if outcome.Refusal != reason.None {
		u.account.Refuse(outcome.Refusal, c.client.Addr(), outcome.Detail)
		return c.treatAsStranger(outcome.Refusal)
	}
	fleet := srv.Fleet()
	if fleet == nil {
		return stageAdmit
	}
	fleet.Claim(outcome.Entry, func(fresh bool) {
		c.resume(func() stage {
			if fresh {
				return stageAdmit
			}
			u.account.Refuse(reason.Replay, c.client.Addr(), "another edge has seen it")
			return c.treatAsStranger(reason.Replay)
		})
	})
	return stop
}

// admitUser applies the user's limits. A user who is refused here has proved who they are, so the
// connection is closed and not masked.
func (c *conn) admitUser() stage {
	u := c.setup
	if !u.search.ByDomain {
		c.srv.Resolver.Remember(c.client.Addr(), u.handshake.Secret)
	}
	why, waits := u.account.AdmitOrWait(&c.lease, c.client.Addr(), u.handshake.Secret, userConn{c})
	switch {
	case waits: // until userConn.Retry
		c.joinWaiting()
		return stop
	case why != reason.None:
		return c.close(why)
	default:
		c.noteAdmitted()
		return c.routeTo(c.listener.to)
	}
}

// treatAsStranger makes the client a web site's visitor. Nothing has been sent to it, and its input is untouched.
func (c *conn) treatAsStranger(why reason.Reason) stage {
	u := c.setup
	if c.srv.Masks.OwnProbe(u.reader.input.Bytes()) {
		return c.close(reason.None)
	}
	u.notUser = why // dialMask counts it, since a client that a rule sends to a pool has not been refused
	return stageName
}
