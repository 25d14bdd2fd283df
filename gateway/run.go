package gateway

import (
	"context"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

const drainPoll = 20 * time.Millisecond

// Run serves until ctx ends. It then stops accepting, gives open connections the config's
// drain_timeout to finish, saves its state and removes its routing. After an upgrade it returns by
// itself, once its connections have ended or upgrade_timeout has passed. Call it once.
func (g *Gateway) Run(ctx context.Context) error {
	defer g.close()
	defer context.AfterFunc(ctx, g.stop)()
	g.serve()
	g.tellPredecessor(nil)
	g.front.ReceiveFlows()
	g.systemd.notify(daemon.SdNotifyReady)
	close(g.ready)

	done := make(chan struct{})
	defer close(done)
	go g.systemd.watch(g.loops, done)
	defer g.keepSnapshots()()

	select {
	case <-g.replaced:
		g.pools.Close() // the successor probes the backends
		g.drain(g.config().UpgradeTimeout, g.stopping.Done())
	case <-g.stopping.Done():
		g.systemd.notify(daemon.SdNotifyStopping)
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

// drain waits until the last client has left, or patience has run out, or cancel is closed.
func (g *Gateway) drain(patience time.Duration, cancel <-chan struct{}) {
	poll := time.NewTicker(drainPoll)
	defer poll.Stop()
	for timeout := time.After(patience); g.openClients() > 0; {
		select {
		case <-poll.C:
		case <-timeout:
			return
		case <-cancel:
			return
		}
	}
}

// openClients counts TCP connections. UDP flows end with their ports, or move to the successor.
func (g *Gateway) openClients() int64 { return g.tally.Open.Load() }

// serve starts accepting.
func (g *Gateway) serve() {
	g.changing.Lock()
	defer g.changing.Unlock()
	if g.users != nil {
		g.users.Start()
	}
	g.sockets.dropUnclaimed()
	g.front.Start()
}

// closePorts stops listening for good.
func (g *Gateway) closePorts() {
	g.changing.Lock()
	defer g.changing.Unlock()
	g.draining.Store(true)
	g.front.Close()
}
