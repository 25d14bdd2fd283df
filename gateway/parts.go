package gateway

import (
	"cmp"
	"net/http"
	"path/filepath"
	"runtime"
	"time"

	"mmgate/balancer"
	"mmgate/gateway/internal/acme"
	"mmgate/gateway/internal/admin"
	"mmgate/gateway/internal/blocks"
	"mmgate/gateway/internal/capability"
	"mmgate/gateway/internal/certs"
	"mmgate/gateway/internal/customer"
	"mmgate/gateway/internal/events"
	"mmgate/gateway/internal/front"
	"mmgate/gateway/internal/health"
	"mmgate/gateway/internal/logs"
	"mmgate/gateway/internal/mask"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/routing"
	"mmgate/gateway/internal/site"
	"mmgate/gateway/internal/state"
	"mmgate/gateway/internal/telegram/transport"
	"mmgate/gateway/internal/upstream"
	"mmgate/gateway/internal/webproxy"
)

// open builds the parts. They are closed in the reverse order.
func (g *Gateway) open(cfg *Config) error {
	log := g.log.Logger
	if err := g.inherit(cfg); err != nil {
		return err
	}
	g.onClose(g.sockets.Close)
	g.routing = routing.New(log)
	g.onClose(g.routing.Close)
	g.access = logs.NewAccessSet(log)
	g.onClose(g.access.Close)
	g.certs = certs.NewStore(log)
	g.onClose(g.certs.Close)
	g.masks = mask.New(log)
	g.onClose(g.masks.Close)
	if cfg.StateDir != "" {
		if err := g.openState(cfg); err != nil {
			return err
		}
	}
	g.pools = upstream.New(upstream.Options{Log: log, Secret: g.probeSecret, Resolved: g.routing.Resolved})
	g.onClose(g.pools.Close)
	if err := g.startLoops(cfg.Loops); err != nil {
		return err
	}
	g.telegram = transport.New(g.loops, log)
	g.onClose(g.telegram.Close)
	g.openSite()
	g.front = g.newFront()
	g.web = g.newWebProxy(cfg)
	g.pages = g.newCustomerPages()
	if g.state != nil {
		g.openEvents(cfg)
		g.openAdmin()
	}
	g.onClose(g.closePorts)
	return g.apply(cfg)
}

func (g *Gateway) openState(cfg *Config) (err error) {
	knownDC := func(dc int16) bool { return g.telegram.Egress.Known(int(dc)) } // no scan runs before g.telegram is set
	if g.state, err = state.Open(cfg, knownDC, g.log.Logger); err != nil {
		return err
	}
	g.onClose(g.state.Close)
	g.openBlocks(cfg)
	if g.predecessor != nil {
		g.state.ReceiveCaches(g.predecessor.Streams)
	} else {
		g.state.LoadCaches()
	}
	return nil
}

// probeSecret returns a secret that the worker has, to sign its health probes.
func (g *Gateway) probeSecret(_ string, worker balancer.Target) (mtproto.Secret, bool) {
	if g.state == nil {
		return mtproto.Secret{}, false
	}
	return g.state.Users.WorkerSecret(int(worker.Addr.Port()), worker.Path)
}

func (g *Gateway) newFront() *front.Server {
	opts := front.Options{
		Loops: g.loops, Log: g.log.Logger, Metrics: g.metrics, Sockets: g.sockets, Masks: g.masks, Clock: &g.clientClock,
		Site: g.site, ACME: g.acme, Blocks: g.blocks,
		Egress: g.telegram.Egress, Carrier: g.telegram.Carrier, OtherDescriptors: admin.MaxDescriptors(),
	}
	if s := g.state; s != nil {
		opts.Users, opts.Resolver, opts.Replay, opts.Fleet = s.Users, s.Resolver, s.Replay, s.Fleet.Current
	}
	if g.predecessor != nil {
		opts.InheritedFlows = g.predecessor.Streams[flowsStream]
	}
	return front.New(opts)
}

