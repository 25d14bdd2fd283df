package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"mmgate/gateway/internal/config"
)

var errStopping = errors.New("this process is stopping, or has been replaced by an upgrade")

// Reload reads the config file again and applies it, dropping no client. After an error nothing has
// changed. It logs its outcome. A Config that came from flags has no file, so Reload then upgrades
// to the binary now on disk, which reads the flags again.
func (g *Gateway) Reload() error {
	path := g.config().Path
	if path == "" {
		_, _, err := g.upgrade()
		return err
	}
	err := g.reload(path)
	if err != nil {
		g.metrics.BadReloads.Add(1)
		g.log.Error("reload refused; the old config stays in force", "error", err)
		return err
	}
	g.metrics.Reloads.Add(1)
	g.log.Info("reloaded", "config", path)
	return nil
}

// ReopenLogs opens the access logs anew, after a rotation, and reads no config. It logs its failures.
func (g *Gateway) ReopenLogs() {
	g.changing.Lock()
	defer g.changing.Unlock()
	g.access.Reopen()
}

func (g *Gateway) reload(path string) error {
	g.changing.Lock()
	defer g.changing.Unlock()
	if g.draining.Load() {
		return errStopping
	}
	cfg, err := Load(path)
	if err != nil {
		return err
	}
	switch old := g.config(); {
	case cfg.StateDir != old.StateDir:
		return errStateDir(cfg)
	case cfg.Loops != old.Loops:
		return fmt.Errorf("%s: a reload cannot change loops; `mmgate upgrade` can, and drops no client", path)
	}
	return g.apply(cfg)
}

// change makes a reload atomic. Each part first does whatever can fail, and returns a commit that
// cannot. If a later part fails, the earlier ones are undone.
type change struct{ commits, undos []func() }

// add takes the results of a part's Prepare method. undo may be nil.
func (c *change) add(commit, undo func(), err error) error {
	if err != nil {
		return err
	}
	c.commits = append(c.commits, commit)
	if undo != nil {
		c.undos = append(c.undos, undo)
	}
	return nil
}

// addFinal is add for a part that has nothing to undo.
func (c *change) addFinal(commit func(), err error) error { return c.add(commit, nil, err) }

// apply puts cfg in force, wholly or not at all.
func (g *Gateway) apply(cfg *Config) error {
	var c change
	if err := g.prepare(&c, cfg); err != nil {
		for _, undo := range slices.Backward(c.undos) {
			undo()
		}
		return err
	}
	g.log.Set(cfg.Log.Level, cfg.Log.Format)
	for _, commit := range c.commits {
		commit()
	}
	for _, warning := range cfg.Warnings {
		g.log.Warn("config", "warning", warning)
	}
	for _, fault := range cfg.Faults {
		g.log.Error("config", "error", fault)
	}
	return nil
}

func (g *Gateway) prepare(c *change, cfg *Config) error {
	secure, err := g.prepareTLS(c, cfg)
	if err != nil {
		return err
	}
	if err := c.addFinal(g.web.Prepare(cfg.Web)); err != nil {
		return err
	}
	if err := g.prepareBlocks(c, cfg); err != nil {
		return err
	}
	if err := g.prepareSite(c, cfg); err != nil {
		return err
	}
	if g.state != nil {
		if g.front.Snapshot() != nil { // state.Open has applied the first config
			if err := c.addFinal(g.state.Prepare(cfg)); err != nil {
				return err
			}
		}
		if err := c.add(g.state.Fleet.Prepare(cfg.Fleet)); err != nil {
			return err
		}
	}
	pools, err := g.pools.Prepare(context.Background(), poolSpecs(cfg, secure))
	if err != nil {
		return err
	}
	access, err := g.access.Prepare(accessLogPaths(cfg.Listeners), cfg.Log.Format)
	if err != nil {
		return err
	}
	c.undos = append(c.undos, access.Abort)
	ports, err := g.front.Prepare(cfg, pools, access, secure)
	if err != nil {
		return err
	}
	c.undos = append(c.undos, ports.Abort)
	hold, err := g.routing.Hold(cfg)
	if err != nil {
		return err
	}
	c.undos = append(c.undos, hold.Release)
	if err := c.add(g.routing.PrepareClamps(cfg)); err != nil {
		return err
	}
	c.commits = append(c.commits, func() {
		g.telegram.Configure(cfg.Telegram.DCs, cfg.Telegram.Middle, cfg.Limits.TaggedMemory)
		pools.Commit()
		access.Commit()
		g.masks.Configure(cfg.MaskOptions())
		ports.Commit(hold)
	})
	if g.state == nil {
		return nil
	}
	if err := c.add(g.services.Prepare(cfg)); err != nil {
		return err
	}
	c.commits = append(c.commits, func() { g.panel.Configure(panelSettings(cfg)) })
	c.commits = append(c.commits, func() { g.configureEvents(cfg) })
	// This comes last: until the admin server has its settings, other edges would make wrong links to us.
	c.commits = append(c.commits, func() { g.state.Fleet.SetInfo(g.admin.EdgeInfo) })
	return nil
}

func accessLogPaths(listeners []config.Listener) []string {
	paths := make([]string, len(listeners))
	for i := range listeners {
		paths[i] = listeners[i].AccessLog
	}
	return paths
}
