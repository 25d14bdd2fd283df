package gateway

import (
	"fmt"
	"path/filepath"
	"time"

	"mmgate/gateway/internal/blocks"
)

func blocksFile(cfg *Config) string { return filepath.Join(cfg.StateDir, "blocks.bin") }

// openBlocks builds the detector. A bad database is only reported, since users must be served after a reboot.
func (g *Gateway) openBlocks(cfg *Config) {
	grouping, err := cfg.Blocks.Open()
	if err != nil {
		g.log.Warn("client networks are grouped by prefix", "error", err)
		grouping = cfg.Blocks.ByPrefix()
	}
	g.blocks = blocks.New(g.log.Logger, time.Now, grouping)
	g.blocks.LoadFile(blocksFile(cfg))
}

// prepareBlocks reads the database again. It refuses a reload only to new settings with a bad one.
func (g *Gateway) prepareBlocks(c *change, cfg *Config) error {
	old := g.front.Snapshot()
	if g.blocks == nil || old == nil { // openBlocks has applied the first config
		return nil
	}
	switch grouping, err := cfg.Blocks.Open(); {
	case err == nil:
		c.commits = append(c.commits, func() { g.blocks.Regroup(grouping) })
	case cfg.Blocks != old.Config.Blocks:
		return fmt.Errorf("%s: %w", cfg.Path, err)
	default:
		g.log.Warn("client networks are grouped as before", "error", err)
	}
	return nil
}
