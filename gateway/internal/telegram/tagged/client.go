package tagged

import (
	"math/bits"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/ctr"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/telegram/middle"
	"mmgate/gateway/internal/telegram/rpc"
)

const (
	waitPoll   = 20 * time.Millisecond // how often a waiting client looks for a link
	drainLimit = 30 * time.Second      // for which a client may read nothing of what came before its end
)

// state is where a client is in its life:
//
//	waiting <-> migrating         nothing has been sent to it, so the client can still go direct
//	   \-> carried -> draining    draining: off the link, and sending what is queued
//	carried -> waiting            its link has stayed silent; see standby.go
//	any but migrating -> gone     closed, or sent to another process
type state uint8

const (
	waiting state = iota
	migrating
	carried
	draining
	gone
)

// A Client is one connection in the Carrier's hands. It belongs to the loop of its shard.
// That is the loop that accepted it (home), unless that loop has no link to its DC.
type Client struct {
	socket
	home, shard *shard
	at          atomic.Pointer[shard] // shard, for Cut
	cut         atomic.Uint32         // the reason that Cut was given

	owner   Owner
	meter   relay.BillingMeter
	link    *link
	standby *standby // nil once the client stays on its link
	origin  rpc.Origin
	dc      int16
	state   state
	why     reason.Reason // for the end of draining
	tls     bool
	known   bool // the server has had a request, and so must hear of the end

	timer  relay.Timer // for waiting, the meter, sendq, idleness and draining
	wakeAt time.Duration
	idle   time.Duration
	active time.Duration // when bytes last moved, or the present state began

	up          ctr.Stream
	records     mtproto.RecordReader
	early       []byte
	prefix      [rpc.MaxPrefix]byte
	prefixLen   uint8
	stalled     bool   // listed in link.stalled
	upThrottled bool   // until the timer
	need, skip  int32  // bytes of the present packet still to forward, and then to drop
	packet      queue  // the frame being gathered
	batch       uint64 // see batcher.batch

	down          ctr.Stream
	out           queue
	sendq         relay.SendQueue // what has gone from out to the kernel
	padding       uint8           // owed after the answer in progress
	dirty         bool            // listed in shard.dirty
	downThrottled bool

	holding
	heldBack bool          // a read waits for the client to take its answers
	nextRead time.Duration // while memory is short
}

// Cut ends the client soon, and its Owner then hears why. Any goroutine may call
// it, but only a call from the home loop cannot cross with Owner.Direct.
func (c *Client) Cut(why reason.Reason) {
	c.cut.Store(uint32(why) + 1)
	sh := c.at.Load()
	sh.loop.Post(func() {
		if c.at.Load() == sh && c.state != migrating { // otherwise arrive will see it
			c.end(why)
		}
	})
}

// Finish closes a client that is on a link cleanly, once it has read the answers that have come for
// it. Any goroutine may call it.
func (c *Client) Finish() {
	c.WithSocket(func(int) {
		if c.state == carried {
			c.sendClose()
			c.drain(reason.None)
		}
	})
}

// Owner returns the client's owner. That belongs to the client's home loop, which may not be the socket's.
func (c *Client) Owner() Owner { return c.owner }

// WithSocket runs f with the client's socket, on the loop that owns it. It does
// nothing if the client has ended or is between loops. Any goroutine may call it.
func (c *Client) WithSocket(f func(fd int)) {
	sh := c.at.Load()
	sh.loop.Post(func() {
		if c.at.Load() == sh && c.state != migrating && c.state != gone {
			f(c.fd)
		}
	})
}

// place finds a waiting client a link, on this loop or another.
func (c *Client) place(route middle.Route) {
	sh := c.shard
	if l := sh.pick(route.DC); l != nil && route.Slots != 0 {
		c.attach(l, route.AnswerWait)
		return
	}
	if route.Slots == 0 {
		c.wake(waitPoll)
		return
	}
	slots := route.Slots
	for range c.origin.Conn % uint64(bits.OnesCount32(slots)) {
		slots &= slots - 1
	}
	c.migrate(sh.carrier.shardOf(bits.TrailingZeros32(slots)))
}

// retry is the next step of a waiting client.
func (c *Client) retry() {
	route := c.shard.carrier.Finder.Find(int(c.dc))
	switch cut := c.cut.Load(); {
	case cut != 0:
		c.end(reason.Reason(cut - 1))
	case c.standby == nil && (route.Slots != 0 || route.Wait && c.shard.loop.Now()-c.active < middle.LinkWait):
		c.place(route)
	case c.shard != c.home:
		c.migrate(c.home)
	default:
		c.state = gone
		c.shard.carrier.missed.Add(1)
		c.owner.Direct()
	}
}

// migrate hands the client to another loop. Posts run in order, so a link that is
// on its way there arrives first.
func (c *Client) migrate(to *shard) {
	c.shard.loop.Cancel(&c.timer)
	c.shard.loop.Unwatch(c.fd)
	c.shard, c.state = to, migrating
	c.at.Store(to)
	to.loop.PostFor(c, c.arrive)
}

func (c *Client) arrive() {
	c.state = waiting
	if err := c.shard.loop.Watch(c.fd, c); err != nil {
		c.end(reason.TooManyConns)
		return
	}
	c.retry()
}

