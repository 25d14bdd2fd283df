package gateway

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"mmgate/gateway/internal/handover"
	"mmgate/gateway/internal/state"
	"mmgate/gateway/internal/systemd"
)

// successorTimeout is how long a new process may take until it serves.
const successorTimeout = 60 * time.Second

// flowsStream names the stream that carries the UDP flows to a successor.
const flowsStream = "flows"

// upgradeNote is what a successor is told besides its sockets and streams. The two processes may be
// of different releases, so fields are only ever added.
type upgradeNote struct {
	StateDir string           `json:"state_dir"`
	Drained  []drainedBackend `json:"drained"`
}

type drainedBackend struct {
	Pool string `json:"pool"`
	Addr string `json:"addr"`
}

// upgrade hands the ports to the binary now on disk, and returns its process id once it serves.
// Run then returns when our own clients have left. After an error we serve as before.
func (g *Gateway) upgrade() (pid int, err error) {
	g.changing.Lock()
	defer g.changing.Unlock()
	switch {
	case g.draining.Load():
		return 0, errStopping
	case os.Getpid() == 1:
		return 0, errors.New("the gateway is its container's first process, whose exit would end the successor too; replace the container")
	}
	successor, err := g.startSuccessor()
	if err != nil {
		err = fmt.Errorf("%s did not take over, and the old process goes on serving: %w", g.path, err)
		g.log.Error("upgrade failed", "error", err)
		return 0, err
	}
	g.draining.Store(true)
	g.systemd.HandOver(successor.Pid())
	g.services.Retire()
	g.front.HandOver(successor.Streams[flowsStream])
	g.log.Info("upgraded; this process only keeps its open connections", "successor", successor.Pid())
	close(g.replaced)
	return successor.Pid(), nil
}

func (g *Gateway) startSuccessor() (*handover.Successor, error) {
	ctx, cancel := context.WithTimeoutCause(g.stopping, successorTimeout, fmt.Errorf("it was not serving after %v", successorTimeout))
	defer cancel()
	if err := handover.CheckConfig(ctx, g.path, g.config().Path); err != nil {
		return nil, err
	}
	if err := g.state.Users.FlushForHandover(); err != nil {
		return nil, fmt.Errorf("the latest usage cannot be saved, and would end with the old process: %w", err)
	}
	successor, err := handover.Start(handover.Plan{
		Path: g.path, Args: os.Args, Env: systemd.SuccessorEnv(), Sockets: g.sockets.All(),
		Streams: append(state.Streams(), flowsStream), Note: g.upgradeNote(),
	})
	if err != nil {
		return nil, err
	}
	g.state.SendCaches(successor.Streams)
	return successor, successor.Await(ctx)
}

func (g *Gateway) upgradeNote() upgradeNote {
	note := upgradeNote{StateDir: g.config().StateDir}
	for _, b := range g.pools.Snapshot() {
		if b.Drained {
			note.Drained = append(note.Drained, drainedBackend{b.Pool, b.Addr})
		}
	}
	return note
}

// inherit takes the listening sockets of the process that started this one, if that was an upgrade.
func (g *Gateway) inherit(cfg *Config) (err error) {
	if g.predecessor, err = handover.Inherit(&g.inherited); err != nil {
		return err
	}
	if g.predecessor == nil {
		g.sockets = handover.NewSockets(nil)
		return nil
	}
	if cfg.StateDir != g.inherited.StateDir {
		return errStateDir(cfg)
	}
	g.sockets = handover.NewSockets(g.predecessor.Sockets)
	return nil
}

func errStateDir(cfg *Config) error {
	return fmt.Errorf("%s: state_dir cannot change while the gateway runs; stop it, move the folder and start it again", cfg.Path)
}

// tellPredecessor says that we serve, or why we will not.
func (g *Gateway) tellPredecessor(failure error) {
	if g.predecessor != nil {
		g.predecessor.Report(failure)
	}
}
