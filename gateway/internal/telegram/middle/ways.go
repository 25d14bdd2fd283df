package middle

import (
	"slices"

	"mmgate/gateway/internal/telegram"
	"mmgate/gateway/internal/telegram/egress"
)

// A DC's links take the same way out as its untagged clients. If that way cannot carry links, the
// clients go through it untagged: the operator's order counts for more than the tag.

func (o *Options) ways() []egress.Way {
	if len(o.Ways) == 0 {
		return []egress.Way{{}}
	}
	return o.Ways
}

func (o *Options) withDirect(ways []egress.Way) []egress.Way {
	if o.DirectLinks {
		return slices.Concat(ways, []egress.Way{{}})
	}
	return ways
}

// working returns the ways that are not down for a DC, in order.
func (o *Options) working(dc int) []egress.Way {
	return slices.DeleteFunc(slices.Clone(o.ways()), func(w egress.Way) bool { return o.Egress.State(dc, w) == egress.Down })
}

// linkWays returns the ways by which to dial a DC's links. If none reaches the DC itself, any may
// still reach its middle proxies.
func (o *Options) linkWays(dc int) []egress.Way {
	if working := o.working(dc); len(working) > 0 {
		return o.withDirect(working[:1])
	}
	return o.withDirect(o.ways())
}

// keepsLinks reports whether a DC's links on the named way may take new clients. They may until a
// better way is known to work, so that a new process keeps them while its first probes run.
func (o *Options) keepsLinks(dc int, name string) bool {
	named := func(w egress.Way) bool { return w.String() == name }
	if name == "" { // from a process that knew only the direct way
		named = egress.Way.IsDirect
	}
	for _, w := range o.working(dc) {
		if named(w) {
			return true
		}
		if o.Egress.State(dc, w) == egress.Up {
			break
		}
	}
	return slices.ContainsFunc(o.linkWays(dc), named)
}

// fetchWays returns all ways, those that are down last.
func (o *Options) fetchWays() []egress.Way {
	ways := o.working(telegram.DefaultDC)
	for _, w := range o.ways() {
		if !slices.Contains(ways, w) {
			ways = append(ways, w)
		}
	}
	return ways
}

// WaysChanged tells the pool that a way out has gone down or come up.
func (p *Pool) WaysChanged() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() == nil {
		p.followWays()
	}
}

// followWays retires the links on ways that are no longer in use, and stops dials by them.
func (p *Pool) followWays() {
	for _, dp := range p.dcPools {
		if dp.stopDials != nil && !slices.Equal(dp.ways, p.opts.linkWays(dp.dc)) {
			dp.stopDials()
			dp.expectLink()
		}
		dp.prune()
		signal(dp.wake)
	}
	p.report()
}

func (p *Pool) noteFault(way egress.Way, fault *Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wayFaults[way.String()] = fault
}

func (p *Pool) wayStatus() map[string]WayStatus {
	ways := map[string]WayStatus{}
	for name, fault := range p.wayFaults {
		ways[name] = WayStatus{Fault: fault}
	}
	for _, dp := range p.dcPools {
		for _, l := range dp.links {
			if l != nil {
				ways[l.Way] = WayStatus{Links: ways[l.Way].Links + 1}
			}
		}
	}
	return ways
}
