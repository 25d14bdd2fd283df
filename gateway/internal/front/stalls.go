package front

import (
	"time"

	"mmgate/gateway/internal/blocks"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
)

// maxFollowed bounds the connections that one loop follows for the detector of blocks. Retries after
// a stall have as many places again.
const maxFollowed = 4096

// stallSetup is the part of setup that serves the detector.
type stallSetup struct {
	helloTimer relay.Timer
	opened     time.Duration
	follower   *follower
}

// onWholeSecond shortens or lengthens a wait, so that one wake-up serves all of the detector's timers.
func (sh *shard) onWholeSecond(wait time.Duration) time.Duration {
	now := sh.loop.Now()
	return (now + wait).Round(time.Second) - now
}

// timeHello starts the wait for an MTProto client's hello. The handshake's own timeouts come too late,
// and a censor who drops the hello also hides the client's FIN.
func (c *conn) timeHello() {
	if u := c.setup; c.srv.Blocks != nil && c.listener.Protocol == config.ProtocolMTProto {
		u.stall.opened = c.loop.Now()
		c.loop.Schedule(&u.stall.helloTimer, c.onWholeSecond(blocks.HelloWait), lateHello{c})
	}
}

// lateHello is a conn as its hello's timer sees it.
type lateHello struct{ *conn }

func (c lateHello) Expire() { c.noteMissingHello() }

func (c *conn) noteMissingHello() {
	if u := c.setup; u.stage == stageHandshake && u.reader.active {
		c.srv.Blocks.Stalled(blocks.CustomerAt(c.client.Addr()), blocks.Stall{Stage: blocks.Hello, Age: c.loop.Now() - u.stall.opened})
	}
}

// awaitsOpening reports whether a FakeTLS client has yet to answer our reply.
func (u *setup) awaitsOpening() bool { return u.stage == stageReply || u.stage == stageOpening }

// noteEarlyClose is for a connection that ends before it is relayed, while its socket is still open.
func (c *conn) noteEarlyClose(why reason.Reason) {
	u := c.setup
	f := u.stall.follower
	switch {
	case why != reason.None: // we ended it
	case f != nil && u.awaitsOpening():
		// When a block is lifted, old hellos arrive for sockets that their apps have closed. Those are no retries.
		f.trace.ClosedInHandshake(blocks.Read(u.reader.fd), c.loop.Now()-u.stall.opened)
	case u.stall.helloTimer.Scheduled() && u.reader.seen.Failed():
		c.noteMissingHello()
	}
}

// noteAdmitted tells the detector of a user's connection, and follows it if that is wanted.
func (c *conn) noteAdmitted() {
	u := c.setup
	if c.srv.Blocks == nil {
		return
	}
	mode := u.handshake.Session.Framing.Mode()
	if c.web {
		mode = mtproto.Web
	} else if u.handshake.FakeTLS {
		mode = mtproto.TLS
	}
	c.loop.Cancel(&u.stall.helloTimer)
	u.stall.follower = c.follower(c.srv.Blocks.Admitted(c.client.Addr(), u.account.Name(), mode))
}

// followVisitor follows a connection to the site that may carry WEB streams. One from a known address is
// followed from its start, and any other once it has proved to be a user's.
func (c *conn) followVisitor(proved bool) {
	if c.srv.Blocks == nil || c.listener.Protocol != config.ProtocolMTProto {
		return
	}
	who, follow, known := c.srv.Blocks.Visitor(c.client.Addr())
	switch {
	case known && !proved:
		c.follower(who, follow)
	case proved && !known:
		c.follower(who, blocks.Sample)
	}
}

// follower reads a young connection's socket a few times. The conn does not point to it, so it finds
// out by itself that the conn has closed.
type follower struct {
	conn   *conn
	trace  blocks.Trace
	timer  relay.Timer
	opened time.Duration
	readAt time.Duration
}

// follower returns nil if the connection is not followed.
func (c *conn) follower(who blocks.Customer, follow blocks.Follow) *follower {
	room := maxFollowed
	if follow == blocks.Priority {
		room *= 2
	}
	if follow == blocks.Skip || c.followed >= room {
		return nil
	}
	c.followed++
	f := &follower{conn: c, trace: blocks.Trace{Detector: c.srv.Blocks, Customer: who}, opened: c.loop.Now()}
	c.loop.Schedule(&f.timer, c.onWholeSecond(blocks.FirstReading), f)
	return f
}

func (f *follower) age() time.Duration { return f.conn.loop.Now() - f.opened }

// Expire implements relay.Expirer.
func (f *follower) Expire() {
	c := f.conn
	switch visitor := c.visitors[c]; {
	case c.closed:
		f.trace.Closed(f.age())
	case c.tagged != nil:
		c.tagged.WithSocket(func(fd int) { // perhaps on another loop
			reading := blocks.Read(fd)
			c.loop.Post(func() { f.observeLater(reading) })
		})
	case c.pipe.Running():
		if c.pipe.Active() >= f.readAt || f.trace.Stalling() {
			f.observe(blocks.Read(c.pipe.ClientFD()))
		}
	case visitor != nil:
		if raw, err := visitor.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { f.observe(blocks.Read(int(fd))) }) //nolint:gosec // fails only once it is closed
		}
	case c.setup != nil:
		f.observe(blocks.Read(c.setup.reader.fd))
	}
	f.schedule()
}

func (f *follower) observe(r blocks.Reading) {
	c := f.conn
	if r.Acked >= r.Sent { // until more bytes move, there is nothing that could stall
		f.readAt = c.loop.Now()
	}
	f.trace.Observe(r, f.age(), c.setup != nil && c.setup.awaitsOpening())
}

// observeLater is for a reading that arrives after Expire has returned.
func (f *follower) observeLater(r blocks.Reading) {
	if f.timer.Scheduled() {
		f.observe(r)
		f.schedule()
	}
}

func (f *follower) schedule() {
	c, age := f.conn, f.age()
	if next := f.trace.Next(age); next != 0 {
		c.loop.Schedule(&f.timer, c.onWholeSecond(next-age), f)
		return
	}
	c.loop.Cancel(&f.timer)
	c.followed--
}
