package presence

import (
	"sync/atomic"
	"time"
)

const (
	// A turn lasts 1/turnsPerSecond of a second at the user's rate, within these sizes.
	turnsPerSecond = 50
	minTurn        = 256
	maxTurn        = 1 << 20

	// burst is how far ahead of its rate a user who has been idle may run.
	burst = 100 * time.Millisecond

	// maxCharge is the longest that one report from another edge holds a user back.
	maxCharge = 2 * time.Second
)

var epoch = time.Now()

func monotonic() time.Duration { return time.Since(epoch) }

// limiter holds one direction of one user to a rate. Connections book turns on a
// shared timeline, first come first served, so busy ones get equal shares
// whichever loop they are on, and a waiting one is woken once.
type limiter struct {
	rate atomic.Int64 // bytes a second; 0 is no limit
	free atomic.Int64 // the monotonic time up to which the timeline is booked
}

// turn is one connection's booking.
type turn struct {
	at    time.Duration
	bytes int32
	rate  uint32 // the low bits of the rate that it was booked at
}

func (p *limiter) setRate(rate int64) {
	old := p.rate.Swap(rate)
	if old != rate {
		p.free.Store(0) // bookings at the old rate are void
	}
}

// take returns how many bytes may move now, or how long to wait for the turn that it has booked.
func (p *limiter) take(t *turn, want int, clock func() time.Duration) (int, time.Duration) {
	rate := p.rate.Load()
	if rate == 0 {
		return want, 0
	}
	now := clock()
	if t.bytes == 0 || t.rate != uint32(rate) { // truncation is meant
		n := min(int64(want), max(rate/turnsPerSecond, minTurn))
		*t = turn{at: p.book(n, rate, now), bytes: int32(n), rate: uint32(rate)} // n is at most maxTurn
	}
	if wait := t.at - now; wait > 0 {
		return 0, min(wait, time.Second) // so that a raised rate is noticed
	}
	return min(want, int(t.bytes)), 0
}

// book appends n bytes to the timeline, and returns when they may move.
func (p *limiter) book(n, rate int64, now time.Duration) time.Duration {
	for {
		free := p.free.Load()
		start := max(time.Duration(free), now)
		if p.free.CompareAndSwap(free, int64(start+cost(n, rate))) {
			return start - burst
		}
	}
}

// settle ends a turn in which n bytes moved.
func (p *limiter) settle(t *turn, n int, clock func() time.Duration) {
	rate, booked := p.rate.Load(), int64(t.bytes)
	if t.rate != uint32(rate) { // truncation is meant
		booked = 0
	}
	*t = turn{}
	switch extra := int64(n) - booked; {
	case rate == 0:
	case extra > 0:
		p.book(extra, rate, clock())
	case extra < 0:
		p.free.Add(-int64(cost(-extra, rate)))
	}
}

// charge books bytes that moved at another edge.
func (p *limiter) charge(n int64) {
	if rate := p.rate.Load(); rate != 0 && n > 0 {
		p.book(int64(min(float64(n), float64(rate)*maxCharge.Seconds())), rate, monotonic())
	}
}

func cost(n, rate int64) time.Duration {
	return time.Duration(float64(n) * float64(time.Second) / float64(rate))
}
