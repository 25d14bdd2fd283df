package presence

import (
	"testing"
	"time"
)

// The clock is simulated, so the shares are the same however busy the machine is.
func TestRateIsSharedFairly(t *testing.T) {
	t.Parallel()
	const rate, seconds = 1_000_000, 20
	var p limiter
	p.setRate(rate)
	now := time.Hour
	type flow struct {
		turn  turn
		due   time.Duration
		moved int
	}
	flows := make([]flow, 5)
	for end := now + seconds*time.Second; now < end; now += time.Millisecond {
		for i := range flows {
			for f := &flows[i]; f.due <= now; {
				n, wait := p.take(&f.turn, 256<<10, func() time.Duration { return now })
				f.due = now + wait
				if n == 0 {
					break
				}
				if i == 0 { // a chat: it uses a little of its turn, and the rest goes to the others
					n, f.due = 100, now+100*time.Millisecond
				}
				p.settle(&f.turn, n, func() time.Duration { return now })
				f.moved += n
			}
		}
	}
	total := 0
	for i, f := range flows {
		total += f.moved
		if share := float64(f.moved) / (rate * seconds / 4); i > 0 && (share < 0.9 || share > 1.1) || f.moved == 0 {
			t.Errorf("connection %d moved %d bytes", i, f.moved)
		}
	}
	if total < rate*seconds*0.97 || total > rate*seconds*1.01 {
		t.Errorf("moved %d bytes in %d s at %d a second", total, seconds, rate)
	}
}
