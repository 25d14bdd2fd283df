package limit

import (
	"math"
	"time"
)

const (
	burstSeconds = 0.25 // what a quiet connection saves up
	stepSeconds  = 0.05 // the least worth waking for
)

// Throttle holds one connection to a rate in each direction. It is a
// relay.Meter, and belongs to one goroutine.
type Throttle struct {
	start    time.Time
	up, down bucket
}

type bucket struct {
	rate   float64 // bytes a second; 0 is no limit
	tokens float64
	filled time.Duration
}

// NewThrottle returns a Throttle for these bytes a second; 0 is no limit.
func NewThrottle(up, down int64) *Throttle {
	t := &Throttle{start: time.Now(), up: bucket{rate: float64(up)}, down: bucket{rate: float64(down)}}
	t.up.tokens, t.down.tokens = t.up.worth(burstSeconds), t.down.worth(burstSeconds)
	return t
}

// Allow returns how many of want bytes may move now, or 0 and how long to wait.
func (t *Throttle) Allow(up bool, want int) (n int, wait time.Duration) {
	b := t.bucket(up)
	if b.rate <= 0 {
		return want, 0
	}
	now := time.Since(t.start)
	b.tokens = min(b.tokens+b.rate*(now-b.filled).Seconds(), b.worth(burstSeconds))
	b.filled = now
	if lack := min(float64(want), b.worth(stepSeconds)) - b.tokens; lack > 0 {
		return 0, time.Duration(math.Ceil(lack / b.rate * float64(time.Second)))
	}
	return int(min(float64(want), b.tokens)), 0
}

// Spend records that n bytes moved. More than was allowed is owed.
func (t *Throttle) Spend(up bool, n int) { t.bucket(up).tokens -= float64(n) }

func (t *Throttle) bucket(up bool) *bucket {
	if up {
		return &t.up
	}
	return &t.down
}

// worth returns the bytes that so many seconds earn, and at least one.
func (b *bucket) worth(seconds float64) float64 { return max(1, b.rate*seconds) }
