// Package mask knows the web sites that the gateway passes itself off as: where
// to send a visitor who is not a user, and how to answer a user so that the
// answer looks like the site's own.
//
// Lookups and TLS probes run in one goroutine per site. What a loop calls
// takes no lock and does no I/O.
package mask

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"net/netip"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/subdomain"
)

// Target says where a domain's site is. With none of Host, Unix and Local there is no
// site: visitors have nowhere to go, and users are answered in a common shape.
type Target struct {
	Domain   string // the name in links, and in the probe's SNI
	Wildcard bool   // the site also serves every name one label below Domain
	Host     string // a name or an address
	Port     uint16
	Unix     string // a socket's path, in place of Host and Port
	Preamble string // sent ahead of each probe, for a site that expects a PROXY header

	// Local says that the gateway has a site of its own. That is the domain's site, unless Host leads elsewhere.
	Local bool
	// OnlyBelow leaves Domain itself to another target, since the names below it may have another certificate.
	OnlyBelow bool
}

// Options configure a Mask.
type Options struct {
	Targets []Target         // the first is the primary
	Group   mtproto.Group    // the group to answer with where the client offers it; 0 for the site's
	Own     []netip.AddrPort // where we listen. An unspecified or zero address stands for all of this host's.
}

// Mask is the set of sites. It outlives reloads.
type Mask struct {
	log    *slog.Logger
	lookup func(ctx context.Context, host string) ([]netip.Addr, error)
	sites  atomic.Pointer[[]*Site] // never empty

	// DialLocal connects to the gateway's own site. Set it before a Local target is configured.
	DialLocal func() (net.Conn, error)

	mu      sync.Mutex // orders Configure and Close
	running sync.WaitGroup
}

// New returns a Mask with no site. Close it when done.
func New(log *slog.Logger) *Mask {
	m := &Mask{log: log, lookup: lookupHost}
	m.Configure(Options{})
	return m
}

// Configure replaces the sites. It does not wait for the network, and keeps what was learnt about a site that stays.
func (m *Mask) Configure(o Options) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var old, sites []*Site
	if p := m.sites.Load(); p != nil {
		old = *p
	}
	if len(o.Targets) == 0 {
		o.Targets = []Target{{}}
	}
	kept := map[*Site]bool{}
	for i, target := range o.Targets {
		site := m.siteFor(settings{Target: target, group: o.Group, own: o.Own, primary: i == 0}, old)
		sites, kept[site] = append(sites, site), true
	}
	m.sites.Store(&sites)
	for _, site := range old {
		if !kept[site] {
			site.stop()
		}
	}
}

// siteFor returns the old site with these very settings, or starts one from what an old one knew of the target.
func (m *Mask) siteFor(want settings, old []*Site) *Site {
	var known *siteState
	for _, site := range old {
		if reflect.DeepEqual(site.settings, want) {
			return site
		}
		if site.Target == want.Target {
			known = site.known.Load()
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	site := newSite(want, known, stop)
	m.running.Go(func() { site.watch(ctx, m) })
	return site
}

// RemeasureLocal has the gateway's own site probed again at once, after a change of its certificates.
func (m *Mask) RemeasureLocal() {
	for _, site := range *m.sites.Load() {
		if site.Local {
			signal(site.changed)
		}
	}
}

// Close stops the probes and waits for them.
func (m *Mask) Close() {
	m.Configure(Options{})
	m.running.Wait()
}

// Wait returns once every site has been tried once, whatever came of it, or when ctx ends.
func (m *Mask) Wait(ctx context.Context) {
	for _, site := range *m.sites.Load() {
		select {
		case <-site.tried:
		case <-ctx.Done():
		}
	}
}

// Site returns the site for a hello's server name. The primary stands in for an
// unknown or empty name, and for a site that has no address. It is never nil.
func (m *Mask) Site(serverName string) *Site {
	sites := *m.sites.Load()
	serverName = strings.ToLower(strings.TrimSuffix(serverName, "."))
	best := sites[0]
	for _, site := range sites[1:] {
		switch {
		case !site.Usable():
		case strings.EqualFold(site.Domain, serverName) && !site.OnlyBelow:
			return site
		case site.Wildcard && subdomain.Below(serverName, site.Domain) && serverName != sites[0].Domain:
			best = site
		}
	}
	return best
}

// OwnProbe reports whether a visitor's first bytes are one of our own probes,
// which has come back through a NAT or a balancer. Close such a visitor: the
// address that the probe went to is dropped, so that nobody is sent round in circles.
func (m *Mask) OwnProbe(first []byte) bool {
	// A PROXY header may stand before the hello: our own, or that of a balancer on the way.
	const reach = 512
	first = first[:min(len(first), reach)]
	for _, site := range *m.sites.Load() {
		for i := range site.probes {
			if p := site.probes[i].Load(); p != nil && bytes.Contains(first, p.random[:]) {
				p.looped.Store(true)
				return true
			}
		}
	}
	return false
}

// Status describes every site, the primary first. It is empty when there is none.
func (m *Mask) Status() []Status {
	var all []Status
	for _, site := range *m.sites.Load() {
		if site.exists() {
			all = append(all, site.known.Load().Status)
		}
	}
	return all
}
