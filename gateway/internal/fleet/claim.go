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
	// Claims leave in batches, one each flightGap at most. A claim after a pause leaves at once.
	flightGap  = 4 * time.Millisecond
	maxBatch   = 512
	maxFlights = 32 // batches under way
	maxWaiting = 32 // batches behind those

	// maxOwed is how many handshakes are kept for Redis while it does not answer.
	maxOwed = 65536
)

// batch is claims that go to Redis together. It is final once it is not claims.filling.
type batch struct {
	entries []replay.Entry
	done    []func(fresh bool) // nil if nobody waits
	leaves  time.Time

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
	owed    []replay.Entry // let in without Redis, which has yet to hear of them

	judged, unchecked atomic.Int64
}

// Claim asks whether a handshake that has matched a user is new to the fleet. It
// never blocks. done is called once, from any goroutine and perhaps before Claim
// returns. With no answer within Options.ReplayWait, the handshake counts as fresh.
func (f *Fleet) Claim(e replay.Entry, done func(fresh bool)) {
	if c := f.claims; f.status.Load().Err != nil || f.opts.ReplayWait <= 0 || !c.add(e, done) {
		c.owe(e)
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
		fresh := &batch{leaves: time.Now()}
		if b == nil && c.next.After(fresh.leaves) {
			fresh.leaves = c.next
		}
		fresh.late = time.AfterFunc(wait, func() { c.answer(fresh, nil) })
		b, c.filling, c.next = fresh, fresh, fresh.leaves.Add(min(flightGap, wait/4))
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

// fly sends one batch after another until close.
func (c *claims) fly(ctx context.Context) {
	for b := range c.waiting {
		time.Sleep(time.Until(b.leaves))
		c.seal(b)
		verdicts := c.fleet.enter(ctx, b.entries)
		if b.late != nil {
			b.late.Stop()
			c.answer(b, verdicts)
		}
		for i, v := range verdicts {
			if v == noVerdict {
				c.owe(b.entries[i])
			}
		}
	}
}

// answer ends the wait of a batch's claims, unless that was done. verdicts may be nil.
func (c *claims) answer(b *batch, verdicts []byte) {
	if c.seal(b); b.answered.Swap(true) {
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

func (c *claims) owe(e replay.Entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.owed) < maxOwed {
		c.owed = append(c.owed, e)
	}
}

// makeUp tells Redis of some of the handshakes that it has missed.
func (c *claims) makeUp() {
	const batches = 8
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := 0; i < batches && len(c.owed) > 0 && c.hasRoom(); i++ {
		n := min(len(c.owed), maxBatch)
		c.waiting <- &batch{entries: slices.Clone(c.owed[:n])}
		c.owed = c.owed[n:]
	}
	if len(c.owed) == 0 {
		c.owed = nil
	}
}

func (c *claims) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed, c.filling = true, nil
	close(c.waiting)
}
