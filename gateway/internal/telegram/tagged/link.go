package tagged

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/telegram/cbc"
	"mmgate/gateway/internal/telegram/middle"
	"mmgate/gateway/internal/telegram/rpc"
)

const (
	// A link is pinged after one interval of silence, and is dead after three.
	pingInterval    = 10 * time.Second
	silentIntervals = 3

	// After a read of this size more is likely on its way, so the next read
	// is delayed: a few large reads and sends cost less than many small ones.
	bulkRead      = 32 << 10
	coalesceDelay = time.Millisecond
)

// A link is a middle.Link on its loop.
type link struct {
	*middle.Link
	socket
	linkBatch
	shard    *shard
	clients  map[uint64]*Client
	stalled  []*Client     // waiting for congestion to end, or the batch to be flushed
	timer    relay.Timer   // for pings
	coalesce relay.Timer   // for coalesceDelay
	idle     relay.Timer   // for MaxIdle
	heard    time.Duration // the last sign of life
	used     time.Duration // when the last client left, or the link came
	retired  bool
	closed   bool

	// While an upgrade moves the link's clients, one of these is set. See sender.go.
	outgoing *outgoing
	incoming *incoming

	reader rpc.Reader
	// What the last read left over: unreadPlain decrypted bytes, then part of a block.
	unread      [rpc.MaxUnread + cbc.BlockLen]byte
	unreadLen   int
	unreadPlain int

	writer    rpc.Writer
	out       queue // whole frames, each padded to whole blocks
	encrypted int   // bytes at the front of out
	cursor    cursor
}

// Ready implements relay.Handler. Writing waits for the end of the batch, so
// that one call carries the packets of all clients.
func (l *link) Ready(_ int, ev relay.Events) {
	if l.full && ev.Writable() {
		l.heard = l.shard.loop.Now() // the server has taken bytes
	}
	l.notice(ev)
	if l.mayRead() {
		l.read()
	}
	if !l.closed && ev == 0 {
		l.flush()
	}
	switch {
	case l.closed:
	case l.retired && l.unused() && l.out.len == 0:
		l.end(nil, reason.None)
	case l.mayRead() || l.out.len > 0 && !l.full:
		l.shard.loop.Again(l.fd)
	}
}

func (l *link) unused() bool  { return len(l.clients) == 0 && l.outgoing == nil }
func (l *link) mayRead() bool { return l.readable() && !l.paused() }

// paused reports whether there is no room for more answers.
func (l *link) paused() bool { return l.shard.memory.paused || l.outgoing != nil && l.outgoing.full() }

func (l *link) read() {
	buf := l.shard.buffer()
	copy(buf, l.unread[:l.unreadLen])
	n, ended, errno := l.recv(buf[l.unreadLen:])
	switch {
	case ended && l.unused():
		l.end(middle.IdleCloseError{Idle: l.shard.loop.Now() - l.used}, reason.LinkLost)
		return
	case errno != 0:
		l.end(fmt.Errorf("read: %w", errno), reason.LinkLost)
		return
	case ended:
		l.end(errors.New("the server closed it"), reason.LinkLost)
		return
	case n == 0:
		l.awaitAfter(0)
		return
	}
	l.heard = l.shard.loop.Now()
	buf = buf[:l.unreadLen+n]
	plain := l.unreadPlain + l.Receive.Decrypt(buf[l.unreadPlain:])
	used, err := l.dispatch(buf[:plain])
	if err != nil {
		l.end(err, reason.LinkLost)
	} else {
		l.unreadLen, l.unreadPlain = copy(l.unread[:], buf[used:]), plain-used
		l.awaitAfter(n)
	}
	l.shard.flushDirty()
}

// awaitAfter says when to wake for the read that follows one of n bytes.
func (l *link) awaitAfter(n int) {
	if n < bulkRead {
		l.shard.loop.Cancel(&l.coalesce)
		l.await(min(l.reader.Awaited()-l.unreadLen, linkRead))
		return
	}
	l.shard.loop.Schedule(&l.coalesce, coalesceDelay, coalesceTimer{l})
	l.await(linkRead)
}

// coalesceTimer ends a link's wait for more bytes.
type coalesceTimer struct{ *link }

func (l coalesceTimer) Expire() {
	l.seen |= unix.EPOLLIN
	l.shard.loop.Again(l.fd)
}

// becameIdle starts the wait after which a link without clients is replaced.
func (l *link) becameIdle() {
	l.used = l.shard.loop.Now()
	if l.MaxIdle > 0 {
		l.shard.loop.Schedule(&l.idle, l.MaxIdle, idleTimer{l})
	}
}

// idleTimer ends that wait. It is not cancelled when a client comes.
type idleTimer struct{ *link }

func (l idleTimer) Expire() {
	if l.unused() && !l.retired {
		l.Idle()
	}
}

// dispatch acts on the messages in b, and returns how much of b it has used.
func (l *link) dispatch(b []byte) (used int, err error) {
	for {
		m, n, err := l.reader.Next(b[used:])
		if n == 0 {
			return used, err
		}
		frame := b[used : used+n]
		used += n
		switch m.Type {
		case rpc.Answer, rpc.Ack, rpc.CloseExt:
			switch c := l.clients[m.ID]; {
			case c != nil:
				c.deliver(&m, frame)
			case l.outgoing != nil && l.outgoing.has(m.ID):
				l.outgoing.forward(m)
			case m.First && m.Type != rpc.CloseExt:
				l.reply(rpc.CloseConn, m.ID)
			}
		case rpc.Ping:
			l.reply(rpc.Pong, m.ID)
		default:
		}
	}
}

// Expire implements relay.Expirer.
func (l *link) Expire() {
	loop, interval := l.shard.loop, l.shard.carrier.pingInterval
	if l.paused() {
		l.heard = loop.Now() // we are not reading, so silence says nothing about the server
	} else {
		l.read() // bytes below the low-water mark are a sign of life too
	}
	if l.closed {
		return
	}
	silence := loop.Now() - l.heard
	if silence >= silentIntervals*interval {
		l.end(fmt.Errorf("no answer for %v", silentIntervals*interval), reason.LinkLost)
		return
	}
	if silence >= interval {
		l.reply(rpc.Ping, uint64(loop.Now()))
	}
	loop.Schedule(&l.timer, interval-silence%interval, l)
	loop.Again(l.fd)
}

// Abort implements relay.Handler.
func (l *link) Abort() { l.end(nil, abortReason(l.shard.loop)) }

func abortReason(loop *relay.Loop) reason.Reason {
	if loop.Stopping() {
		return reason.Shutdown
	}
	return reason.Panic
}

// end closes the link. Its clients get what has already come for them.
func (l *link) end(err error, why reason.Reason) {
	if l.closed {
		return
	}
	l.leaveShard()
	l.shard.loop.Close(l.fd)
	l.Ended(err, len(l.clients))
	l.drainClients(why)
}

// leaveShard frees all that the link has on its loop, except its socket and its clients.
func (l *link) leaveShard() {
	l.closed = true
	sh := l.shard
	sh.loop.Cancel(&l.timer)
	sh.loop.Cancel(&l.coalesce)
	sh.loop.Cancel(&l.idle)
	sh.closeToNewClients(l)
	sh.batcher.drop(l)
	sh.plain = remove(sh.plain, l)
	delete(sh.links, l.Link)
	l.out.free()
}

func (l *link) drainClients(why reason.Reason) {
	for _, c := range l.clients {
		if c.standby != nil && why == reason.LinkLost {
			c.leaveLink()
		} else {
			c.drain(why)
		}
	}
}
