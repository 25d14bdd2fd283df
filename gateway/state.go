package gateway

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"mmgate/gateway/internal/replay"
	"mmgate/gateway/internal/resolver"
)

// snapshotEvery bounds what a crash makes the replay cache and the hints forget.
const snapshotEvery = 2 * time.Minute

// A snapshotter is a cache that can be saved, and merged back in, while it serves.
type snapshotter interface {
	io.WriterTo
	io.ReaderFrom
}

// snapshots names the files in state_dir that hold the caches.
func (g *Gateway) snapshots() map[string]snapshotter {
	return map[string]snapshotter{"replay.bin": g.replay, "hints.bin": g.resolver}
}

// openState opens the parts that know the users.
func (g *Gateway) openState(cfg *Config) (err error) {
	if err := os.MkdirAll(cfg.StateDir, 0o700); err != nil {
		return fmt.Errorf("create state_dir: %w; make it writable for this user, or name another folder in the config", err)
	}
	if g.resolver, err = resolver.New(g.resolverOptions(cfg)); err != nil {
		return fmt.Errorf("mtproto.kernel: %w", err)
	}
	g.onClose(g.resolver.Close)
	g.replay = replay.New(cfg.Limits.Replay)
	if g.users, err = openUsers(cfg, g.log.Logger, g.resolver); err != nil {
		return err
	}
	g.onClose(func() {
		if err := g.users.Close(); err != nil {
			g.log.Error("the last usage could not be saved", "error", err)
		}
	})
	g.fleet = newFleetSide(g.users, g.log.Logger)
	g.onClose(g.fleet.close)
	if g.predecessor != nil {
		g.inheritCaches()
		return nil
	}
	for name, cache := range g.snapshots() {
		if err := loadSnapshot(filepath.Join(cfg.StateDir, name), cache); err != nil {
			g.log.Warn("a cache could not be restored, and will fill again by itself", "file", name, "error", err)
		}
	}
	return nil
}

func (g *Gateway) resolverOptions(cfg *Config) resolver.Options {
	return resolver.Options{
		Kernel: cfg.MTProto.Kernel, Hints: cfg.Limits.Hints, Queue: cfg.Limits.ScanQueue, Workers: cfg.Loops,
		KnownDC: func(dc int16) bool { return g.telegram.dcs.Known(int(dc)) },
	}
}

func (g *Gateway) prepareState(c *change, cfg *Config) error {
	if err := c.addFinal(g.resolver.Prepare(g.resolverOptions(cfg))); err != nil {
		return fmt.Errorf("mtproto.kernel: %w", err)
	}
	c.commits = append(c.commits, func() { g.replay.SetCapacity(cfg.Limits.Replay) })
	if g.front.Snapshot() != nil { // openUsers has read the first config's
		if err := c.addFinal(g.users.Prepare(userSources(cfg))); err != nil {
			return err
		}
	}
	return c.add(g.fleet.prepare(cfg))
}

// keepSnapshots saves the caches now and then, and once more when it is stopped.
func (g *Gateway) keepSnapshots() (stop func()) {
	if g.users == nil {
		return func() {}
	}
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		for last := false; !last; g.saveSnapshots() {
			select {
			case <-time.After(snapshotEvery):
			case <-quit:
				last = true
			}
		}
	}()
	return func() {
		close(quit)
		<-done
	}
}

func (g *Gateway) saveSnapshots() {
	select {
	case <-g.replaced: // the files are the successor's
		return
	default:
	}
	for name, cache := range g.snapshots() {
		if err := saveSnapshot(filepath.Join(g.config().StateDir, name), cache); err != nil {
			g.log.Warn("a cache could not be saved; free some space in state_dir", "file", name, "error", err)
		}
	}
}

func saveSnapshot(path string, cache io.WriterTo) error {
	f, err := renameio.NewPendingFile(path, renameio.WithPermissions(0o600), renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return err
	}
	defer f.Cleanup() //nolint:errcheck // only a temporary file is at stake
	if _, err := cache.WriteTo(f); err != nil {
		return err
	}
	return f.CloseAtomicallyReplace()
}

func loadSnapshot(path string, cache io.ReaderFrom) error {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	_, err = cache.ReadFrom(bufio.NewReader(f))
	return err
}
