// Package tagged carries clients over shared middle proxy links, on the event loops.
//
// A link lives on one loop, and so do its clients. A download is not buffered by packet:
// each read is decrypted in place and encrypted again straight into the
// clients' queues. An uploaded packet is gathered whole before it joins the link,
// so that a client that stops halfway holds up nobody.
//
// The protocol has no flow control for a single client. So a full link stops us
// reading from its clients, and memory.go bounds what waits for slow ones.
package tagged

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/telegram/middle"
	"mmgate/gateway/internal/telegram/rpc"
)

const (
	// DefaultMemory is the bound on what all clients together make us hold.
	DefaultMemory = 256 << 20
	minShare      = 2 << 20 // a loop's part of it: enough for the largest packet
)

// DefaultLinks returns the number of links to each DC: one for each loop, and
// enough for their encryption to run side by side.
func DefaultLinks(loops int) int { return min(max(loops, 8), middle.MaxLinks) }

// A Finder says where the links to a DC are. It is a *middle.Pool.
type Finder interface {
	Find(dc int) middle.Route
	Inherit(l *middle.Link, retired bool)
}

// A Carrier is the tagged data path on all loops. It implements middle.Carrier.
type Carrier struct {
	// Finder must be set before the first Carry.
	Finder Finder

	shards   []*shard
	share    atomic.Int64 // chunks that each loop's clients may hold
	lastConn atomic.Uint64
	missed   atomic.Uint64

	pingInterval, pauseLimit time.Duration // tests change them
}

// New returns a carrier for the loops, which are in the order of their indexes.
func New(loops []*relay.Loop) *Carrier {
	c := &Carrier{pingInterval: pingInterval, pauseLimit: pauseLimit}
	for _, l := range loops {
		sh := &shard{
			carrier: c, loop: l, links: map[*middle.Link]*link{}, open: map[int][]*link{},
			batcher: batcher{loop: l, wait: batchWait, timeout: bulkTimeout, batch: 1},
		}
		sh.memory.shard = sh
		c.shards = append(c.shards, sh)
	}
	c.lastConn.Store(rand.Uint64() >> 1) // only has to differ from another process's
	c.SetMemory(DefaultMemory, middle.MaxLinks)
	return c
}

// SetMemory shares out a number of bytes among the loops that have links.
func (c *Carrier) SetMemory(total int64, links int) {
	c.share.Store(max(total/int64(min(links, len(c.shards))), minShare) / chunkLen)
}

// Stats is the carrier's present load.
type Stats struct {
	Clients int
	Held    int64  // bytes that count against the memory bound
	Missed  uint64 // clients so far that had to go direct
}

// Stats may be called from any goroutine.
func (c *Carrier) Stats() (s Stats) {
	s.Missed = c.missed.Load()
	for _, sh := range c.shards {
		s.Clients += int(sh.clients.Load())
		s.Held += sh.memory.held.Load() * chunkLen
	}
	return s
}

func (c *Carrier) shardOf(slot int) *shard { return c.shards[slot%len(c.shards)] }

// Adopt implements middle.Carrier.
func (c *Carrier) Adopt(l *middle.Link) {
	sh := c.shardOf(l.Slot)
	sh.loop.Post(func() { sh.adopt(l) })
}

// Retire implements middle.Carrier.
func (c *Carrier) Retire(l *middle.Link) {
	sh := c.shardOf(l.Slot)
	sh.loop.Post(func() { sh.retire(l) })
}

// An Owner hears on the loop that called Carry what became of its client. Exactly
// one of Done and Direct comes, after Carry has returned.
type Owner interface {
	// Placed says that the client stays on a link, so Direct will not come. It may
	// be called from within Carry.
	Placed()
	// Done says that the descriptor is closed. reason.None is an orderly end.
	Done(reason.Reason)
	// Direct gives the client back, because no link came up in time or its link is silent. It has
	// been sent nothing, and Client.Unanswered has what was read from it.
	// The descriptor is watched, but edges were lost: Rebind it and try to read.
	Direct()
}

// A Plan is a client that has finished its handshake.
type Plan struct {
	FD      int             // watched by the loop, and with SO_LINGER 0, which a clean end clears
	Seen    relay.Events    // what it may be ready for
	Session mtproto.Session // Up stands after Early
	TLS     bool
	Records mtproto.RecordReader
	Early   []byte // decrypted bytes that followed the header; copied

	Remote, Local netip.AddrPort
	Tag           [16]byte

	// Meter may be nil. If the client has to move to a loop that has a link, the
	// Meter is called from there.
	Meter     relay.BillingMeter
	KeepAlive time.Duration // see relay.SendQueue.Init
	Idle      time.Duration // zero: for ever
	Owner     Owner
}

// Carry takes over a client on its loop. It returns nil, having touched nothing,
// when the tag is off for the client's DC.
func (c *Carrier) Carry(loop *relay.Loop, p *Plan) *Client {
	route := c.Finder.Find(int(p.Session.DC))
	if route.Slots == 0 && !route.Wait {
		c.missed.Add(1)
		return nil
	}
	sh := c.shards[loop.Index()]
	cl := &Client{
		home: sh, shard: sh, owner: p.Owner, meter: p.Meter, idle: p.Idle, active: loop.Now(),
		socket: socket{fd: p.FD}, dc: p.Session.DC, up: p.Session.Up, down: p.Session.Down,
		tls: p.TLS, records: p.Records, early: slices.Clone(p.Early),
		origin: rpc.Origin{Conn: c.lastConn.Add(1), Client: p.Remote, Proxy: p.Local, Tag: p.Tag, Framing: p.Session.Framing},
	}
	cl.sendq.Init(p.FD, false, p.KeepAlive)
	cl.at.Store(sh)
	cl.notice(p.Seen)
	loop.Rebind(p.FD, cl)
	cl.place(route)
	return cl
}
