package gateway

import (
	"context"
	"time"
)

const drainPoll = 20 * time.Millisecond

// Run serves until ctx ends. It then stops accepting, gives open connections the config's
// drain_timeout to finish, saves its state and removes its routing. Call it once.
func (g *Gateway) Run(ctx context.Context) error {
	defer g.close()
	g.serve()
	close(g.ready)

	stopSaving := g.keepSnapshots()
	defer stopSaving()
	select {
	case <-ctx.Done():
	case <-g.aborted:
	}
	g.closePorts()
	g.drain(g.config().DrainTimeout)
	return nil
}

// Ready is closed once Run accepts clients.
func (g *Gateway) Ready() <-chan struct{} { return g.ready }

// Abort makes Run cut all connections and return, without waiting for them.
func (g *Gateway) Abort() { g.abort.Do(func() { close(g.aborted) }) }

// inheritSockets returns the registry of listening sockets.
func (g *Gateway) inheritSockets() (*sockets, error) { return newSockets(nil), nil }

// drain waits for the last TCP client to leave.
func (g *Gateway) drain(patience time.Duration) {
	if g.tally.Open.Load() == 0 {
		return
	}
	g.log.Info("draining; a second signal stops at once", "connections", g.tally.Open.Load(), "timeout", patience)
	poll := time.NewTicker(drainPoll)
	defer poll.Stop()
	for timeout := time.After(patience); g.tally.Open.Load() > 0; {
		select {
		case <-poll.C:
			continue
		case <-timeout:
		case <-g.aborted:
		}
		g.log.Warn("cutting the connections that are still open", "connections", g.tally.Open.Load())
		return
	}
}
