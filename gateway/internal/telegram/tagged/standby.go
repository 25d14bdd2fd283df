package tagged

import (
	"slices"
	"time"

	"mmgate/gateway/internal/telegram/rpc"
)

// maxKept is the most that is kept of a client's first bytes: its largest packet, and a little more.
const maxKept = rpc.MaxPacket + 64<<10

// A standby lets a new client leave a link whose way out has just died, when there are other ways.
// The client's first bytes are kept, and the link is pinged along with them. If nothing at all comes
// over the link in time, the client goes back to its Owner. So a client that gets no answer only
// because of what it sent stays, and keeps its tag.
type standby struct {
	wait  time.Duration
	asked time.Duration // when the ping was sent; zero while the client has sent nothing
	kept  []byte        // as they came off the wire
}

// Unanswered returns the bytes that were read from a client before Owner.Direct. They have been metered.
func (c *Client) Unanswered() []byte {
	if c.standby == nil {
		return nil
	}
	return c.standby.kept
}

// awaitLink starts the wait, at the client's first bytes.
func (c *Client) awaitLink() {
	s := c.standby
	switch {
	case s.asked != 0:
	case c.link.incoming != nil: // an upgrade has yet to bring the link's socket
		c.placed()
	default:
		s.asked = c.shard.loop.Now()
		c.link.reply(rpc.Ping, uint64(s.asked))
		c.wake(s.wait)
	}
}

func (c *Client) keep(wire []byte) {
	s := c.standby
	if c.link.heard > s.asked || len(s.kept)+len(wire) > maxKept {
		c.placed()
		return
	}
	s.kept = append(s.kept, wire...)
}

// judgeLink ends the standby one way or the other, once the link has been heard or its time is over.
func (c *Client) judgeLink() {
	s, l := c.standby, c.link
	if s.asked == 0 {
		return
	}
	left := s.asked + s.wait - c.shard.loop.Now()
	if left <= 0 && l.heard <= s.asked && !l.paused() {
		l.read() // bytes below the low-water mark are a sign of life too
	}
	switch {
	case c.standby == nil || c.state != carried: // that read has answered it, or ended it or the link
	case l.heard > s.asked || l.paused():
		c.placed()
	case left > 0:
		c.wake(left)
	default:
		c.sendClose()
		c.leaveLink()
	}
}

// leaveLink takes the client off its link. The timer then finds it waiting, and gives it back.
func (c *Client) leaveLink() {
	c.link.stalled = slices.DeleteFunc(c.link.stalled, func(other *Client) bool { return other == c })
	c.detach()
	c.state = waiting
	c.shard.memory.account(c)
	c.shard.memory.resumeIfRoom()
	c.await(0)
	c.wake(0)
}
