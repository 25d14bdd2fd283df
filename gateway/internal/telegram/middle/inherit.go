package middle

// Inherit tells the pool of a link that the Carrier has from the previous process, and sets its
// Ended and Idle. The link gets its slot back if the options and the list still want it. Otherwise it
// is retired, and so keeps its clients. A link that is retired already stays so.
func (p *Pool) Inherit(l *Link, retired bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.track(l)
	l.inherited = true
	if retired {
		return
	}
	p.inherited = append(p.inherited, l)
	p.placeInherited(p.wanted.Load())
	p.report()
}

// placeInherited decides on the inherited links, unless the first list and secret are still being read.
// An inherited link displaces one that was dialled here, which has had little time to gain clients.
// The other way round, every upgrade would leave a whole set of retired links behind.
func (p *Pool) placeInherited(wanted bool) {
	if wanted && p.sources.fault() == errStarting {
		return
	}
	for _, l := range p.inherited {
		if dp := p.view.Load().dcPools[l.DC]; dp != nil && dp.hasSlotFor(l) {
			dp.install(l)
		} else {
			p.carrier.Retire(l)
		}
	}
	p.inherited = nil
}

func (dp *dcPool) hasSlotFor(l *Link) bool {
	if l.Slot >= dp.pool.opts.Links || !dp.wants(l) {
		return false
	}
	holder := dp.links[l.Slot]
	return holder == nil || !holder.inherited
}
