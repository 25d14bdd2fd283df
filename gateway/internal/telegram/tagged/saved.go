package tagged

import (
	"bytes"
	"encoding/gob"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/ctr"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/telegram/cbc"
	"mmgate/gateway/internal/telegram/middle"
	"mmgate/gateway/internal/telegram/rpc"
)

// StateVersion is the version of the types in this file, which pass between two processes as gob.
// A field may be added if it is safe to ignore and to leave zero. Any other change needs a new version.
// Times are relative to the moment of saving, since each process has its own clock.
const StateVersion = 1

// savedBatch is a Batch's State. The receiver applies its parts in this order.
type savedBatch struct {
	Slot      int        // of the link, which chooses the loop
	Downloads []download // for clients of earlier batches
	Clients   []savedClient
	Link      *savedLink // in the last batch of a link

	LinkLost  bool // the link has closed, so this is its last batch
	Congested bool // the link has no room for uploads
}

// savedAck answers a savedBatch.
type savedAck struct {
	Uploads []upload
	Paused  bool // there is no room for downloads
}

// A download is a message from the server for a client that has moved ahead of its link.
type download struct {
	Message rpc.Message // without its Data
	Frame   []byte      // the Data between two margins, in which Client.deliver writes
}

const downloadMargin = rpc.MaxPrefix

// An upload is a request from such a client, or the news that it has gone.
type upload struct {
	Conn  uint64
	Frame []byte // without sequence number and trailer; empty if the client has gone
}

type savedClient struct {
	Origin             rpc.Origin
	TLS, Known         bool
	Draining, LinkLost bool
	LowWater           int32

	Up         ctr.Stream
	Records    mtproto.RecordReader
	Early      []byte
	Prefix     []byte
	Packet     []byte
	Need, Skip int32

	Down    ctr.Stream
	Out     []byte
	Queue   relay.SavedQueue
	Padding uint8

	IdleTimeout, IdleFor time.Duration
	Taken                int32
	StuckFor, NextReadIn time.Duration
}

type savedLink struct {
	DC       int
	Server   netip.AddrPort
	Way      string
	Public   netip.Addr
	NAT      bool
	Retired  bool
	LowWater int32

	SendKey, ReceiveKey [32]byte
	SendIV, ReceiveIV   [cbc.BlockLen]byte
	Checksum            rpc.Checksum
	Position            rpc.Position
	Unread              []byte
	UnreadPlain         int
	Out                 []byte // encrypted

	MaxIdle, SilentFor time.Duration
}

func encode(state any) []byte {
	var b bytes.Buffer
	if err := gob.NewEncoder(&b).Encode(state); err != nil {
		panic(err) // only a type that gob cannot encode fails
	}
	return b.Bytes()
}

func decode(b []byte, state any) error { return gob.NewDecoder(bytes.NewReader(b)).Decode(state) }

// save takes a carried or draining client off its loop. Its socket stays open, and its owner is not told.
func (c *Client) save() savedClient {
	sh, now := c.shard, c.shard.loop.Now()
	s := savedClient{
		Origin: c.origin, TLS: c.tls, Known: c.known, Draining: c.state == draining, LinkLost: c.why != reason.None, LowWater: c.lowWater,
		Up: c.up, Records: c.records, Early: c.early, Prefix: c.prefix[:c.prefixLen], Packet: c.packet.drain(), Need: c.need, Skip: c.skip,
		Down: c.down, Out: c.out.drain(), Queue: c.sendq.Save(c.meter, 0, now), Padding: c.padding,
		IdleTimeout: c.idle, IdleFor: now - c.active, Taken: c.taken, StuckFor: now - c.progressed, NextReadIn: max(c.nextRead-now, 0),
	}
	if c.upThrottled || c.downThrottled { // waiting for the meter is not idling
		s.IdleFor = 0
	}
	c.state = gone
	if c.link != nil {
		c.detach()
	}
	sh.memory.account(c)
	sh.memory.resumeIfRoom()
	sh.loop.Cancel(&c.timer)
	sh.loop.Unwatch(c.fd)
	return s
}

