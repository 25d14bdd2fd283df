package tagged

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/telegram/middle"
)

// An AdoptFunc returns the Owner and the meter of a batch's ith client. It runs on loop, which is
// the client's from now on. A nil Owner has the client closed cleanly. Any other hears Done, and
// never Placed or Direct.
type AdoptFunc func(loop *relay.Loop, i int, c *Client) (Owner, relay.BillingMeter)

// A Receiver puts a Sender's batches on the loops. One goroutine uses it, which must not be a loop's.
type Receiver struct {
	carrier *Carrier
	link    *link // the one whose clients have begun to arrive; it has no socket yet
}

// NewReceiver returns a Receiver, which the caller closes when no more batches can come.
func (c *Carrier) NewReceiver() *Receiver { return &Receiver{carrier: c} }

// Receive takes a Batch's State and FDs, and returns the ack for Sender.Done. It takes the sockets even
// when it fails. They come with SO_LINGER 0, so that those it cannot use are reset.
func (r *Receiver) Receive(state []byte, fds []int, adopt AdoptFunc) (ack []byte, err error) {
	fds = slices.Clone(fds)
	defer func() { closeAll(fds) }()
	var b savedBatch
	if err := decode(state, &b); err != nil {
		return nil, fmt.Errorf("read a batch of tagged clients: %w", err)
	}
	want := len(b.Clients)
	if b.Link != nil {
		want++
	}
	if len(fds) != want {
		return nil, fmt.Errorf("a batch of tagged clients came with %d sockets, not %d", len(fds), want)
	}
	takeFD := func() int {
		fd := fds[0]
		fds = fds[1:]
		return fd
	}
	var saved *savedAck
	sh := r.carrier.shardOf(b.Slot)
	sh.loop.Do(func() { saved = r.apply(sh, &b, takeFD, adopt) })
	if saved == nil {
		return nil, errors.New("the loop for a batch of tagged clients has stopped or failed")
	}
	return encode(saved), nil
}

func closeAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd) // the descriptor is gone whatever this says
	}
}

// Close ends the clients whose link has not come, as if it had died.
func (r *Receiver) Close() {
	if l := r.link; l != nil {
		l.shard.loop.Do(r.dropLink)
	}
}

func (r *Receiver) dropLink() {
	r.link.closed = true
	r.link.drainClients(reason.LinkLost)
	r.link = nil
}

func (r *Receiver) apply(sh *shard, b *savedBatch, takeFD func() int, adopt AdoptFunc) *savedAck {
	if r.link == nil && (b.Link != nil || len(b.Clients) > 0 && !b.Clients[0].Draining) {
		r.link = sh.newLink(new(middle.Link))
		r.link.incoming = new(incoming)
	}
	l := r.link
	for _, d := range b.Downloads {
		if c := l.clients[d.Message.ID]; c != nil {
			d.Message.Data = d.Frame[downloadMargin : len(d.Frame)-downloadMargin]
			c.deliver(&d.Message, d.Frame)
		}
	}
	sh.flushDirty()
	for i := range b.Clients {
		c := sh.newClient(&b.Clients[i], takeFD(), l)
		c.owner, c.meter = adopt(sh.loop, i, c)
		if c.owner != nil {
			c.resume(&b.Clients[i])
		} else {
			c.refuse()
		}
	}
	ack := &savedAck{Paused: sh.memory.paused}
	switch {
	case l == nil:
	case b.LinkLost:
		r.dropLink()
	case b.Link != nil:
		r.link = nil
		l.complete(b, takeFD())
	case !b.Congested:
		ack.Uploads = l.incoming.uploads
		*l.incoming = incoming{}
		l.resumeStalled()
	}
	return ack
}

// refuse closes a client from newClient cleanly.
func (c *Client) refuse() {
	c.state = gone
	if c.link != nil {
		c.sendClose()
	}
	c.closeCleanly()
}

// incoming is the state of a link that is still in the old process.
type incoming struct {
	uploads []upload // for the next ack
	size    int      // in bytes
}

func (in *incoming) add(u upload) { in.uploads, in.size = append(in.uploads, u), in.size+len(u.Frame) }

// complete ends a link's move.
func (l *link) complete(b *savedBatch, fd int) {
	uploads := l.incoming.uploads
	l.incoming = nil
	relay.ClearLinger(fd)
	l.resume(b.Link, b.Slot, fd)
	if l.closed {
		return
	}
	for _, u := range uploads {
		l.queueUpload(u)
	}
	l.shard.loop.Again(fd)
}
