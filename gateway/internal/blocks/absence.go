package blocks

import "time"

// A censor who drops every packet leaves no stalls, only customers who stay away. Their arrivals are
// counted for each period of the day, and compared with the same period of earlier days.
const (
	periodLen     = 30 * time.Minute
	periodsPerDay = int64(24 * time.Hour / periodLen)

	minExpected = 10   // customers in a period; fewer vary too much
	absentBelow = 0.2  // of those expected
	normalAbove = 0.5  // likewise
	newWeight   = 0.25 // of one day in network.Usual
)

type period struct {
	number int64  // since 1970
	began  second // zero if we did not see it begin

	followsWhole bool // we saw all of the one before
}

func (p period) slot() int64 { return (p.number%periodsPerDay + periodsPerDay) % periodsPerDay }

func periodAt(t time.Time) int64 { return t.Unix() / int64(periodLen/time.Second) }

func absenceKey(n *network) blockKey { return blockKey{Network: n.Name, Stage: absent} }

// turnPeriod judges the arrivals once a period is over.
func (d *Detector) turnPeriod(now second) {
	last, number := d.period, periodAt(d.clock())
	if number == last.number {
		return
	}
	// A start, or a clock that was set, leaves a period of another length.
	whole := ((now - last.began).duration() - periodLen).Abs() < time.Minute
	d.period = period{number: number, began: now, followsWhole: whole}
	if whole {
		d.judgeArrivals(last, now)
	}
	for _, n := range d.networks {
		n.arrivedBefore = 0
		if whole {
			n.arrivedBefore = n.arrived
		}
		n.arrived = 0
	}
	d.expireNetworks(now)
}

// asleep reports whether fewer than so many customers have come lately, and fewer usually come at this hour.
func (d *Detector) asleep(n *network, customers int32) bool {
	var awake float32
	for _, member := range d.networks {
		if member == n || n == d.all || n == d.small {
			awake += max(float32(member.arrived+member.arrivedBefore), member.Usual[d.period.slot()])
		}
	}
	return d.period.followsWhole && awake < float32(customers)
}

// expected is how many customers should arrive. On a network's first day that is as many as before.
func (d *Detector) expected(n *network, slot int64) float64 {
	if usual := n.Usual[slot]; usual > 0 {
		return float64(usual)
	}
	if b := d.lasting[absenceKey(n)]; b != nil {
		return float64(b.Latest.Active)
	}
	return float64(n.arrivedBefore)
}

func (d *Detector) judgeArrivals(p period, now second) {
	slot := p.slot()
	var allArrived, allExpected float64
	for _, n := range d.networks {
		allArrived += float64(n.arrived)
		allExpected += d.expected(n, slot)
	}
	stalling := map[string]bool{}
	for key := range d.lasting {
		stalling[key.Network] = stalling[key.Network] || key.Stage != absent
	}
	for _, n := range d.networks {
		arrived, expected := float64(n.arrived), d.expected(n, slot)
		// On a holiday, or while our own uplink is down, the other networks' customers stay away too.
		// With no others, only this network's own past can tell a night from a block.
		turnout := 0.0
		if others := allExpected - expected; others >= minExpected {
			turnout = min((allArrived-arrived)/others, 1)
		} else if n.Usual[slot] > 0 {
			turnout = 1
		}
		missing := figures{Customers: int(expected+0.5) - n.arrived, Active: int(expected + 0.5)}
		switch b := d.lasting[absenceKey(n)]; {
		case b != nil && n.arrived > 0 && arrived >= expected*normalAbove:
			d.end(b)
		case b != nil && expected >= minExpected:
			b.record(missing, now)
		case b != nil, stalling[n.Name], stalling[d.all.Name]: // this is no normal period to learn from
		case expected >= minExpected && turnout >= normalAbove && arrived <= expected*turnout*absentBelow:
			d.begin(&block{Key: absenceKey(n), Owner: n.Owner}, missing, p.began, now)
		default:
			n.learnArrivals(slot)
		}
	}
}

func (n *network) learnArrivals(slot int64) {
	const nobody = 0.01 // differs from zero, which is for not known
	arrived, usual := max(float32(n.arrived), nobody), &n.Usual[slot]
	if *usual == 0 {
		*usual = arrived
	}
	*usual += (arrived - *usual) * newWeight
}
