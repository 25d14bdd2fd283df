package tagged

import (
	"encoding/binary"
	"math/rand/v2"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/telegram/rpc"
)

const (
	// With this much unsent (1 MiB) a client's requests wait, which is the only
	// way to slow its answers.
	pauseChunks = 64
	// With more than this (16 MiB) it is cut. Apps ask for a few MiB at a time.
	maxOutChunks = 1024
)

// deliver acts on a CloseExt, an Ack or a run of an Answer. frame is what the reader used up
// for it, and the prefix and padding are written there, around the data, so that
// all three are encrypted in one call and share a record.
func (c *Client) deliver(m *rpc.Message, frame []byte) {
	if m.Type == rpc.CloseExt {
		c.drain(reason.None)
		return
	}
	if c.standby != nil {
		c.placed()
	}
	framing := c.origin.Framing
	if m.Type == rpc.Ack {
		rpc.PutAck((*[rpc.MaxPrefix]byte)(frame), framing, m.Token)
		c.write(frame[:rpc.MaxPrefix])
		return
	}
	start := cap(frame) - cap(m.Data)
	end := start + len(m.Data)
	if m.First {
		if framing == mtproto.Padded {
			c.padding = uint8(rand.N(rpc.MaxPadding + 1)) // only blurs sizes
		}
		start -= rpc.PutPrefix((*[rpc.MaxPrefix]byte)(frame[start-rpc.MaxPrefix:]), framing, m.Size+int(c.padding))
	}
	if m.Last && c.padding > 0 {
		binary.LittleEndian.PutUint32(frame[end:], rand.Uint32())
		end += int(c.padding)
	}
	c.write(frame[start:end])
}

// write encrypts b into the client's queue.
func (c *Client) write(b []byte) {
	header := 0
	if c.tls {
		header = mtproto.RecordHeaderLen
	}
	for len(b) > 0 {
		room := c.out.room(header + 1)
		n := min(len(b), len(room)-header)
		if c.tls {
			mtproto.PutRecordHeader(room, n)
		}
		c.down.XOR(room[header:], b[:n])
		c.out.grow(header + n)
		b = b[n:]
	}
	if sh := c.shard; !c.dirty {
		c.dirty, sh.dirty = true, append(sh.dirty, c)
		if len(sh.dirty) == maxDirty {
			sh.flushDirty()
		}
	}
}

// flush sends as much as the socket and the meter take.
func (c *Client) flush() {
	for c.out.len > 0 && !c.full && !c.downThrottled {
		limit := c.allow(false, int(c.out.len), &c.downThrottled)
		if limit == 0 {
			break
		}
		n, full, errno := c.out.send(c.fd, limit)
		c.sendq.Add(c.meter, n, c.shard.loop.Now())
		c.markActive(n)
		c.took(n)
		c.full = full
		if errno != 0 {
			c.end(c.why)
			return
		}
	}
	if c.heldBack && !c.backlogged() {
		c.heldBack = false
		c.shard.loop.Again(c.fd)
	}
}
