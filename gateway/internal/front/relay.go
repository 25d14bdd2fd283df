package front

import (
	"net/netip"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/handshake"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/proxyhdr"
	"mmgate/gateway/internal/recrypt"
	"mmgate/gateway/internal/relay"
)

// tlsRecords wraps what goes to a FakeTLS client.
var tlsRecords = &relay.Framing{Prefix: [3]byte{0x17, 3, 3}}

// startRelay hands both sockets to a relay.Pipe, which counts bytes in the meter and finally calls conn.Ended.
func (c *conn) startRelay() stage {
	u, l := c.setup, c.listener
	plan := relay.Plan{
		Client: relay.Side{FD: u.reader.fd, Seen: u.reader.seen, Session: u.tls.client, Resets: true},
		Server: relay.Side{FD: u.dialer.fd, Seen: u.dialer.seen, Session: u.tls.server},
		Meter:  &c.meter, Idle: l.IdleTimeout, KeepAlive: l.Keepalive, NoHalfClose: !l.HalfClose, Owner: c,
		// On an MTProto listener, the mask site and the pools of server names keep their own timing.
		Gather: l.Gather && (l.Protocol == config.ProtocolTCP || c.lease.Account() != nil),
	}
	if u.site != nil {
		c.limitMasked(&plan)
	}
	if u.tls.server == nil { // or else it has gone before the handshake
		plan.Client.Backlog = plan.Client.Backlog.Append(c.proxyHeader())
	}
	var opening mtproto.Header
	switch session, secret := &u.handshake.Session, c.rekeySecret(); {
	case u.failover != nil:
		u.planFailover(&plan)
	case c.hopSecret() != nil:
		c.planHop(&plan)
	case secret != nil: // a new connection under the pool's secret, with the client's framing and DC
		worker := mtproto.Dial(&opening, session.Framing, session.DC, secret)
		plan.Server.Codec = &recrypt.Codec{From: worker.Down, To: session.Down}
		u.planRecrypted(&plan, &opening, &recrypt.Codec{From: session.Up, To: worker.Up})
	case u.walk.Route().IsTelegram(): // in fast mode the DC uses the client's key, so downloads need no cipher
		up := &recrypt.Codec{From: session.Up, To: mtproto.DialFast(&opening, session, u.dc.DC)}
		u.planRecrypted(&plan, &opening, up)
	default:
		c.planUntouched(&plan)
	}
	if c.backend != nil && c.lease.Account() != nil {
		c.lease.BillTo(c.targetName(c.backend.Target()))
	} else {
		c.lease.BillTo(config.ToTelegram)
	}
	c.billSetup()
	u.dialer.fd = -1 // the pipe owns it now
	c.freeSetup()
	c.pipe.Start(c.loop, &plan)
	return stop
}

// planUntouched passes on the client's own bytes. A worker gets a user's hello as one record.
func (c *conn) planUntouched(plan *relay.Plan) {
	u, backlog := c.setup, plan.Client.Backlog
	rest := u.reader.input.Bytes()
	if u.handshake.FakeTLS && c.lease.Account() != nil {
		hello, n := handshake.Hello(rest, c.loop.Scratch())
		backlog, rest = backlog.Append(hello), rest[n:]
		plan.Server.Codec = c.newServerReply(u.reader.fd)
		if c.listener.snapshot.verifier.Modes != mtproto.TLS {
			watcher := &openingWatcher{conn: c, secret: u.handshake.Secret}
			plan.Client.Codec = watcher
			watcher.Recode(rest)
		}
	}
	if c.listener.splitReply() > 0 && c.lease.Account() == nil && u.tls.client == nil && u.tls.server == nil {
		plan.Server.Codec = c.newServerReply(u.reader.fd) // so that a prober gets the segments that users get
	}
	plan.Client.Backlog = backlog.Append(rest)
}

// planRecrypted puts our opening in place of the client's, and sets up the records of FakeTLS.
func (u *setup) planRecrypted(plan *relay.Plan, opening *mtproto.Header, up *recrypt.Codec) {
	early, _ := up.Recode(u.reader.input.Bytes()[mtproto.HeaderLen:]) // only a bad record is refused, and the input has none
	plan.Client.Backlog = plan.Client.Backlog.Append(opening[:]).Append(early)
	plan.Client.Codec = up
	if u.handshake.FakeTLS {
		up.InRecords, up.Records = true, u.handshake.Records
		plan.Server.Framing = tlsRecords
	}
}

// billSetup counts the bytes that moved during the handshake.
func (c *conn) billSetup() {
	u := c.setup
	c.charge(true, u.unbilledUp)
	c.charge(false, u.unbilledDown)
	u.unbilledUp, u.unbilledDown = 0, 0
}

// proxyHeader returns the PROXY header that the backend expects, if any, in the loop's buffer.
func (c *conn) proxyHeader() []byte {
	client := c.client
	if c.setup.anonymous {
		client = netip.AddrPort{}
	}
	switch b := c.loop.Scratch()[:0]; c.setup.dialer.source {
	case config.SourceProxyV1:
		return proxyhdr.AppendV1(b, client, c.localAddr())
	case config.SourceProxyV2:
		return proxyhdr.AppendV2(b, client, c.localAddr(), c.userName())
	default:
		return nil
	}
}
