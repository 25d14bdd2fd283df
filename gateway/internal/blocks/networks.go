package blocks

import (
	"net/netip"
	"time"
)

const (
	maxNetworks = 4096 // the customers of any more count among the small networks
	networkLife = 7 * day

	// A network's past has a weight of one for each active customer in each round.
	minPastWeight = 20 * float32(10*time.Minute/Interval) // 20 customers for 10 minutes
	pastRounds    = float32(24 * time.Hour / Interval)    // after about this many, a round is forgotten
)

// network is a prefix or an AS. Its exported fields are saved.
type network struct {
	Name, Owner string
	Past        [modes][stages]past
	Usual       [periodsPerDay]float32 // how many customers arrive in each period; zero if that is not known

	customers int // that point to it
	used      second
	sampler   sampler

	counts  [modes][stages]count // of the last round
	counted bool                 // it is in Detector.active

	arrived, arrivedBefore int // customers in this period, and in the last
}

// past is a moving average of the counts outside blocks.
type past struct{ Stalled, Active float32 }

func (p *past) learn(c *count) {
	const keep = 1 - 1/pastRounds
	p.Stalled, p.Active = p.Stalled*keep+float32(c.stalled), p.Active*keep+float32(c.active)
}

// share is zero until there is enough to go by.
func (p *past) share() float64 {
	if p.Active < minPastWeight {
		return 0
	}
	return float64(p.Stalled / p.Active)
}

// joinNetwork returns the network of an address, with one more customer.
func (d *Detector) joinNetwork(addr netip.Addr, now second) *network {
	name, owner := d.grouping.networkOf(addr)
	n := d.networks[name]
	switch {
	case n != nil:
		n.Owner = owner
	case len(d.networks) < maxNetworks:
		n = &network{Name: name, Owner: owner, used: now}
		d.networks[name] = n
	default:
		n = d.small
	}
	n.customers++
	return n
}

func (d *Detector) networkNamed(name string) *network {
	switch name {
	case d.all.Name:
		return d.all
	case d.small.Name:
		return d.small
	}
	return d.networks[name]
}

func (d *Detector) expireNetworks(now second) {
	for name, n := range d.networks {
		if n.customers > 0 || now-n.used <= networkLife {
			continue
		}
		if b := d.lasting[absenceKey(n)]; b != nil {
			d.end(b)
		}
		delete(d.networks, name)
	}
}
