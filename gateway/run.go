package gateway

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/gcpolicy"
)

const drainPoll = 20 * time.Millisecond

// Run serves until ctx ends. It then stops accepting, gives open connections the config's
// drain_timeout to finish, saves its state and removes its routing. After an upgrade it returns by
// itself, once the connections that could not move have ended or upgrade_timeout has passed. Call it once.
func (g *Gateway) Run(ctx context.Context) error {
	defer g.close()
	defer g.stop()
	defer context.AfterFunc(ctx, g.stop)()
	g.serve()
	done := make(chan struct{})
	defer close(done)
	go g.systemd.Watch(g.pingLoops, done)
	if g.state != nil {
		if !g.config().OnlyStreamsWithTLS() { // handshakes make garbage, and with so small a heap would cost a quarter more
			gcpolicy.Serving()
		}
		stopSaving := g.state.KeepSaving(g.replaced)
		defer stopSaving()
		stopJudging := g.blocks.Start(blocksFile(g.config()), g.replaced)
		defer stopJudging()
	}
	serving := func() {
		g.systemd.Ready()
		close(g.ready)
	}
	if g.predecessor != nil {
		g.takeOver(serving)
	} else {
		serving()
	}

	select {
	case <-g.replaced:
		if g.events != nil {
			g.events.Close() // the successor waits for the queues
		}
		g.pools.Close() // the successor probes the backends
		g.acme.Finish(g.stopping)
		g.drain(g.config().UpgradeTimeout, g.stopping.Done())
	case <-g.stopping.Done():
		g.systemd.Stopping()
	}
	g.closePorts()
	if open := g.openClients(); open > 0 && g.stopping.Err() != nil {
		g.log.Info("draining; a second signal stops at once", "connections", open, "timeout", g.config().DrainTimeout)
		g.drain(g.config().DrainTimeout, g.aborted)
	}
	if open := g.openClients(); open > 0 {
		g.log.Warn("cutting the connections that are still open", "connections", open)
	}
	return nil
}

// Ready is closed once Run accepts clients.
func (g *Gateway) Ready() <-chan struct{} { return g.ready }

// Abort makes Run cut all connections and return, without waiting for them.
func (g *Gateway) Abort() {
	g.abort.Do(func() { close(g.aborted) })
	g.stop()
}

// drain waits until the last client has left, or the timeout has passed, or cancel is closed.
func (g *Gateway) drain(timeout time.Duration, cancel <-chan struct{}) {
	poll := time.NewTicker(drainPoll)
	defer poll.Stop()
	expired := time.After(timeout)
	for g.openClients() > 0 {
		select {
		case <-poll.C:
		case <-expired:
			return
		case <-cancel:
			return
		}
	}
}

// openClients counts TCP connections. UDP flows end with their ports, or move to the successor.
func (g *Gateway) openClients() int64 { return g.metrics.Open.Load() }

// serve starts accepting.
func (g *Gateway) serve() {
	g.changing.Lock()
	defer g.changing.Unlock()
	if g.state != nil {
		g.state.Users.Start()
		g.events.Start()
	}
	g.sockets.CloseUnused()
	g.front.Start()
	g.acme.Start()
}

// closePorts stops listening for good.
func (g *Gateway) closePorts() {
	g.changing.Lock()
	defer g.changing.Unlock()
	g.draining.Store(true)
	g.front.Close()
	g.web.CloseSessions()
	g.site.Drain()
}

// accepting reports whether new clients are taken.
func (g *Gateway) accepting() bool {
	select {
	case <-g.ready:
		return !g.draining.Load()
	default:
		return false
	}
}

// Summary describes, for an operator, what the gateway listens on and how to get links.
func (g *Gateway) Summary() (lines []string) {
	cfg := g.config()
	for _, l := range g.front.Snapshot().Listeners {
		to := cmp.Or(strings.Join(l.Destinations(), ", then "), "where the client asks")
		if l.Protocol == config.ProtocolHTTP {
			to = "the site"
		}
		lines = append(lines, fmt.Sprintf("listening on %s (%s) -> %s", l.Name, l.Protocol, to))
	}
	if g.state == nil || !cfg.ServesMTProto() {
		return lines
	}
	lines = append(lines, fmt.Sprintf("users: %d, modes: %s, scan kernel: %s",
		g.state.Users.Len(), strings.Join(cfg.MTProto.Modes.Names(), " "), g.state.Resolver.Stats().Kernel))
	if g.state.Users.Len() == 0 && len(cfg.Hop.Secrets) > 0 {
		return append(lines, "print an inner edge's config: mmgate hop -c "+cfg.Path)
	}
	if g.state.Users.Len() == 0 {
		return append(lines, "add a user and get their link: mmgate user add NAME -c "+cfg.Path)
	}
	return append(lines, "get a user's link: mmgate user link NAME -c "+cfg.Path)
}
