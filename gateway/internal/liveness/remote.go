package liveness

import "time"

// Remote is a client that has no TCP connection of its own, such as a stream of the WEB proxy.
type Remote interface {
	// Heard returns the client's last sign of life. gone says that it has moved to another address.
	Heard() (last time.Time, gone bool)
	// Probe asks for a sign of life.
	Probe()
}

// StepRemote is Step for a Remote.
func (c *Check) StepRemote(r Remote) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.verdict != Pending {
		return
	}
	now := time.Now()
	if c.started.IsZero() {
		c.started = now
	}
	last, gone := r.Heard()
	c.silence = now.Sub(last)
	switch {
	case gone:
		c.verdict = Reset
	case !c.Probe:
		c.verdict = Unknown
	case last.After(c.started):
		c.verdict = Alive
	case now.Sub(c.started) >= ackTimeout:
		c.verdict = Dead
	case c.probedAt.IsZero():
		c.probedAt = now
		r.Probe()
	}
}
