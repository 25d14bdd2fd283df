package front

import (
	"errors"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/balancer"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/handshake"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/route"
	"mmgate/gateway/internal/telegram/tagged"
	"mmgate/gateway/internal/upstream"
	"mmgate/transparent"
)

// defaultDialTimeout is for destinations that have no pool to set one: DCs, mask sites, and those of headers.
const defaultDialTimeout = 10 * time.Second

// dialFailedMessage is go-mmproxy's.
const dialFailedMessage = "failed to establish upstream connection"

var errDestination = errors.New("the header's destination is not among the allowed ones")

// dialHeaderDestination dials the destination that the PROXY header names.
func (c *conn) dialHeaderDestination() stage {
	u := c.setup
	u.reader.finish()
	if !c.listener.AllowsDestination(u.local) {
		c.record.traceFailure(dialFailedMessage, errDestination)
		return c.close(reason.BadDestination)
	}
	u.dialer.start(u.dialer.single(u.local), "", config.SourceTransparent, defaultDialTimeout)
	return stageDial
}

// dialMask connects a stranger to the mask site.
func (c *conn) dialMask() stage {
	if c.hop == hopExpected {
		return c.serveInnerEdge()
	}
	u, cfg := c.setup, c.listener.snapshot.Config
	u.reader.finish()
	c.countReason(u.notUser)
	site := c.maskSite()
	if site.IsLocal() {
		return c.serveSite()
	}
	if !site.Usable() {
		return c.close(reason.None)
	}
	if allowance := c.maskAllowance(site); allowance != nil && allowance.Overdrawn(c.loop.Now()) {
		return c.evict(reason.MaskedBytes)
	}
	c.srv.Metrics.MaskedTotal.Add(1)
	if c.srv.Metrics.Masked.Load() >= int64(cfg.Limits.Masked) {
		site.Failed() // have it checked, since it may have begun to lead back to us
	}
	c.masked.add(c, cfg.Limits.Masked, reason.TooManyMasked)
	c.record.setDestination("mask")
	u.site = site
	source := config.SourceGateway // only the primary site can be the operator's own
	if site.Primary() {
		source = cfg.MTProto.MaskSource
	}
	u.dialer.start(site.Addrs(), site.Unix, source, defaultDialTimeout)
	return stageDial
}

// routeTo starts the walk over first and its fallbacks.
func (c *conn) routeTo(first *route.Route) stage {
	u := c.setup
	u.reader.finish()
	if first != nil && first.Hosts != nil {
		return c.findNamedHost(first)
	}
	u.walk = route.TCP(first, c.listener.routeClient(c.client.Addr(), c.userName(), u.anonymous))
	return stageRoute
}

// nextBackend is walk.Next, and counts a connection or flow the first time that it is sent to a fallback.
func (srv *Server) nextBackend(walk *route.Walk) (backend *balancer.Backend, ok bool) {
	counted := walk.FellBack
	backend, ok = walk.Next()
	if walk.FellBack && !counted {
		srv.Metrics.Fallbacks.Add(1)
	}
	return backend, ok
}

func (c *conn) nextDestination() stage {
	u := c.setup
	backend, ok := c.srv.nextBackend(&u.walk)
	r := u.walk.Route()
	if r != nil {
		c.record.setDestination(r.Name)
	}
	switch {
	case !ok:
		return c.closeUnserved(u.walk.Err())
	case r.IsTelegram() && u.handshake.Opened:
		return stageTagged
	case r.IsTelegram(): // the opening inside FakeTLS names the DC
		return stageReply
	}
	c.pool, c.backend = r, backend
	target := backend.Target()
	u.dialer.start(u.dialer.single(r.AddrOf(backend, c.localPort())), target.Path, r.Settings.Source, r.Settings.ConnectTimeout)
	return stageDial
}

// answerHello terminates FakeTLS. From here on the reader's input is the payload of the records.
func (c *conn) answerHello() stage {
	u, r := c.setup, &c.setup.reader
	hello, n := handshake.Hello(r.input.Bytes(), c.loop.Scratch())
	reply := c.replier.Append(c.loop.Scratch()[:0], c.maskSite(), hello, u.handshake.Secret)
	rest := c.startReply(r.fd, reply)
	sent, _ := relay.Send(r.fd, rest)
	if sent < len(rest) { // a new socket's buffer holds the largest reply, so the client is dead
		return c.close(reason.None)
	}
	u.unbilledDown += len(reply)
	u.handshake.Answered, u.walk.OnlyRekey = true, true

	records := r.input
	defer records.Free()
	payload, err := u.handshake.Unwrap(records.Bytes()[n:])
	r.input = (*relay.Buffer)(nil).Append(payload)
	if err != nil {
		return c.close(reason.BadProtocol)
	}
	r.start()
	return stageOpening
}

