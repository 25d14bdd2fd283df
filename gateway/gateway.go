// Package gateway is mmgate itself: it accepts a connection, learns who the client is, picks a
// destination and moves the bytes.
//
// A TCP client's path runs through these files in order: accept.go, greet.go (the PROXY header and
// the listener's limits), identify.go (the MTProto user) or stranger.go (server names and the mask
// site), dispatch.go and dial.go, and bridge.go, which hands both sockets to the relay.
package gateway

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"
	"sync/atomic"

	"mmgate/gateway/internal/admin"
	"mmgate/gateway/internal/front"
	"mmgate/gateway/internal/handover"
	"mmgate/gateway/internal/logs"
	"mmgate/gateway/internal/mask"
	"mmgate/gateway/internal/metrics"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/replay"
	"mmgate/gateway/internal/resolver"
	"mmgate/gateway/internal/skew"
	"mmgate/gateway/internal/upstream"
	"mmgate/gateway/internal/users"
)

// Options is what a Gateway needs besides its Config.
type Options struct {
	Log     io.Writer // nil: standard error
	Version string
}

// Gateway serves one configuration after another. Its methods may be called from any goroutine.
type Gateway struct {
	log     *logs.Log
	version string
	path    string // of the program, for upgrades
	tally   *metrics.Gateway
	loops   []*relay.Loop

	// These outlive reloads. Without a state_dir there are no users, and the second group is nil.
	sockets     *sockets
	routing     *routing
	pools       *upstream.Set
	access      *logs.AccessSet
	masks       *mask.Mask
	clientClock skew.Tracker
	telegram    *telegramSide
	front       *front.Server

	users    *users.Directory
	resolver *resolver.Resolver
	replay   *replay.Cache
	fleet    *fleetSide
	admin    *adminSide

	draining atomic.Bool
	ready    chan struct{}
	replaced chan struct{} // closed when a successor serves
	stopping context.Context
	stop     context.CancelFunc
	aborted  chan struct{}
	abort    sync.Once

	systemd     systemd
	predecessor *handover.Predecessor // nil unless an upgrade started this process
	inherited   legacy

	changing sync.Mutex // held through a reload or an upgrade

	cleanups []func() // undo New, last first
}

// New opens the store and the ports, and sets up the routing. Clients wait in the kernel's queues
// until Run, which must follow because it also takes all of that down.
func New(cfg *Config, opts Options) (*Gateway, error) {
	g := &Gateway{
		log:      logs.New(cmp.Or[io.Writer](opts.Log, os.Stderr), cfg.Log.Level, logFormat(cfg)),
		version:  opts.Version,
		tally:    metrics.NewGateway(),
		ready:    make(chan struct{}),
		aborted:  make(chan struct{}),
		replaced: make(chan struct{}),
		path:     ownPath(),
	}
	g.stopping, g.stop = context.WithCancel(context.Background())
	g.onClose(g.log.Close)
	if err := g.open(cfg); err != nil {
		g.close()
		g.tellPredecessor(err)
		return nil, err
	}
	g.inheritDrains()
	g.log.Flush()
	return g, nil
}

func (g *Gateway) open(cfg *Config) error {
	if err := g.inherit(cfg); err != nil {
		return err
	}
	g.onClose(g.sockets.close)
	g.routing = newRouting(g.log.Logger)
	g.onClose(g.routing.close)
	g.access = logs.NewAccessSet(g.log.Logger)
	g.onClose(g.access.Close)
	g.masks = mask.New(g.log.Logger)
	g.onClose(g.masks.Close)
	if cfg.StateDir != "" {
		if err := g.openState(cfg); err != nil {
			return err
		}
	}
	g.pools = upstream.New(upstream.Options{Log: g.log.Logger, Secret: g.probeSecret, Resolved: g.routing.resolved})
	g.onClose(g.pools.Close)
	if err := g.startLoops(cfg.Loops); err != nil {
		return err
	}
	g.telegram = newTelegramSide(g.loops, g.log.Logger)
	g.onClose(g.telegram.close)
	opts := front.Options{
		Loops: g.loops, Log: g.log.Logger, Metrics: g.tally, Sockets: g.sockets, Masks: g.masks, Clock: &g.clientClock,
		Users: g.users, Resolver: g.resolver, Replay: g.replay, Fleet: g.fleet.current,
		SOCKS: g.telegram.socks, DCs: g.telegram.dcs, Carrier: g.telegram.carrier, OtherDescriptors: admin.MaxDescriptors(),
	}
	if g.predecessor != nil {
		opts.InheritedFlows = g.predecessor.Streams[flowsStream]
	}
	g.front = front.New(opts)
	if cfg.StateDir != "" {
		g.admin = newAdminSide(g)
		g.onClose(g.admin.close)
	}
	g.onClose(g.closePorts)
	return g.apply(cfg)
}

func (g *Gateway) startLoops(n int) error {
	n = cmp.Or(n, min(runtime.NumCPU(), runtime.GOMAXPROCS(0)))
	// A busy loop keeps its P even while it sleeps in the kernel, so the scan workers and everything
	// else need their own.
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

func (g *Gateway) panicked(value any, stack []byte) {
	g.tally.Panics.Add(1)
	g.log.Error("a bug ended one connection; please report this", "panic", fmt.Sprint(value), "stack", string(stack))
}

// config returns the configuration in force.
func (g *Gateway) config() *Config { return g.front.Snapshot().Config }

func (g *Gateway) onClose(f func()) { g.cleanups = append(g.cleanups, f) }

func (g *Gateway) close() {
	for i := len(g.cleanups) - 1; i >= 0; i-- {
		g.cleanups[i]()
	}
}

func logFormat(cfg *Config) logs.Format {
	if cfg.MMProxy != nil {
		return logs.MMProxy
	}
	return logs.Format(cfg.Log.Format)
}
