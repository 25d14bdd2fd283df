package tagged

import (
	"slices"
	"time"

	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/telegram/cbc"
	"mmgate/gateway/internal/telegram/rpc"
)

const (
	// A packet of this many chunks (over 32 KiB) is part of a file.
	bulkChunks = 3
	// A link with this many pending (1 MiB) has enough for a batch, and waits only for the other links.
	enoughChunks = 64

	batchWait = 20 * time.Millisecond
	// A link that has had no bulk packet for this long is not waited for.
	bulkTimeout = 250 * time.Millisecond
)

// A batcher delays large uploads for a moment, so that several links' can be encrypted together.
// Encryption is most of an upload's cost, and eight CBC streams take hardly longer than one.
//
// Pending frames have no sequence number yet, so other clients' small packets overtake them.
// Nothing is delayed while only one link has an upload.
type batcher struct {
	loop          *relay.Loop
	wait, timeout time.Duration
	timer         relay.Timer
	links         []*link // those with a recent bulk packet
	batch         uint64  // numbers the batches from 1; a Client with this number has pending frames
}

// A linkBatch is a link's part of the batch.
type linkBatch struct {
	pending       []pendingFrame
	pendingChunks int32
	lastBulk      time.Duration
}

// A pendingFrame waits for its batch. Its checksum was computed at once, while its bytes were in the CPU's cache.
type pendingFrame struct {
	queue
	rest uint32 // the checksum of what follows the sequence number
}

func (b *linkBatch) hasEnough() bool { return b.pendingChunks >= enoughChunks }

// holds reports whether c must not be read until the batch is flushed.
func (b *batcher) holds(c *Client) bool { return c.batch == b.batch && c.link.hasEnough() }

// submit takes c's finished frame.
func (b *batcher) submit(c *Client) {
	l, bulk := c.link, c.packet.chunks >= bulkChunks
	if bulk {
		b.noteBulk(l)
	}
	if c.batch != b.batch && (!bulk || len(b.links) == 1) {
		l.request(&c.packet)
		return
	}
	l.pending = append(l.pending, pendingFrame{c.packet, c.packet.sum(l.Checksum, rpc.NumberEnd)})
	l.pendingChunks += c.packet.chunks
	c.packet, c.batch = queue{}, b.batch
	if !bulk || b.ready() || l.pendingChunks >= 2*enoughChunks {
		b.flush()
	} else if !b.timer.Scheduled() {
		b.loop.Schedule(&b.timer, b.wait, b)
	}
}

func (b *batcher) noteBulk(l *link) {
	now := b.loop.Now()
	l.lastBulk = now
	if !slices.Contains(b.links, l) {
		b.links = append(b.links, l)
	}
	b.links = slices.DeleteFunc(b.links, func(l *link) bool { return l.pendingChunks == 0 && now-l.lastBulk > b.timeout })
}

// ready reports whether as many links have enough as can be encrypted together.
func (b *batcher) ready() bool {
	missing := min(len(b.links), cbc.Lanes)
	for _, l := range b.links {
		if l.hasEnough() {
			missing--
		}
	}
	return missing <= 0
}

// flush puts all pending frames on their links.
func (b *batcher) flush() {
	b.loop.Cancel(&b.timer)
	b.batch++
	for _, l := range b.links {
		for i := range l.pending {
			l.requestPending(&l.pending[i])
		}
		l.pending, l.pendingChunks = l.pending[:0], 0
	}
}

// Expire implements relay.Expirer.
func (b *batcher) Expire() { b.flush() }

// drop forgets a link that has ended.
func (b *batcher) drop(l *link) {
	for i := range l.pending {
		l.pending[i].free()
	}
	l.linkBatch, b.links = linkBatch{}, remove(b.links, l)
}