// readOpening reads the obfuscated2 opening inside FakeTLS, which must have the hello's secret.
func (c *conn) readOpening() stage {
	u, input := c.setup, c.setup.reader.input.Bytes()
	verdict := u.handshake.Open(input)
	if verdict == handshake.NeedMore {
		return u.reader.needMore()
	}
	u.reader.finish()
	if verdict != handshake.User {
		c.lease.Account().Refuse(reason.BadProtocol, c.client.Addr(), "the handshake inside FakeTLS has another secret")
		return c.close(reason.BadProtocol)
	}
	c.rememberOpening(u.handshake.Secret, (*mtproto.Header)(input))
	if u.dialer.connected() {
		return stageRelay
	}
	u.walk.Rewind()
	return stageRoute
}

// carryTagged hands the client to the middle proxy links, if it has an ad tag and they are up.
func (c *conn) carryTagged() stage {
	u, l := c.setup, c.listener
	tag, ok := c.adTag()
	if !ok {
		return stageDC
	}
	plan := tagged.Plan{
		FD: u.reader.fd, Seen: u.reader.seen, Session: u.handshake.Session, TLS: u.handshake.FakeTLS, Records: u.handshake.Records,
		Remote: c.client, Local: c.localAddr(), Tag: tag, Meter: &c.meter, KeepAlive: l.Keepalive, Idle: l.IdleTimeout, Owner: taggedConn{c},
	}
	early := u.reader.input.Bytes()[mtproto.HeaderLen:]
	plan.Early = c.loop.Scratch()[:len(early)]
	plan.Session.Up.XOR(plan.Early, early)
	c.lease.BillTo(config.ToTelegram)
	c.billSetup()
	c.tagged = c.srv.Carrier.Carry(c.loop, &plan)
	if c.tagged == nil {
		return stageDC
	}
	return stop // taggedConn hears what becomes of it
}

// adTag returns the user's own tag, or else the config's.
func (c *conn) adTag() (tag [16]byte, ok bool) {
	tag = c.setup.adTag
	if account := c.lease.Account(); account != nil {
		tag = account.AdTag()
	}
	if tag != [16]byte{} {
		return tag, true
	}
	if common := c.listener.snapshot.Config.Telegram.AdTag; common != nil {
		return *common, true
	}
	return tag, false
}

// awaitDial acts on the dialer's result, once it has one.
func (c *conn) awaitDial() stage {
	u, d := c.setup, &c.setup.dialer
	switch {
	case d.pending():
		return stop
	case !d.connected():
		return c.dialFailed(d.err)
	}
	c.record.traceStep("successfully established upstream connection")
	switch r := u.walk.Route(); {
	case c.backend != nil:
		if config := r.Pool.TLSConfig(c.backend); config != nil {
			return c.startBackendTLS(config)
		}
		r.Pool.Succeeded(c.backend)
	case r.IsTelegram():
		u.path.Took()
		c.dcAddress = u.dc.Connected(d.addr)
	}
	if c.rekeySecret() != nil && !u.handshake.Opened {
		return stageReply
	}
	return stageRelay
}

func (c *conn) dialFailed(err error) stage {
	u := c.setup
	switch failure := (upstream.Failure{Err: err}); {
	case failure.OutOfResources():
		c.record.traceFailure(dialFailedMessage, err)
		return c.close(reason.TooManyConns)
	case u.site != nil:
		if !failure.Local() {
			u.site.Failed()
		}
		c.record.traceFailure("failed to reach the mask site", err)
		return c.close(reason.None)
	case u.walk.Route() == nil: // a host that a header or a hello names has no fallback
		return c.closeUnserved(err)
	default:
		suspect := c.backend
		if errors.Is(err, unix.ECONNREFUSED) && u.walk.Route().AtOtherPort(suspect, c.localPort()) {
			suspect = nil
		}
		u.walk.Failed(suspect, err, u.dialer.borrowed)
		c.releaseBackend()
		return stageRoute
	}
}

// rekeySecret returns the secret under which the worker gets this client, or nil if it gets the client's own bytes.
func (c *conn) rekeySecret() *mtproto.Secret {
	if c.backend == nil || c.lease.Account() == nil {
		return nil
	}
	return (*mtproto.Secret)(c.setup.walk.Route().Settings.Rekey)
}

// localAddr returns the address that the client connected to. Few clients need the system call.
func (c *conn) localAddr() netip.AddrPort {
	u := c.setup
	if !u.local.IsValid() {
		u.local, _ = transparent.LocalAddr(u.reader.fd) // it stays invalid for a dead socket
	}
	return u.local
}
