package front

import (
	"bytes"
	"errors"
	"math"

	"mmgate/gateway/internal/acme"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/rules"
	"mmgate/gateway/internal/sni"
)

// An ACME authority comes from addresses that nobody publishes, so its challenge is answered before
// any rule or limit. While there are names to keep certificates for, a client that is refused may
// therefore send its first bytes before it is closed.

// maxChallengers bounds those clients and the challenges being answered, together.
const maxChallengers = 64

var httpChallenge = []byte("GET " + acme.HTTPPath)

func (l *Listener) answersChallenges() bool {
	return len(l.snapshot.Config.ACME.Names) > 0 && (l.Protocol == config.ProtocolHTTP || l.ReadsHello())
}

// refuse closes the client, at once or when it turns out to ask for no challenge.
func (c *conn) refuse(why reason.Reason) stage {
	if c.web || !c.listener.answersChallenges() {
		return c.close(why)
	}
	c.markRefused(why)
	c.setup.reader.start()
	c.setup.reader.startTimeout() // an authority speaks at once
	return stageChallenge
}

func (c *conn) markRefused(why reason.Reason) {
	c.countReason(why)
	c.joinChallengers()
}

// refused reports whether a client that has yet to leave the loop is heard only for a challenge.
func (c *conn) refused() bool { return c.challengers.has(c) }

// joinChallengers closes the oldest without a reason, since a refused client has its own already.
func (c *conn) joinChallengers() {
	if c.refused() {
		return
	}
	if oldest := c.challengers.oldest; oldest != nil && c.srv.challengers.Load() >= maxChallengers {
		oldest.close(reason.None)
	}
	c.waiting.remove(c)
	c.challengers.add(c, math.MaxInt, reason.None)
}

// afterAdmission puts challenges and the site's plain side ahead of the rules.
func (c *conn) afterAdmission() stage {
	switch {
	case c.listener.Protocol == config.ProtocolHTTP: // the site answers the challenges of HTTP
		return c.serveSite()
	case c.mayBeChallenge():
		c.joinWaiting()
		c.setup.reader.start()
		return stageChallenge
	default:
		return c.firstStage()
	}
}

// mayBeChallenge reports whether an admitted client must be asked first. One that a rule sends on
// unread is not, since it may be waiting for its server to speak.
func (c *conn) mayBeChallenge() bool {
	l := c.listener
	switch {
	case !l.answersChallenges():
		return false
	case l.Protocol == config.ProtocolMTProto || l.TLS != nil:
		return true
	}
	rule, needsBytes := c.matchRules(rules.Unread, sni.Hello{})
	return needsBytes || rule != nil && rule.Refuse
}

// awaitChallenge reads until it is known whether the client asks for a challenge. Any other is then
// closed if it was refused, or else goes its way with its input untouched.
func (c *conn) awaitChallenge() stage {
	asks, needMore := c.asksChallenge()
	switch {
	case needMore && !c.setup.reader.final:
		return stop
	case asks:
		return c.answerChallenge()
	case c.refused():
		return c.close(reason.None)
	default:
		return c.firstStage()
	}
}

func (c *conn) asksChallenge() (asks, needMore bool) {
	input := c.setup.reader.input.Bytes()
	if c.listener.Protocol == config.ProtocolHTTP {
		asks = bytes.HasPrefix(input, httpChallenge)
		return asks, !asks && bytes.HasPrefix(httpChallenge, input)
	}
	hello, err := sni.Parse(input)
	return err == nil && c.listener.snapshot.Config.ACME.AsksChallenge(hello.Name, hello.ALPN), errors.Is(err, sni.ErrShort)
}

func (c *conn) answerChallenge() stage {
	c.setup.reader.finish()
	c.joinChallengers()
	c.why, c.throttle = reason.None, nil
	c.record.setDestination("acme")
	switch visitor := c.leaveLoop(acme.AnswerTimeout); {
	case visitor == nil:
	case c.listener.Protocol == config.ProtocolHTTP:
		visitor.Plain, visitor.ChallengeOnly = true, true
		c.srv.Site.Serve(visitor)
	default:
		go c.srv.ACME.AnswerALPN(visitor)
	}
	return stop
}
