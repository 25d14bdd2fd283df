package tagged

import (
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/telegram/rpc"
)

// Up to this many bytes are decrypted in place and then copied, which for small
// packets beats one cipher call for each prefix and each body.
const smallRun = 1024

// mayRead holds a client back while its link is congested, and while it does
// not read the answers that it has already asked for.
func (c *Client) mayRead() bool {
	return c.state == carried && !c.upThrottled && !c.backlogged() && !c.linkBusy()
}

func (c *Client) backlogged() bool { return c.out.chunks >= c.shard.memory.allowance() }

func (c *Client) linkBusy() bool { return c.link.congested() || c.shard.batcher.holds(c) }

// read reads once, and queues on the link each packet that this completes.
func (c *Client) read() {
	loop := c.shard.loop
	if !c.readable() && c.early == nil {
		return
	}
	if c.standby != nil && (c.readable() || len(c.early) > 0) {
		c.awaitLink()
	}
	if !c.mayRead() {
		c.heldBack = c.backlogged()
		if c.linkBusy() && !c.stalled {
			c.stalled, c.link.stalled = true, append(c.link.stalled, c)
		}
		return
	}
	if early := c.early; early != nil {
		c.early = nil
		if err := c.parse(early); err != nil {
			c.end(reason.BadProtocol)
			return
		}
	}
	if !c.readable() {
		return
	}
	want := c.readSize()
	if want > 0 {
		want = c.allow(true, want, &c.upThrottled)
	}
	if want == 0 {
		return
	}
	buf := c.shard.buffer()[:want]
	n, ended, errno := c.recv(buf)
	c.markActive(n)
	if c.meter != nil {
		c.meter.Spend(true, n)
	}
	switch {
	case errno != 0:
		c.end(reason.None)
	case ended:
		c.sendClose()
		c.drain(reason.None)
	default:
		if c.standby != nil && n > 0 {
			c.keep(buf[:n])
		}
		if err := c.decode(buf[:n]); err != nil {
			c.end(reason.BadProtocol)
			return
		}
		c.await(min(int(c.need), clientRead))
		if c.readable() {
			loop.Again(c.fd)
		}
	}
}

// readSize says how much to read now. A client that is being slowed is read one packet at a time,
// with a gap between, since each small request can bring an answer of 1 MiB.
func (c *Client) readSize() int {
	const lookAhead = 16 // reaches the next length, and never the end of a packet
	if !c.shard.memory.slows(c) {
		return clientRead
	}
	if wait := c.nextRead - c.shard.loop.Now(); wait > 0 {
		c.wake(wait)
		return 0
	}
	return min(int(c.need+c.skip)+lookAhead, clientRead)
}

// allow asks the meter. Unless it returns 0, the meter must next be told what moved.
func (c *Client) allow(up bool, want int, throttled *bool) int {
	if c.meter == nil {
		return want
	}
	n, wait := c.meter.Allow(up, want)
	if n == 0 {
		*throttled = true
		c.wake(max(wait, time.Millisecond))
	}
	return n
}

// markActive notes that n bytes have crossed the client's socket.
func (c *Client) markActive(n int) {
	if n > 0 {
		c.active = c.shard.loop.Now()
	}
}

// decode takes bytes as they came off the wire. The body of a large packet is
// decrypted straight into the frame that will carry it.
func (c *Client) decode(b []byte) error {
	if c.tls {
		n, err := c.records.Strip(b)
		if err != nil {
			return err
		}
		b = b[:n]
	}
	for len(b) > 0 {
		n := min(len(b), smallRun)
		if c.need > smallRun {
			room := c.packet.room(1)
			n = min(len(b), len(room), int(c.need))
			c.up.XOR(room, b[:n])
			c.packet.grow(n)
			c.gathered(n)
		} else {
			c.up.XOR(b, b[:n])
			if err := c.parse(b[:n]); err != nil {
				return err
			}
		}
		b = b[n:]
	}
	return nil
}

// parse takes decrypted bytes.
func (c *Client) parse(b []byte) (err error) {
	for len(b) > 0 && err == nil {
		var n int
		switch {
		case c.need > 0:
			n = min(len(b), int(c.need))
			c.packet.write(b[:n])
			c.gathered(n)
		case c.skip > 0:
			n = min(len(b), int(c.skip))
			c.skip -= int32(n)
		default:
			n, err = c.parsePrefix(b)
		}
		b = b[n:]
	}
	return err
}

// parsePrefix takes all or part of a length prefix, and returns how much.
func (c *Client) parsePrefix(b []byte) (int, error) {
	had := int(c.prefixLen)
	have := had + copy(c.prefix[had:], b)
	p, n, err := rpc.ParsePrefix(c.origin.Framing, c.prefix[:have])
	if n == 0 {
		c.prefixLen = uint8(have)
		return have - had, err
	}
	c.prefixLen, c.skip = 0, int32(p.Padding)
	if p.Size < rpc.MinPacket { // not an MTProto message; Telegram's MTProxy drops it too
		c.skip += int32(p.Size)
	} else {
		c.need = int32(p.Size)
		c.packet.grow(len(c.origin.AppendHead(c.packet.room(rpc.RequestHead)[:0], p)))
	}
	return n - had, nil
}

// gathered counts n more bytes of the packet, and passes it on once it is whole.
func (c *Client) gathered(n int) {
	c.need -= int32(n)
	if c.need > 0 {
		return
	}
	c.nextRead = c.shard.loop.Now() + requestGap
	switch valid := rpc.CheckRequest(c.packet.head.bytes[:]); {
	case !valid:
		c.packet.free()
	case c.link.incoming != nil:
		c.known = true
		c.link.incoming.add(upload{Conn: c.origin.Conn, Frame: c.packet.drain()})
	default:
		c.known = true
		c.shard.batcher.submit(c)
	}
	c.shard.memory.account(c)
}

// discardInput empties the socket: closing one with unread bytes sends a reset,
// which may overtake the last answer.
func (c *Client) discardInput() {
	const everything = 1 << 30
	_, _, _ = unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(c.fd), 0, everything, unix.MSG_TRUNC, 0, 0)
}