// newClient returns a saved client that is not on the loop yet. l is nil if it is draining.
func (sh *shard) newClient(s *savedClient, fd int, l *link) *Client {
	now := sh.loop.Now()
	c := &Client{
		home: sh, shard: sh, link: l, state: carried, socket: socket{fd: fd, lowWater: s.LowWater},
		origin: s.Origin, tls: s.TLS, known: s.Known,
		up: s.Up, records: s.Records, early: s.Early, need: s.Need, skip: s.Skip, down: s.Down, padding: s.Padding,
		idle: s.IdleTimeout, active: now - s.IdleFor, nextRead: now + s.NextReadIn,
	}
	c.at.Store(sh)
	c.prefixLen = uint8(copy(c.prefix[:], s.Prefix))
	if s.Draining {
		c.state = draining
	}
	if s.LinkLost {
		c.why = reason.LinkLost
	}
	return c
}

// resume serves a client from newClient, which now has its owner and meter.
func (c *Client) resume(s *savedClient) {
	sh, now := c.shard, c.shard.loop.Now()
	c.packet.write(s.Packet)
	c.out.write(s.Out)
	c.sendq.Restore(c.fd, s.Queue, c.meter, now)
	sh.memory.account(c)
	c.taken, c.progressed = s.Taken, now-s.StuckFor
	if c.link != nil {
		c.link.clients[c.origin.Conn] = c
		sh.clients.Add(1)
	}
	if err := sh.loop.Watch(c.fd, c); err != nil {
		c.end(reason.TooManyConns)
		return
	}
	if c.idle > 0 {
		c.wake(c.idle - s.IdleFor)
	}
	sh.loop.Again(c.fd) // epoll reports nothing for a full socket, whose timers still have to be set
}

// save takes a link without clients off its loop. Its socket stays open.
func (l *link) save() *savedLink {
	l.shard.encrypt(l)
	s := &savedLink{
		DC: l.DC, Server: l.Server, Way: l.Way, Public: l.Public, NAT: l.NAT, Retired: l.retired, LowWater: l.lowWater,
		Checksum: l.Checksum, Position: rpc.PositionOf(&l.reader, &l.writer),
		Unread: slices.Clone(l.unread[:l.unreadLen]), UnreadPlain: l.unreadPlain, Out: l.out.drain(),
		MaxIdle: l.MaxIdle, SilentFor: l.shard.loop.Now() - l.heard,
	}
	s.SendKey, s.SendIV = l.Send.KeyIV()
	s.ReceiveKey, s.ReceiveIV = l.Receive.KeyIV()
	l.leaveShard()
	l.shard.loop.Unwatch(l.fd)
	l.Ended(nil, 0)
	return s
}

// resume gives an incoming link its socket and state, and serves it.
func (l *link) resume(s *savedLink, slot, fd int) {
	l.Link = &middle.Link{
		Crypto: middle.Crypto{Send: cbc.NewEncrypter(s.SendKey, s.SendIV), Receive: cbc.NewDecrypter(s.ReceiveKey, s.ReceiveIV), Checksum: s.Checksum},
		FD:     fd, DC: s.DC, Slot: slot, Server: s.Server, Way: s.Way, Public: s.Public, NAT: s.NAT, MaxIdle: s.MaxIdle,
	}
	l.retired, l.lowWater, l.heard = s.Retired, s.LowWater, l.shard.loop.Now()-s.SilentFor
	l.seen = unix.EPOLLIN // bytes may be waiting below the low-water mark
	s.Position.Restore(&l.reader, &l.writer)
	l.unreadLen, l.unreadPlain = copy(l.unread[:], s.Unread), s.UnreadPlain

	// Later frames are encrypted chunk by chunk, so they must start on a block boundary of their chunk.
	// The bytes that were sent of the first block are therefore put back, and dropped.
	sent := -len(s.Out) & (cbc.BlockLen - 1)
	l.out.write(make([]byte, sent))
	l.out.write(s.Out)
	l.out.drop(sent)
	l.encrypted = len(s.Out)

	l.shard.carrier.Finder.Inherit(l.Link, l.retired)
	l.shard.start(l)
}
