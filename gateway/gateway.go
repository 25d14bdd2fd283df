// Package gateway starts, reloads, upgrades and stops mmgate. It builds the parts and hands each
// what it needs. The path of a connection is in internal/front.
package gateway

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"mmgate/gateway/internal/acme"
	"mmgate/gateway/internal/admin"
	"mmgate/gateway/internal/blocks"
	"mmgate/gateway/internal/certs"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/customer"
	"mmgate/gateway/internal/events"
	"mmgate/gateway/internal/front"
	"mmgate/gateway/internal/handover"
	"mmgate/gateway/internal/logs"
	"mmgate/gateway/internal/mask"
	"mmgate/gateway/internal/metrics"
	"mmgate/gateway/internal/panel"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/routing"
	"mmgate/gateway/internal/site"
	"mmgate/gateway/internal/skew"
	"mmgate/gateway/internal/state"
	"mmgate/gateway/internal/systemd"
	"mmgate/gateway/internal/telegram/transport"
	"mmgate/gateway/internal/tlsconfig"
	"mmgate/gateway/internal/upstream"
	"mmgate/gateway/internal/webproxy"
)

// Config is a checked configuration with its defaults filled in. It comes from
// Load or from MMProxyFlags, and must not be changed afterwards.
type Config = config.Config

// MMProxyFlags are go-mmproxy's flags. Their Config method builds the
// configuration that behaves as go-mmproxy does with them.
type MMProxyFlags = config.MMProxyFlags

// Load reads the config file at path. Its error has a line for each mistake,
// with the file, the line and the fix.
func Load(path string) (*Config, error) { return config.Load(path) }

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
	metrics *metrics.Gateway
	loops   []*relay.Loop

	// The parts outlive reloads.
	sockets     *handover.Sockets
	routing     *routing.Manager
	pools       *upstream.Set
	access      *logs.AccessSet
	certs       *certs.Store
	tickets     tlsconfig.Tickets
	masks       *mask.Mask
	acme        *acme.Manager
	site        *site.Server
	web         *webproxy.Server
	pages       *customer.Server
	clientClock skew.Tracker
	telegram    *transport.Transport
	front       *front.Server

	// These are nil in go-mmproxy mode, which has no state_dir.
	state    *state.State
	blocks   *blocks.Detector
	admin    *admin.Server
	services *admin.Services
	panel    *panel.Panel
	events   *events.Watcher

	draining atomic.Bool
	ready    chan struct{}
	replaced chan struct{} // closed when a successor serves
	stopping context.Context
	stop     context.CancelFunc
	aborted  chan struct{}
	abort    sync.Once

	systemd     systemd.Notifier
	predecessor *handover.Predecessor // nil unless an upgrade started this process
	inherited   upgradeNote

	changing  sync.Mutex // held through a reload or an upgrade
	examining sync.Mutex // one run of the doctor at a time bounds what it takes from the clients

	cleanups []func() // undo New, last first
}

// New opens the store and the ports, and sets up the routing. Clients wait in the kernel's queues
// until Run. Run must follow, since it also closes everything.
func New(cfg *Config, opts Options) (*Gateway, error) {
	g := &Gateway{
		log:      logs.New(cmp.Or[io.Writer](opts.Log, os.Stderr), cfg.Log.Level, cfg.Log.Format),
		version:  opts.Version,
		metrics:  metrics.NewGateway(),
		ready:    make(chan struct{}),
		aborted:  make(chan struct{}),
		replaced: make(chan struct{}),
		path:     handover.OwnPath(),
	}
	g.stopping, g.stop = context.WithCancel(context.Background())
	g.onClose(g.log.Close)
	if err := g.open(cfg); err != nil {
		g.close()
		if g.predecessor != nil {
			g.predecessor.Report(err)
		}
		return nil, err
	}
	for _, b := range g.inherited.Drained {
		_, _ = g.pools.Drain(b.Pool, b.Addr, true) // fails only for a backend that has left the config
	}
	g.log.Flush()
	return g, nil
}

// pingLoops returns once every loop has answered.
func (g *Gateway) pingLoops() {
	for _, loop := range g.loops {
		loop.Do(func() {})
	}
}

func (g *Gateway) panicked(value any, stack []byte) {
	g.metrics.Panics.Add(1)
	g.log.Error("a bug ended one connection; please report this", "panic", fmt.Sprint(value), "stack", string(stack))
}

// config returns the configuration in force.
func (g *Gateway) config() *Config { return g.front.Snapshot().Config }

func (g *Gateway) onClose(f func()) { g.cleanups = append(g.cleanups, f) }

func (g *Gateway) close() {
	for _, cleanup := range slices.Backward(g.cleanups) {
		cleanup()
	}
}