func (g *Gateway) startLoops(n int) error {
	n = cmp.Or(n, min(runtime.NumCPU(), runtime.GOMAXPROCS(0)))
	// A busy loop keeps its P (the Go scheduler's processor) even while it waits in the kernel. So
	// there is one for each loop, one for each scan worker, and one for everything else.
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), 2*n+1))
	for i := range n {
		loop, err := relay.NewLoop(relay.Options{Index: i, OwnP: true, OnPanic: g.panicked})
		if err != nil {
			return err
		}
		g.loops = append(g.loops, loop)
		go loop.Run()
		g.onClose(loop.Stop)
	}
	return nil
}

// openSite builds the gateway's own site and the source of its certificates. It follows startLoops,
// so that visitors are closed while the loops can still release them.
func (g *Gateway) openSite() {
	g.acme = acme.New(g.log.Logger, g.acmeFleet, g.masks.RemeasureLocal)
	g.onClose(g.acme.Close)
	g.certs.SetSource(g.acme)
	g.certs.OnChange(g.masks.RemeasureLocal)
	g.site = site.New(site.Options{
		Log: g.log.Logger, Certificate: g.certs.GetCertificate, OnPanic: g.panicked, Challenge: g.acme.AnswerHTTP, Wrap: g.wrapSite,
	})
	g.onClose(g.site.Close)
	g.masks.DialLocal = g.site.Dial
}

func (g *Gateway) acmeFleet() acme.Fleet {
	if fleet := g.state.Fleet.Current(); fleet != nil {
		return fleet
	}
	return nil
}

// newWebProxy builds the WEB proxy, which stays off until a config has the mode. It follows newFront.
func (g *Gateway) newWebProxy(cfg *Config) *webproxy.Server {
	return webproxy.New(webproxy.Options{
		Path: g.front.WebPath(), KeyFile: filepath.Join(cfg.StateDir, "web.key"), Draining: g.draining.Load,
		Follow: func(feed webproxy.SecretFeed) { g.state.Users.SetExtraFeed("web", feed) },
		Visitor: func(r *http.Request) (webproxy.Visitor, func()) {
			v := site.VisitorOf(r)
			return webproxy.Visitor{Addr: v.Addr, Local: v.Local, Listener: v.Listener, Cork: v.Cork}, v.Keep()
		},
	})
}

// wrapSite puts inner edges, the WEB proxy and the customers' pages before the site. The site is built first, and calls them only for requests.
func (g *Gateway) wrapSite(content http.Handler) http.Handler {
	pages := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { g.pages.Serve(w, r, content) })
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		taken := g.front.TakeHop(w, r)
		if !taken {
			g.web.Serve(w, r, pages)
		}
	})
}

// newCustomerPages builds the customers' pages, which stay off until a config has them.
func (g *Gateway) newCustomerPages() *customer.Server {
	const feedName = "customer page"
	return customer.New(customer.Options{
		Account: func(secret mtproto.Secret) (customer.Account, bool) { return g.admin.Customer(secret) },
		Follow: func(index *capability.Index) {
			if index == nil {
				g.state.Users.SetExtraFeed(feedName, nil)
			} else {
				g.state.Users.SetExtraFeed(feedName, index)
			}
		},
	})
}

func blocksFile(cfg *Config) string { return filepath.Join(cfg.StateDir, "blocks.bin") }

// openBlocks builds the detector. A bad database is only reported, since users must be served after a reboot.
func (g *Gateway) openBlocks(cfg *Config) {
	grouping, err := cfg.Blocks.Open()
	if err != nil {
		g.log.Warn("client networks are grouped by prefix", "error", err)
		grouping = cfg.Blocks.ByPrefix()
	}
	g.blocks = blocks.New(g.log.Logger, time.Now, grouping)
	g.blocks.LoadFile(blocksFile(cfg))
}

// openEvents builds the source of the webhooks' events. It reads the admin server only after serve.
func (g *Gateway) openEvents(cfg *Config) {
	g.events = events.New(events.Options{
		Dir: cfg.StateDir, Log: g.log.Logger, Users: g.state.Users, Facts: func() *health.Facts { return g.admin.Facts() },
	})
	g.onClose(g.events.Close)
}
