package front

import (
	"slices"
	"time"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/site"
)

// serveSite gives a stranger to the gateway's own site. It stays under the limits for the mask.
func (c *conn) serveSite() stage {
	l := c.listener
	c.setup.reader.finish()
	c.srv.Metrics.MaskedTotal.Add(1)
	c.masked.add(c, l.snapshot.Config.Limits.Masked, reason.TooManyMasked)
	c.record.setDestination("site")
	idle := maskedIdle
	if l.IdleTimeout > 0 {
		idle = min(idle, l.IdleTimeout)
	}
	if visitor := c.leaveLoop(idle); visitor != nil {
		visitor.Plain = l.Protocol == config.ProtocolHTTP
		c.followVisitor(false)
		c.srv.Site.Serve(visitor)
	}
	return stop
}

// leaveLoop turns the client's socket into a net.Conn, for a goroutine to serve. The conn keeps its
// place in the limits until that is closed. If it fails, the conn is closed and the result is nil.
func (c *conn) leaveLoop(idle time.Duration) *site.Conn {
	r, l := &c.setup.reader, c.listener
	fd, client := r.fd, site.Client{
		Remote: c.client, Local: c.localAddr(), Listener: l.Name, Input: slices.Clone(r.input.Bytes()),
		KeepAlive: l.Keepalive, Denies: l.denies, Idle: idle, Throttle: c.throttle, Owner: visitorConn{c},
		SplitReply: l.splitReply(),
	}
	c.billSetup()
	c.loop.Unwatch(fd)
	relay.ClearLinger(fd) // net/http closes right after its last write, and HTTP marks its own ends
	c.freeSetup()
	visitor, err := site.NewConn(fd, client)
	if err != nil { // descriptors have run out
		c.why = reason.None
		c.countReason(reason.TooManyConns)
		c.release()
		return nil
	}
	c.visitors[c] = visitor
	return visitor
}

// closeVisitor is close for a connection that has left the loop.
func (c *conn) closeVisitor() {
	visitor := c.visitors[c]
	delete(c.visitors, c)
	visitor.Close()
	if c.record != nil {
		up, down := visitor.Bytes()
		c.record.entry.Up += up
		c.record.entry.Down += down
	}
	c.release()
}

// visitorConn is a conn as the site sees it. It implements site.Owner.
type visitorConn struct{ *conn }

func (c visitorConn) Count(up bool, n int) { countTraffic(c.traffic, nil, up, n) }

func (c visitorConn) Kept(kept bool) {
	c.resume(func() stage {
		c.masked.remove(c.conn)
		if !kept {
			c.masked.add(c.conn, c.listener.snapshot.Config.Limits.Masked, reason.TooManyMasked)
		} else {
			c.followVisitor(true)
		}
		return stop
	})
}

func (c visitorConn) Closed(idle bool) {
	why := reason.None
	if idle {
		why = reason.Idle
	}
	c.resume(func() stage { return c.close(why) })
}
