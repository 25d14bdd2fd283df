// Package middle keeps links to Telegram's middle proxies up.
//
// It fetches the server lists and the secret, opens links in goroutines, hands
// each to a Carrier, and says whether the tag is on and why not. It moves no
// client's bytes.
package middle

import (
	"context"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"mmgate/gateway/internal/telegram"
	"mmgate/gateway/internal/telegram/egress"
)

const (
	// MaxLinks is the most links to one DC that take new clients.
	MaxLinks = 16

	// LinkWait is how long after a start, or after the loss of a DC's last link,
	// clients wait for a link before they go direct.
	LinkWait = 3 * time.Second
)

// Options configures a Pool.
type Options struct {
	// Enabled allows links, and the fetches that they need.
	Enabled bool
	// Eager starts both at once. Without it they wait for the first Find.
	Eager bool

	// List, ListV6 and Secret are URLs or paths; "" is Telegram's own.
	List, ListV6, Secret string
	StateDir             string // holds the last good copies; "" keeps none

	// Ways carry the fetches and the links; none is the direct way alone.
	Ways []egress.Way
	// DirectLinks lets links go direct when no way can carry them, as telegram.socks5 promises.
	DirectLinks bool
	// Egress knows which of the ways work. It may be nil.
	Egress *egress.Set

	PublicIP, PublicIPv6 netip.Addr // of the direct way, unless that has its own
	STUN                 []string   // servers that tell the public address where neither is set
	Prefer               telegram.Family
	Links                int // to each DC, 1 to MaxLinks
}

// A Carrier uses links. Its methods must not block, or call the Pool or the Link.
type Carrier interface {
	// Adopt takes l.FD, and calls l.Ended once it has closed it.
	Adopt(l *Link)
	// Retire stops new clients from using l, and ends it when the last has left.
	Retire(l *Link)
}

// A Pool holds the links to all DCs.
type Pool struct {
	carrier Carrier
	log     *slog.Logger
	ctx     context.Context // the lifetime of the pool's goroutines
	stop    context.CancelFunc
	running sync.WaitGroup

	view   atomic.Pointer[view]
	wanted atomic.Bool // written under mu

	mu       sync.Mutex
	opts     *Options
	demanded bool // a client has come with a tag while Eager was off
	since    time.Time
	sources  sources
	feeds    [kinds]*feed
	dcPools  map[int]*dcPool
	logged   Cause
	// wayFaults holds, by name, the ways whose latest link failed to open.
	wayFaults map[string]*Fault

	inherited []*Link // waiting for the first list and secret
}

// A view is what Find needs. It never changes.
type view struct {
	enabled   bool
	dcPools   map[int]*dcPool
	fallback  *dcPool
	egress    *egress.Set
	waitUntil time.Time // for the first list and secret
}

// NewPool returns a pool that does nothing until Configure.
func NewPool(carrier Carrier, log *slog.Logger) *Pool {
	p := &Pool{carrier: carrier, log: log, opts: new(Options), dcPools: map[int]*dcPool{}}
	p.ctx, p.stop = context.WithCancel(context.Background())
	p.view.Store(new(view))
	return p
}

// Configure applies options and reads the lists and the secret again. Links
// that are no longer wanted keep their clients.
func (p *Pool) Configure(o Options) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.opts, p.wayFaults = &o, map[string]*Fault{}
	p.restart()
}

func (p *Pool) restart() {
	if p.ctx.Err() != nil {
		return
	}
	wanted := p.opts.Enabled && (p.opts.Eager || p.demanded)
	if wanted && !p.wanted.Load() {
		p.since = time.Now()
	}
	p.startFeeds(wanted)
	p.publish(wanted)
	p.wanted.Store(wanted) // after the view, so that Find never pairs it with an older one
	p.followWays()
}

// Close stops opening links. The Carrier closes those that it has.
func (p *Pool) Close() {
	p.mu.Lock()
	p.stop()
	p.mu.Unlock()
	p.running.Wait()
}

// publish brings the dcPools and the view in line with the sources.
func (p *Pool) publish(wanted bool) {
	list, fault := p.sources.merged(), p.sources.fault()
	v := &view{enabled: p.opts.Enabled, egress: p.opts.Egress, dcPools: map[int]*dcPool{}}
	if wanted && fault == errStarting {
		v.waitUntil = p.since.Add(LinkWait)
	}
	if !wanted || fault != nil {
		list.Servers = nil
	}
	for dc := range list.Servers {
		if p.dcPools[dc] == nil {
			p.dcPools[dc] = p.startDCPool(dc)
		}
		v.dcPools[dc] = p.dcPools[dc]
	}
	for dc, dp := range p.dcPools {
		dp.setServers(list.Servers[dc])
	}
	v.fallback = v.dcPools[list.Default]
	p.view.Store(v)
	p.placeInherited(wanted)
}

// A Route says how a client can be carried to its DC right now.
type Route struct {
	DC    int    // the listed DC that serves it
	Slots uint32 // a bit for each Link.Slot that takes clients
	Wait  bool   // there is no link, but one is expected within LinkWait

	// AnswerWait is how long a link may stay silent before a new client leaves it for another
	// way out. It is zero if there is no other.
	AnswerWait time.Duration
}

// Find looks up a signed DC for a client that has a tag. Only the first call
// without Eager takes a lock.
func (p *Pool) Find(dc int) Route {
	if p.view.Load().enabled && !p.wanted.Load() {
		p.demand()
	}
	v := p.view.Load()
	dp := v.dcPools[dc]
	if dp == nil && dc < 0 {
		dp = v.dcPools[-dc]
	}
	if dp == nil && !telegram.IsTest(dc) { // the default DC belongs to the production network
		dp = v.fallback
	}
	if dp == nil {
		return Route{Wait: time.Now().Before(v.waitUntil)}
	}
	r := Route{DC: dp.dc, Slots: dp.slots.Load(), AnswerWait: v.egress.AnswerWait(dp.dc)}
	r.Wait = r.Slots == 0 && time.Since(started) < time.Duration(dp.waitUntil.Load())
	return r
}

func (p *Pool) demand() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.demanded {
		p.demanded = true
		p.restart()
	}
}
