package mtproto

import "time"

// Clock is the verdict on the time in a hello.
type Clock uint8

// The verdicts of Window.Check.
const (
	OnTime Clock = iota // within the window
	Uptime              // seconds since boot, as some phones send: accepted, though no window covers it
	Skewed              // refuse
)

// maxUptime is the largest stamp that is read as seconds since boot, as mtprotoproxy has it.
const maxUptime = 1000 * 24 * 60 * 60

// Window says how far a client's clock may be from ours.
type Window struct{ Ahead, Behind time.Duration }

// Check judges a hello's time. skew is how far the client is ahead; it is 0 for Uptime.
func (w Window) Check(stamp uint32, now time.Time) (verdict Clock, skew time.Duration) {
	if stamp < maxUptime {
		return Uptime, 0
	}
	skew = time.Duration(int64(stamp)-now.Unix()) * time.Second
	if skew > w.Ahead || -skew > w.Behind {
		return Skewed, skew
	}
	return OnTime, skew
}

// Closes returns the first moment at which Check no longer finds stamp on time.
func (w Window) Closes(stamp uint32) time.Time {
	return time.Unix(int64(stamp)+1, 0).Add(w.Behind)
}
