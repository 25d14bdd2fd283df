package failover

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/telegram/rpc"
)

const (
	// Any client may have smallKeep bytes kept. A larger first packet, such as part of an upload, is
	// kept whole as long as all those together stay under largeKeep.
	smallKeep = 16 << 10
	largeKeep = 64 << 20
)

// keptLarge is how much of largeKeep is taken, on all loops.
var keptLarge atomic.Int64

// client reads and keeps a client's first bytes.
type client struct {
	loop    *relay.Loop
	fd      int
	seen    relay.Events
	session mtproto.Session // Up stands after kept
	tls     bool
	records mtproto.RecordReader
	meter   relay.BillingMeter

	kept     *relay.Buffer // decrypted
	first    int           // the length of the first packet with its prefix, once that is known
	reserved int           // of largeKeep
	unbilled int

	whole     bool          // kept has the first packet, so the DC owes an answer
	stopped   bool          // the rest of the first packet will not come, or cannot be kept
	began     time.Duration // when the first packet did; zero before
	active    time.Duration
	throttled time.Duration // for how long the meter has said to wait
}

func (c *client) init(loop *relay.Loop, p *Plan) {
	*c = client{loop: loop, fd: p.FD, seen: p.Seen, session: p.Session, tls: p.TLS, records: p.Records, meter: p.Meter, active: loop.Now()}
	c.keep(p.Early)
}

// read takes what has come, up to the bound. If ok is false, the client must be closed.
func (c *client) read() (why reason.Reason, ok bool) {
	c.throttled = 0
	for c.seen.Readable() && !c.stopped {
		room := max(smallKeep, c.reserved) - len(c.kept.Bytes())
		if room <= 0 {
			c.stopped = true
			break
		}
		want, wait := c.meter.Allow(true, min(room, len(c.loop.Scratch())))
		if want == 0 {
			c.throttled, c.active = max(wait, time.Millisecond), c.loop.Now()
			break
		}
		b := c.loop.Scratch()[:want]
		n, errno := relay.Recv(c.fd, b)
		c.meter.Hold(true, n)
		c.unbilled += n
		c.seen = c.seen.AfterRead(c.fd, n, want, errno)
		switch {
		case errno == unix.EAGAIN:
			return reason.None, true
		case errno != 0:
			return reason.None, false
		case n == 0: // the pipe will read this end again, and pass it on
			c.stopped = true
		case c.tls:
			var err error
			if n, err = c.records.Strip(b[:n]); err != nil {
				return reason.BadProtocol, false
			}
		}
		c.keep(b[:n])
	}
	return reason.None, true
}

func (c *client) keep(encrypted []byte) {
	if len(encrypted) == 0 {
		return
	}
	c.active = c.loop.Now()
	if c.began == 0 {
		c.began = c.active
	}
	c.kept = c.kept.Append(encrypted)
	kept := c.kept.Bytes()
	added := kept[len(kept)-len(encrypted):]
	c.session.Up.XOR(added, added)
	if c.first == 0 {
		c.measureFirst()
	}
	c.whole = c.first > 0 && len(kept) >= c.first
}

func (c *client) measureFirst() {
	prefix, n, err := rpc.ParsePrefix(c.session.Framing, c.kept.Bytes())
	if err != nil { // what becomes of such a packet is for the DC to say
		c.stopped = true
	}
	if n == 0 {
		return
	}
	c.first = n + prefix.Size + prefix.Padding
	if c.first <= smallKeep {
		return
	}
	c.reserved = c.first
	if taken := keptLarge.Add(int64(c.reserved)); taken > largeKeep {
		c.unreserve()
	}
}

// wantsQuickAck reports whether any kept packet asks for a quick ack.
func (c *client) wantsQuickAck() bool {
	for b := c.kept.Bytes(); ; {
		prefix, n, _ := rpc.ParsePrefix(c.session.Framing, b) // n is 0 after an error
		if n == 0 || prefix.QuickAck {
			return n > 0
		}
		b = b[min(n+prefix.Size+prefix.Padding, len(b)):]
	}
}

// bill counts the kept bytes once, however many ways they were sent through.
func (c *client) bill() {
	c.meter.Bill(true, c.unbilled)
	c.unbilled = 0
}

func (c *client) unreserve() {
	keptLarge.Add(-int64(c.reserved))
	c.reserved = 0
}

func (c *client) free() {
	c.unreserve()
	c.kept.Free()
	c.kept = nil
}
