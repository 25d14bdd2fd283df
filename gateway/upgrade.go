package gateway

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"mmgate/gateway/internal/handover"
)

// successorPatience is how long a new process may take until it serves.
const successorPatience = 60 * time.Second

// The streams between an old process and its successor.
const (
	hintsStream      = "hints"      // a snapshot
	replayStream     = "replay"     // a snapshot
	flowsStream      = "flows"      // see udp_handover.go
	handshakesStream = "handshakes" // both ways, for as long as both live: what each adds to its replay cache
)

// legacy is what a successor is told besides. See package handover for how it may change.
type legacy struct {
	StateDir string           `json:"state_dir"`
	Drained  []drainedBackend `json:"drained"`
}

type drainedBackend struct {
	Pool string `json:"pool"`
	Addr string `json:"addr"`
}

// ownPath is the name under which this program was started. Unlike /proc/self/exe it keeps symbolic
// links, so that it leads to whichever binary is installed now.
func ownPath() string {
	if path, err := exec.LookPath(os.Args[0]); err == nil {
		if path, err = filepath.Abs(path); err == nil {
			return path
		}
	}
	path, _ := os.Executable() // without one, an upgrade says that it cannot run ""
	return path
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
	g.systemd.handOver(successor.Pid())
	g.admin.retire()
	g.front.HandOver(successor.Streams[flowsStream])
	g.log.Info("upgraded; this process only keeps its open connections", "successor", successor.Pid())
	close(g.replaced)
	return successor.Pid(), nil
}

func (g *Gateway) startSuccessor() (*handover.Successor, error) {
	ctx, cancel := context.WithTimeoutCause(g.stopping, successorPatience, fmt.Errorf("it was not serving after %v", successorPatience))
	defer cancel()
	if err := g.checkSuccessor(ctx); err != nil {
		return nil, err
	}
	if err := g.users.FlushForHandover(); err != nil {
		return nil, fmt.Errorf("the latest usage cannot be saved, and would end with the old process: %w", err)
	}
	successor, err := handover.Start(handover.Plan{
		Path: g.path, Args: os.Args, Env: successorEnv(), Sockets: g.sockets.all(),
		Streams: []string{hintsStream, replayStream, flowsStream, handshakesStream}, Note: g.legacy(),
	})
	if err != nil {
		return nil, err
	}
	// Sharing comes before the snapshot, so that no handshake falls between them. It also ends the
	// sharing with our own predecessor, which by now has few handshakes left to wait for.
	g.shareHandshakes(successor.Streams[handshakesStream])
	for name, cache := range map[string]snapshotter{hintsStream: g.resolver, replayStream: g.replay} {
		go func() {
			defer successor.Streams[name].Close()
			_, _ = cache.WriteTo(successor.Streams[name]) // the reader reports what it lacks
		}()
	}
	return successor, successor.Await(ctx)
}

// checkSuccessor has the new binary read the config, so that its complaint reaches whoever asked for the upgrade.
func (g *Gateway) checkSuccessor(ctx context.Context) error {
	check := exec.CommandContext(ctx, g.path, "check", "-c", g.config().Path)
	check.WaitDelay = time.Second
	output, err := check.CombinedOutput()
	switch output = bytes.TrimSpace(output); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case len(output) > 0:
		return fmt.Errorf("its check of the config failed:\n%s", output)
	default:
		return fmt.Errorf("its check of the config failed: %w", err)
	}
}

func (g *Gateway) legacy() legacy {
	l := legacy{StateDir: g.config().StateDir}
	for _, b := range g.pools.Snapshot() {
		if b.Drained {
			l.Drained = append(l.Drained, drainedBackend{b.Pool, b.Addr})
		}
	}
	return l
}

// shareHandshakes keeps our replay cache and another process's in step, until either ends.
func (g *Gateway) shareHandshakes(stream *os.File) {
	stop := g.replay.Follow(stream)
	go func() {
		_, _ = g.replay.ReadFrom(stream) // it ends, cleanly or not, with the other process
		stream.Close()
		_ = stop() // and so nobody is left to miss an entry
	}()
}