func (c *Client) attach(l *link, answerWait time.Duration) {
	sh := c.shard
	c.link, c.state, c.active = l, carried, sh.loop.Now()
	l.clients[c.origin.Conn] = c
	sh.clients.Add(1)
	if a := c.origin.Proxy.Addr().Unmap(); l.NAT || a.IsPrivate() || !a.IsGlobalUnicast() {
		c.origin.Proxy = netip.AddrPortFrom(l.Public, c.origin.Proxy.Port())
	}
	if c.idle > 0 {
		c.wake(c.idle)
	}
	sh.loop.Again(c.fd)
	if answerWait > 0 {
		c.standby = &standby{wait: answerWait}
	} else {
		c.placed()
	}
}

func (c *Client) placed() {
	c.standby = nil
	if c.shard == c.home {
		c.owner.Placed()
	} else {
		c.home.loop.Post(c.owner.Placed)
	}
}

func (c *Client) detach() {
	delete(c.link.clients, c.origin.Conn)
	switch l := c.link; {
	case l.closed || len(l.clients) > 0:
	case l.retired:
		c.shard.loop.Again(l.fd)
	default:
		l.becameIdle()
	}
	c.link = nil
	c.shard.clients.Add(-1)
	c.packet.free()
}

// Ready implements relay.Handler.
func (c *Client) Ready(_ int, ev relay.Events) {
	c.notice(ev)
	switch {
	case ev.Failed():
		if c.state == carried {
			c.read() // what came before the reset
		}
		c.end(c.why)
	case c.state == waiting:
	default:
		c.flush()
		if c.state == carried {
			c.read()
		}
		c.settle()
	}
}

// settle enforces the bounds on memory, and ends a client that has drained.
func (c *Client) settle() {
	switch {
	case c.state == gone:
	case c.out.chunks > maxOutChunks:
		c.end(reason.SlowClient)
	case c.drained():
		c.end(c.why)
	default:
		if due := c.sendq.Due(); due != 0 {
			c.wake(due - c.shard.loop.Now())
		}
		if retry := c.sendq.Retry(); retry != 0 && c.full {
			c.wake(retry)
		}
		c.shard.memory.account(c)
		c.shard.memory.enforce()
	}
}

// drained reports whether the last answer has left the kernel too, and has been billed.
func (c *Client) drained() bool {
	if c.state != draining || c.out.len > 0 {
		return false
	}
	return c.sendq.Bill(c.meter, 0)
}

// sendClose tells the server that the client is gone.
func (c *Client) sendClose() {
	if c.batch == c.shard.batcher.batch {
		c.shard.batcher.flush() // its last packets come first
	}
	switch {
	case !c.known:
	case c.link.incoming != nil:
		c.link.incoming.add(upload{Conn: c.origin.Conn})
	default:
		c.link.control(rpc.CloseConn, c.origin.Conn)
	}
}

// drain takes the client off its link, and ends it once its queue is sent.
func (c *Client) drain(why reason.Reason) {
	c.detach()
	c.standby = nil
	c.state, c.why, c.active, c.idle = draining, why, c.shard.loop.Now(), drainLimit
	c.wake(drainLimit)
	c.shard.loop.Again(c.fd)
}

// wake makes sure that Expire runs within the given time.
func (c *Client) wake(within time.Duration) {
	loop := c.shard.loop
	if at := loop.Now() + within; !c.timer.Scheduled() || at < c.wakeAt {
		c.wakeAt = at
		loop.Schedule(&c.timer, within, c)
	}
}

// Expire implements relay.Expirer.
func (c *Client) Expire() {
	if c.state == waiting {
		c.retry()
		return
	}
	if c.standby != nil {
		c.judgeLink()
		if c.state == waiting || c.state == gone {
			return
		}
	}
	now := c.shard.loop.Now()
	if c.upThrottled || c.downThrottled {
		c.upThrottled, c.downThrottled, c.active = false, false, now
		c.sendq.Bill(c.meter, 0) // the meter may be waiting for those bytes, at the end of a quota
	}
	if lost := c.sendq.Check(c.meter, 0, now); lost {
		c.end(reason.PeerLost)
		return
	}
	if c.sendq.Retry() != 0 {
		c.full = false
	}
	if c.lowWater > 0 { // a slow upload may be below the mark
		c.seen |= unix.EPOLLIN
	}
	c.Ready(c.fd, 0)
	switch {
	case c.state == gone || c.idle == 0:
	case now-c.active < c.idle:
		c.wake(c.active + c.idle - now)
	case c.state == draining:
		c.end(reason.SlowClient)
	default:
		c.end(reason.Idle)
	}
}

func (c *Client) closeCleanly() {
	relay.ClearLinger(c.fd)
	c.discardInput()
	c.shard.loop.Close(c.fd)
}

// Abort implements relay.Handler.
func (c *Client) Abort() { c.end(abortReason(c.shard.loop)) }

// end closes the socket. Only a client that has had all it was sent, and was not cut, sees a clean end.
func (c *Client) end(why reason.Reason) {
	if c.state == gone {
		return
	}
	sh, drained := c.shard, c.drained()
	c.sendq.Bill(c.meter, 0)
	c.state = gone
	if c.link != nil {
		c.sendClose()
		c.detach()
	}
	c.out.free()
	sh.memory.account(c)
	sh.memory.resumeIfRoom()
	sh.loop.Cancel(&c.timer)
	if drained && why == reason.None {
		c.closeCleanly()
	} else {
		sh.loop.Reset(c.fd)
	}
	if sh == c.home {
		c.owner.Done(why)
	} else {
		c.home.loop.Post(func() { c.owner.Done(why) })
	}
}
