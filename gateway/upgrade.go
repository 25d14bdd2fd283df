package gateway

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"mmgate/gateway/internal/front"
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

// upgrade hands the ports and the connections to the binary now on disk, and returns its process id.
// Run then returns when the connections that could not move have ended. After an error we serve on.
func (g *Gateway) upgrade() (pid int, moved front.Moved, err error) {
	g.changing.Lock()
	defer g.changing.Unlock()
	defer func() {
		if err != nil {
			g.log.Error("upgrade failed", "error", err)
		}
	}()
	switch {
	case g.draining.Load():
		return 0, moved, errStopping
	case os.Getpid() == 1:
		return 0, moved, errors.New("the gateway is its container's first process, whose exit would end the new process too; replace the container")
	case systemd.CannotHandOver():
		return 0, moved, errors.New("systemd would end the new process together with this one; give the unit Type=notify and NotifyAccess=all, and restart it once")
	}
	successor, err := g.startSuccessor()
	if err != nil {
		return 0, moved, fmt.Errorf("%s did not take over, and the old process goes on serving: %w", g.path, err)
	}
	g.draining.Store(true)
	if g.services != nil {
		finished := g.services.Retire()
		defer finished()
	}
	g.front.HandOver(successor.Streams[flowsStream])
	g.web.CloseSessions()
	g.site.Drain()
	moved, err = g.sendConns(successor)
	if err != nil && g.stopping.Err() == nil { // a process that was told to stop leaves the ports to its successor
		err = errors.Join(err, g.takeBack(successor))
		return 0, moved, fmt.Errorf("%s failed while it took over, and the old process goes on serving; %d connections had left it, and were reset: %w",
			g.path, moved.Moved, err)
	}
	g.systemd.HandOver(successor.Pid())
	g.front.Close()
	g.routing.ReleaseClamps()
	g.log.Info("upgraded", "successor", successor.Pid(), "moved", moved.Moved, "closed", moved.Closed, "kept", moved.Kept,
		"longest_pause", moved.LongestPause.Round(time.Millisecond/10))
	close(g.replaced)
	return successor.Pid(), moved, nil
}

// takeBack ends a successor that failed in mid-move, and serves new clients and commands again.
func (g *Gateway) takeBack(successor *handover.Successor) error {
	successor.Stop(context.Background())
	g.draining.Store(false)
	g.site.Resume()
	g.front.Start()
	g.rereadUsage()
	if g.services != nil {
		g.services.Reinstate()
	}
	return g.apply(g.config()) // opens the sockets that were closed here
}

func (g *Gateway) startSuccessor() (*handover.Successor, error) {
	ctx, cancel := context.WithTimeoutCause(g.stopping, successorTimeout, fmt.Errorf("it was not serving after %v", successorTimeout))
	defer cancel()
	plan := handover.Plan{
		Path: g.path, Args: os.Args, Env: systemd.SuccessorEnv(), Sockets: g.sockets.All(),
		Streams: []string{flowsStream, connsStream}, Note: g.upgradeNote(),
	}
	if g.state != nil {
		if err := handover.CheckConfig(ctx, g.path, g.config().Path); err != nil {
			return nil, err
		}
		if err := g.state.Users.FlushForHandover(); err != nil {
			return nil, fmt.Errorf("the latest usage cannot be saved, and would end with the old process: %w", err)
		}
		g.blocks.SaveFile(blocksFile(g.config()))
		plan.Streams = append(plan.Streams, state.Streams()...)
	}
	successor, err := handover.Start(plan)
	if err != nil {
		return nil, err
	}
	if g.state != nil {
		g.state.SendCaches(successor.Streams)
	}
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
