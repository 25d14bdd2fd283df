package front

import (
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
)

// answerHello ends FakeTLS here, and waits for the opening inside it.
func (s *session) answerHello() {
	u := s.setup
	hello, n := s.clientHello()
	site := s.g.Masks.Site(s.siteName())
	reply := s.replier.Append(s.loop.Scratch()[:0], site, hello, u.secret)
	// A new socket's buffer holds more than the largest reply, so a short write means a dead client.
	rest := sendReplyHead(u.fd, reply)
	if sent, _ := relay.Send(u.fd, rest); sent < len(rest) {
		s.end(reason.None)
		return
	}
	u.unbilledDown += len(reply)
	u.answered = true
	wire := u.input
	defer wire.Free()
	rest = wire.Bytes()[n:]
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
