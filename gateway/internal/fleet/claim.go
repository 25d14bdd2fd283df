package fleet

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"mmgate/gateway/internal/replay"
)

const (
	// Claims leave in batches, one each batchGap at most. A claim after a pause leaves at once.
	batchGap    = 4 * time.Millisecond
	maxBatch    = 512
	maxInFlight = 32 // batches under way
	maxWaiting  = 32 // batches behind those

	// maxUnsent is how many handshakes are kept for Redis while it does not answer.
	maxUnsent = 65536
)

// batch is claims that go to Redis together. It is final once it is not claims.filling.
type batch struct {
	entries []replay.Entry
	done    []func(fresh bool) // nil if nobody waits
	sendAt  time.Time

	late     *time.Timer
	answered atomic.Bool
}

// claims asks Redis about handshakes.
type claims struct {
	fleet   *Fleet
	waiting chan *batch // sent to and closed under mu

	mu      sync.Mutex
	closed  bool
	filling *batch
	next    time.Time      // when another batch may leave
	unsent  []replay.Entry // let in without Redis, which has yet to hear of them

	judged, unchecked atomic.Int64
}

// Claim asks whether a handshake that has matched a user is new to the fleet. It
// never blocks. done is called once, from any goroutine and perhaps before Claim
// returns. With no answer within Options.ReplayWait, the handshake counts as fresh.
func (f *Fleet) Claim(e replay.Entry, done func(fresh bool)) {
	c, queued := f.claims, false
	if f.status.Load().Err == nil && f.opts.ReplayWait > 0 {
		queued = c.add(e, done)
	}
	if !queued {
		c.keepUnsent(e)
		c.unchecked.Add(1)
		done(true)
	}
}

func (c *claims) add(e replay.Entry, done func(bool)) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	b := c.filling
	if b == nil || len(b.entries) == maxBatch {
		if !c.hasRoom() {
			return false
		}
		wait := c.fleet.opts.ReplayWait
		fresh := &batch{sendAt: time.Now()}
		if b == nil && c.next.After(fresh.sendAt) {
			fresh.sendAt = c.next
		}
		fresh.late = time.AfterFunc(wait, func() { c.answer(fresh, nil) })
		b, c.filling, c.next = fresh, fresh, fresh.sendAt.Add(min(batchGap, wait/4))
		c.waiting <- b
	}
	b.entries, b.done = append(b.entries, e), append(b.done, done)
	return true
}

// hasRoom needs mu.
func (c *claims) hasRoom() bool { return !c.closed && len(c.waiting) < maxWaiting }

func (c *claims) seal(b *batch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.filling == b {
		c.filling = nil
	}
}

// runSender sends one batch after another until close.
func (c *claims) runSender(ctx context.Context) {
	for b := range c.waiting {
		time.Sleep(time.Until(b.sendAt))
		c.seal(b)
		verdicts := c.fleet.enter(ctx, b.entries)
		if b.late != nil {
			b.late.Stop()
			c.answer(b, verdicts)
		}
		for i, v := range verdicts {
			if v == noVerdict {
				c.keepUnsent(b.entries[i])
			}
		}
	}
}

// answer ends the wait of a batch's claims, unless that was done. verdicts may be nil.
func (c *claims) answer(b *batch, verdicts []byte) {
	c.seal(b)
	already := b.answered.Swap(true)
	if already {
		return
	}
	for i, done := range b.done {
		if verdicts == nil || verdicts[i] == noVerdict {
			c.unchecked.Add(1)
			done(true)
		} else {
			c.judged.Add(1)
			done(verdicts[i] != replayed)
		}
	}
}

func (c *claims) keepUnsent(e replay.Entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.unsent) < maxUnsent {
		c.unsent = append(c.unsent, e)
	}
}

// sendUnsent tells Redis of some of the handshakes that it has missed.
func (c *claims) sendUnsent() {
	const batches = 8
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := 0; i < batches && len(c.unsent) > 0 && c.hasRoom(); i++ {
		n := min(len(c.unsent), maxBatch)
		c.waiting <- &batch{entries: slices.Clone(c.unsent[:n])}
		c.unsent = c.unsent[n:]
	}
	if len(c.unsent) == 0 {
		c.unsent = nil
	}
}

func (c *claims) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed, c.filling = true, nil
	close(c.waiting)
}
