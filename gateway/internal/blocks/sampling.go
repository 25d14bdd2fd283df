package blocks

// Following a connection costs a few system calls, so a healthy network has only a sample followed.
// Each stall pays for several more, and under a block that soon covers them all.
const (
	sampleEvery   = 10
	extraPerStall = 10
	maxExtra      = 100

	// One customer's connections are followed up to this many in each followPeriod.
	followsPerPeriod        = 4
	followPeriod     second = 10
)

// Follow says whether to follow a new connection with a Trace.
type Follow uint8

// The answers.
const (
	Skip     Follow = iota
	Sample          // if there is room
	Priority        // the customer has just stalled, and this may be the retry
)

// sampler picks among one network's connections.
type sampler struct{ skip, extra int }

func (s *sampler) alert() { s.extra = min(s.extra+extraPerStall, maxExtra) }

func (s *sampler) pick() bool {
	switch {
	case s.extra > 0:
		s.extra--
	case s.skip > 0:
		s.skip--
		return false
	default:
		s.skip = sampleEvery - 1
	}
	return true
}

// samplerOf gives the networks with few customers one sampler, since they are judged together.
func (d *Detector) samplerOf(c *customer) *sampler {
	if c.network.customers < minStalled {
		return &d.small.sampler
	}
	return &c.network.sampler
}

func (d *Detector) follow(c *customer, now second) Follow {
	if now-c.followedSince >= followPeriod {
		c.followedSince, c.followed = now, 0
	}
	if c.followed >= followsPerPeriod {
		return Skip
	}
	if c.streaks[Reply].current(now) || c.streaks[Freeze].current(now) {
		c.followed++
		return Priority
	}
	picked := d.samplerOf(c).pick()
	if !picked {
		return Skip
	}
	c.followed++
	return Sample
}
