package blocks

import (
	"slices"
	"time"
)

// Interval is the time between two rounds of Judge.
const Interval = 5 * time.Second

const (
	// window is how long a customer counts as active, and a stall counts against them.
	window second = 90

	// A block begins when, for roundsToBegin, at least minStalled customers stall, their share is margin
	// above both the network's past and the other networks, and the last stall is fresh.
	minStalled           = 5
	margin               = 0.3
	highestBar           = 0.9
	fresh         second = 30
	roundsToBegin        = 2
	// Customers who have no network in common are weaker evidence.
	minStalledAcross = 10

	// It ends when, for roundsToEnd, the share is below half the margin and minPassed customers get
	// past the stage. Customers who have gone to bed prove nothing, so without them it ends after maxSilence.
	minPassed   = 2
	roundsToEnd = 3
	maxSilence  = hour

	maxEnded = 256
)

// count is the active customers of one network and mode, at one stage.
type count struct {
	active, stalled, passed int32
	first, last             second // of the stalls
}

func (c *count) share() float64 { return float64(c.stalled) / float64(max(c.active, 1)) }

func (c *count) add(other *count) {
	if other.stalled > 0 && (c.stalled == 0 || other.first < c.first) {
		c.first = other.first
	}
	c.last = max(c.last, other.last)
	c.active, c.stalled, c.passed = c.active+other.active, c.stalled+other.stalled, c.passed+other.passed
}

// calm reports whether the share is about the given normal one.
func (c *count) calm(normal float64) bool { return c.share() < min(normal+margin/2, highestBar) }

type blockKey struct {
	Network string
	Mode    mode
	Stage   Stage
}

type figures struct{ Customers, Active int }

// block is an alarm or a hint. Its exported fields are saved.
type block struct {
	Key           blockKey
	Owner         string
	Since, Ended  time.Time
	Latest, Worst figures
	Usual, Others float64 // shares, when it began

	evident      second // the last round that showed it
	calmRounds   int
	sparedRounds int // see reviewEverywhere
}

func (b *block) record(f figures, now second) {
	b.Latest, b.evident = f, now
	if f.Customers >= b.Worst.Customers {
		b.Worst = f
	}
}

// Judge begins and ends blocks.
func (d *Detector) Judge() {
	now := d.now()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.expireCustomers(now)
	d.countCustomers(now)
	suspects := map[blockKey]int{}
	for m := range mode(modes) {
		for s := range Stage(stages) {
			r := round{Detector: d, mode: m, stage: s, time: now, next: suspects}
			r.judge()
		}
	}
	d.suspects = suspects
	for _, b := range d.lasting {
		if b.Key.Stage != absent {
			d.review(b, now)
		}
	}
	d.turnPeriod(now)
	d.ended = slices.DeleteFunc(d.ended, func(b *block) bool { return d.clock().Sub(b.Ended) > day.duration() })
}

func (d *Detector) countCustomers(now second) {
	for _, n := range append(d.active, d.small, d.all) {
		n.counts, n.counted = [modes][stages]count{}, false
	}
	d.active = d.active[:0]
	for c := range d.customers.newestFirst() {
		if now-c.active > window {
			break
		}
		if n := c.network; !n.counted && n != d.small {
			n.counted, d.active = true, append(d.active, n)
		}
		for stage := range c.streaks {
			s, total := &c.streaks[stage], &c.network.counts[c.mode][stage]
			if s.retried && s.current(now) {
				total.add(&count{active: 1, stalled: 1, first: s.first, last: s.last})
				continue
			}
			total.active++
			if now-s.passed <= window && !s.current(now) {
				total.passed++
			}
		}
	}
}

// round judges one mode and stage across the networks.
type round struct {
	*Detector
	mode  mode
	stage Stage
	time  second
	next  map[blockKey]int // the suspects after this round
}

func (r *round) count(n *network) *count { return &n.counts[r.mode][r.stage] }
func (r *round) past(n *network) *past   { return &n.Past[r.mode][r.stage] }
func (r *round) key(n *network) blockKey { return blockKey{n.Name, r.mode, r.stage} }

