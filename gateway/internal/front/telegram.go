package front

import (
	"net/netip"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/telegram/egress"
	"mmgate/gateway/internal/telegram/failover"
)

// dialDC gives the client a connection of its own to its DC.
func (c *conn) dialDC() stage {
	u, l := c.setup, c.listener
	paths, known := c.srv.Egress.Paths(int(u.handshake.Session.DC))
	if !known {
		c.srv.Metrics.UnknownDCs.Add(1)
	}
	best := paths[egress.Best(paths)]
	u.dc = best.Addresses()
	if len(paths) == 1 && !best.Way.IsProxied() {
		u.path = best
		u.dialer.start(best.Way.Reachable(u.dc.Addrs), "", config.SourceGateway, defaultDialTimeout)
		return stageDial
	}
	c.lease.BillTo(config.ToTelegram)
	u.failover = failover.Start(c.loop, &failover.Plan{
		FD: u.reader.fd, Seen: u.reader.seen, Session: u.handshake.Session, TLS: u.handshake.FakeTLS, Records: u.handshake.Records,
		Early: u.reader.input.Bytes()[mtproto.HeaderLen:], Paths: paths,
		Meter: &c.meter, KeepAlive: l.Keepalive, Idle: l.IdleTimeout, Owner: failoverConn{c},
	})
	return stop
}

// failoverConn is a conn as its search for a way out sees it. It implements failover.Owner.
type failoverConn struct{ *conn }

func (c failoverConn) Connected(addr netip.AddrPort) {
	c.record.setBackend(addr, "")
	c.record.traceStep("successfully established upstream connection")
	c.dcAddress = c.setup.failover.Awaited()
	c.run(stageRelay)
}

func (c failoverConn) Unreachable(err error) {
	c.setup.failover.Close()
	c.setup.failover = nil
	c.run(c.dialFailed(err))
}

func (c failoverConn) Lost(why reason.Reason) { c.close(why) }

// planFailover takes both sides from a search that has ended.
func (u *setup) planFailover(plan *relay.Plan) {
	plan.Client.Backlog.Free()
	plan.Client, plan.Server = u.failover.Sides()
	if u.handshake.FakeTLS {
		plan.Server.Framing = tlsRecords
	}
}

// hurry prepares c for an upgrade: a search for a way out ends if it can, and c then moves as any other.
func (c *conn) hurry() {
	if c.setup != nil && c.setup.failover != nil {
		c.setup.failover.Hurry()
	}
}

// takeBack adds to the reader's input what a silent link has read of the client's bytes.
func (u *setup) takeBack(wire []byte) {
	payload, _ := u.handshake.Unwrap(wire) // the link has checked the records
	u.reader.input = u.reader.input.Append(payload)
}
