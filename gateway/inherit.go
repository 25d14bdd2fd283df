package gateway

import (
	"fmt"

	"mmgate/gateway/internal/handover"
)

// inherit takes the listening sockets of the process that started this one, if that was an upgrade.
func (g *Gateway) inherit(cfg *Config) (err error) {
	if g.predecessor, err = handover.Inherit(&g.inherited); err != nil {
		return err
	}
	if g.predecessor == nil {
		g.sockets = newSockets(nil)
		return nil
	}
	if cfg.StateDir != g.inherited.StateDir {
		return errStateDir(cfg)
	}
	g.sockets = newSockets(g.predecessor.Sockets)
	return nil
}

func errStateDir(cfg *Config) error {
	return fmt.Errorf("%s: state_dir cannot change while the gateway runs; stop it, move the folder and start it again", cfg.Path)
}

// inheritCaches takes the place of the snapshots on disk, which are older.
func (g *Gateway) inheritCaches() {
	streams := g.predecessor.Streams
	g.shareHandshakes(streams[handshakesStream])
	for name, cache := range map[string]snapshotter{hintsStream: g.resolver, replayStream: g.replay} {
		if _, err := cache.ReadFrom(streams[name]); err != nil {
			g.log.Warn("a cache could not be taken over, and will fill again by itself", "cache", name, "error", err)
		}
		streams[name].Close()
	}
}

// inheritDrains keeps drained what the operator had drained.
func (g *Gateway) inheritDrains() {
	for _, b := range g.inherited.Drained {
		_, _ = g.pools.Drain(b.Pool, b.Addr, true) // fails only for a backend that has left the config
	}
}

// tellPredecessor says that we serve, or why we will not.
func (g *Gateway) tellPredecessor(failure error) {
	if g.predecessor != nil {
		g.predecessor.Report(failure)
	}
}
