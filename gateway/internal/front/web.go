package front

import (
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/handshake"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/webproxy"
)

// WebPath is the data path as the WEB proxy sees it. A stream is a conn whose socket is one end of
// a socket pair, and whose user is known before its first byte.
type WebPath struct{ srv *Server }

// WebPath implements webproxy.DataPath.
func (srv *Server) WebPath() WebPath { return WebPath{srv} }

// Admit implements webproxy.DataPath.
func (p WebPath) Admit(fd int, secret mtproto.Secret, from webproxy.Visitor, stream webproxy.Stream) (abort func()) {
	turn := p.srv.webTurn.Add(1)
	sh := p.srv.shards[turn%uint32(len(p.srv.shards))]
	c := &conn{shard: sh, client: from.Addr, web: true}
	sh.loop.Post(func() {
		// A reload waits for each loop before it releases the old snapshot, so this one is still held.
		c.listener = p.srv.Snapshot().webListener(from.Listener)
		if c.listener == nil {
			c.closed = true
			sh.loop.Close(fd)
			stream.Closed(true)
			return
		}
		sh.webStreams[c] = stream
		c.setup = sh.newSetup(c, fd)
		c.setup.local, c.setup.handshake.Secret = from.Local, secret
		c.start(stageAddress)
	})
	return func() {
		c.resume(func() stage {
			c.appClosed = true
			return c.close(reason.None)
		})
	}
}

// webListener returns the MTProto listener of that name. A visitor who came by plain HTTP gets the first one.
func (s *Snapshot) webListener(name string) (first *Listener) {
	for _, l := range s.Listeners {
		if l.Protocol == config.ProtocolMTProto && (first == nil || l.Name == name) {
			first = l
		}
	}
	return first
}

// CountSockets implements webproxy.DataPath.
func (p WebPath) CountSockets(change int64) { p.srv.webSockets.Add(change) }

// Refusal implements webproxy.DataPath.
func (p WebPath) Refusal(secret mtproto.Secret) reason.Reason {
	if account := p.srv.Users.BySecret(secret); account != nil {
		return account.Barred()
	}
	return reason.Removed
}

// Refuse implements webproxy.DataPath.
func (p WebPath) Refuse(secret mtproto.Secret, from webproxy.Visitor, why reason.Reason, detail string) {
	if l := p.srv.Snapshot().webListener(from.Listener); l != nil {
		l.Metrics.Refused[why].Add(1)
	}
	if account := p.srv.Users.BySecret(secret); account != nil {
		account.Refuse(why, from.Addr.Addr(), detail)
	}
	if why == reason.WebSessions || why == reason.TooManyConns { // the operator can raise these limits
		p.srv.Log.Warn(why.Explain(), "reason", why.String(), "detail", detail)
	}
}

func (c *conn) awaitWebOpening() stage {
	c.joinWaiting()
	c.setup.reader.start()
	return stageWebOpening
}

// readWebOpening checks a stream's obfuscated2 opening against its session's secret. Any framing will do.
func (c *conn) readWebOpening() stage {
	u, input := c.setup, c.setup.reader.input.Bytes()
	verdict := u.handshake.Open(input)
	if verdict == handshake.NeedMore {
		return u.reader.needMore()
	}
	u.reader.finish()
	u.account = c.srv.Users.BySecret(u.handshake.Secret)
	if u.account == nil {
		return c.close(reason.Removed)
	}
	c.record.setUser(u.account.Name())
	if verdict != handshake.User {
		u.account.Refuse(reason.BadProtocol, c.client.Addr(), "a WEB stream has another secret than its session")
		return c.close(reason.BadProtocol)
	}
	c.rememberOpening(u.handshake.Secret, (*mtproto.Header)(input)) // a CDN sees it, and could replay it on the port
	return stageAdmit
}

// releaseWebStream tells a WEB stream that its socket is closed.
func (c *conn) releaseWebStream() {
	if c.web {
		c.webStreams[c].Closed(c.why != reason.None)
		delete(c.webStreams, c)
	}
}