func (r *round) judge() {
	judged, affected := r.gather()
	var healthy count // the networks to compare with
	spared := false
	for _, n := range judged {
		c := r.count(n)
		if c.share() < margin {
			healthy.add(c)
		}
		spared = spared || c.active >= minStalled && c.calm(r.past(n).share())
	}

	// A fault that spares no network is at our end or is nationwide, and naming each would mislead.
	everywhere := r.lasting[r.key(r.all)]
	if everywhere != nil {
		r.reviewEverywhere(everywhere, spared)
	}
	if !spared && affected > 1 {
		r.consider(r.all, 0)
	}
	if everywhere != nil || r.next[r.key(r.all)] > 0 {
		return
	}

	for _, n := range judged {
		others, own := healthy, r.count(n)
		if own.share() < margin {
			others.active, others.stalled = others.active-own.active, others.stalled-own.stalled
		}
		r.consider(n, others.share())
		r.learn(n)
	}
	if spared || affected == 0 {
		r.learn(r.all)
	}
}

// reviewEverywhere ends a block of all networks once some are spared. Those that remain are then named.
func (r *round) reviewEverywhere(b *block, spared bool) {
	if !spared {
		b.sparedRounds = 0
		return
	}
	b.sparedRounds++
	if time.Duration(b.sparedRounds)*Interval > fresh.duration() { // the others may just be slower to recover
		r.end(b)
	}
}

// gather adds up the small networks and the total. It returns the networks that are judged on their
// own, and how many networks have a customer who stalls.
func (r *round) gather() (judged []*network, affected int) {
	total, small := r.count(r.all), r.count(r.small)
	total.add(small) // those beyond maxNetworks
	for _, n := range r.active {
		c := r.count(n)
		if c.active == 0 {
			continue
		}
		total.add(c)
		if c.stalled > 0 {
			affected++
		}
		if c.active >= minStalled || c.stalled > 0 && r.lasting[r.key(n)] != nil {
			judged = append(judged, n)
		} else {
			small.add(c)
		}
	}
	return append(judged, r.small), affected
}

// consider begins a block in a network that has stood out for long enough.
func (r *round) consider(n *network, others float64) {
	c, key, usual := r.count(n), r.key(n), r.past(n).share()
	least := int32(minStalled)
	if n == r.all || n == r.small {
		least = minStalledAcross
	}
	bar := min(max(usual, others)+margin, highestBar)
	if c.stalled < least || c.share() < bar || r.time-c.last > fresh || r.lasting[key] != nil {
		return
	}
	if r.stage == Hello && r.asleep(n, least) { // more likely a stranger behind their carrier's NAT
		return
	}
	r.next[key] = r.suspects[key] + 1
	if r.next[key] >= roundsToBegin {
		b := &block{Key: key, Owner: n.Owner, Usual: usual, Others: others}
		r.begin(b, figures{int(c.stalled), int(c.active)}, c.first, r.time)
	}
}

func (r *round) learn(n *network) {
	if c, key := r.count(n), r.key(n); c.active > 0 && r.next[key] == 0 && r.lasting[key] == nil {
		r.past(n).learn(c)
	}
}

// review updates a block, and ends it if customers get through again.
func (d *Detector) review(b *block, now second) {
	c := &count{}
	if n := d.networkNamed(b.Key.Network); n != nil {
		c = &n.counts[b.Key.Mode][b.Key.Stage]
	}
	switch {
	case !c.calm(max(b.Usual, b.Others)):
		b.record(figures{int(c.stalled), int(c.active)}, now)
		b.calmRounds = 0
	case c.passed >= minPassed:
		b.calmRounds++
		if b.calmRounds >= roundsToEnd {
			d.end(b)
		}
	case now-b.evident > maxSilence:
		d.end(b)
	}
}

func (d *Detector) begin(b *block, f figures, since, now second) {
	b.Since = d.clock().Add(-(now - since).duration()).UTC().Truncate(time.Second)
	b.record(f, now)
	d.lasting[b.Key] = b
	if shown := b.show(); shown.Alarm {
		d.log.Warn("a client network seems blocked", "network", shown.Place(), "mode", shown.Mode, "stage", shown.Stage,
			"customers", shown.Customers, "active", shown.Active, "fix", shown.Fix)
	}
}

func (d *Detector) end(b *block) {
	if shown := b.show(); shown.Alarm {
		d.log.Info("a block has ended", "network", shown.Place(), "mode", shown.Mode, "stage", shown.Stage, "since", shown.Since)
	}
	b.Ended = d.clock().UTC().Truncate(time.Second)
	delete(d.lasting, b.Key)
	if len(d.ended) >= maxEnded {
		d.ended = slices.Delete(d.ended, 0, 1)
	}
	d.ended = append(d.ended, b)
}
