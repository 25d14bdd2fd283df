package front

import (
	"crypto/tls"
	"errors"
	"net/http"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/hop"
	"mmgate/gateway/internal/limit"
	"mmgate/gateway/internal/proxyhdr"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/site"
	"mmgate/gateway/internal/telegram"
	"mmgate/gateway/internal/tlsconn"
)

// This file is the far end of a hop. An inner edge arrives as a visitor of the site, and comes back to
// its loop once it has proved the secret. It then takes two conns, since the links and the search for
// a way out need a plain socket:
//
//	inner edge ── TLS ── hopTunnel ── socket pair ── hopCustomer ── Telegram

// hopRole is a conn's part in a hop, on the far end.
type hopRole uint8

const (
	hopNone     hopRole = iota
	hopExpected         // it comes from an inner edge's address, and has proved nothing yet
	hopTunnel
	hopCustomer
)

// comesFromInnerEdge reports whether the client's address has proved a hop's secret lately.
func (c *conn) comesFromInnerEdge() bool {
	l := c.listener
	return len(l.snapshot.Config.Hop.Secrets) > 0 && l.Protocol == config.ProtocolMTProto && !c.web &&
		!l.denies(c.client.Addr()) && c.srv.innerEdges.Has(c.client.Addr(), time.Now())
}

// serveInnerEdge is serveSite for a client that is expected to prove the secret. Like a user who has
// yet to say who they are, it counts against limits.waiting, and not as a stranger.
func (c *conn) serveInnerEdge() stage {
	c.setup.reader.finish()
	c.joinWaiting()
	c.record.setDestination("site")
	if visitor := c.leaveLoop(maskedIdle); visitor != nil {
		c.srv.Site.Serve(visitor)
	}
	return stop
}

// TakeHop takes the connection of a request to the site, if that proves a hop's secret. Otherwise it
// returns false, and has touched nothing.
func (srv *Server) TakeHop(w http.ResponseWriter, r *http.Request) bool {
	answer := hop.Verify(r, srv.Snapshot().Config.Hop.Secrets)
	if answer == nil {
		return false
	}
	hijacked, _, err := http.NewResponseController(w).Hijack()
	if err != nil { // it has been closed
		return true
	}
	secure := hijacked.(*tls.Conn)
	visitor := secure.NetConn().(*site.Conn)
	c := visitor.Owner.(visitorConn).conn
	srv.innerEdges.Add(visitor.Remote.Addr(), time.Now())
	c.resume(func() stage {
		c.startTunnel(secure, answer)
		return stop
	})
	return true
}

// startTunnel takes the socket back from the site, and sends our proof.
func (c *conn) startTunnel(secure *tls.Conn, answer []byte) {
	l := c.listener
	session, wire := tlsconn.Adopt(secure)
	socket := c.visitors[c].Release(wire)
	if socket == nil { // it has been closed, and we are about to hear of that
		return
	}
	delete(c.visitors, c)
	c.waiting.remove(c)
	c.masked.remove(c)
	c.slot.Release()
	c.hop, c.why, c.slot, c.throttle = hopTunnel, reason.None, limit.Slot{}, nil

	fd, err := telegram.Detach(socket.(telegram.Socket))
	if err != nil {
		c.failTunnel()
		return
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		c.failTunnel(fd)
		return
	}
	if err := errors.Join(c.loop.Watch(fd, c), c.loop.Watch(pair[0], c)); err != nil {
		c.failTunnel(fd, pair[0], pair[1])
		return
	}
	c.record = nil // the customer's conn writes the one line, and counts the bytes
	customer := &conn{shard: c.shard, listener: l, client: c.client, hop: hopCustomer}
	customer.setup = c.newSetup(customer, pair[1])
	customer.start(stageHopOpening)
	c.pipe.Start(c.loop, &relay.Plan{
		Client:    relay.Side{FD: fd, Session: session},
		Server:    relay.Side{FD: pair[0], Backlog: (*relay.Buffer)(nil).Append(answer)},
		KeepAlive: l.Keepalive, Idle: l.IdleTimeout, Owner: c,
	})
}

// failTunnel ends a conn for which descriptors have run out.
func (c *conn) failTunnel(fds ...int) {
	for _, fd := range fds {
		c.loop.Close(fd)
	}
	c.countReason(reason.TooManyConns)
	c.release()
}

// readHopOpening learns who the customer is. The inner edge has admitted them, so no limit applies.
func (c *conn) readHopOpening() stage {
	u, r := c.setup, &c.setup.reader
	if !r.active {
		r.start()
	}
	customer, session, n, err := hop.Parse(r.input.Bytes())
	switch {
	case r.input == nil && r.final: // a health probe, or a customer who left during the inner edge's handshake
		c.record = nil
		return c.close(reason.None)
	case errors.Is(err, proxyhdr.ErrShort):
		return r.needMore()
	case err != nil:
		c.record.traceFailure("failed to parse PROXY header", err)
		return c.close(reason.BadHeader)
	}
	r.input = r.input.Consume(n)
	u.unbilledUp -= n
	c.client, u.local, u.adTag = customer.Addr, customer.Local, customer.AdTag
	u.handshake.Session, u.handshake.Opened = session, true
	if c.record != nil {
		c.record.entry.User, c.record.entry.Mode = customer.Name, "hop"
	}
	return c.routeTo(c.listener.snapshot.routes[config.ToTelegram])
}
