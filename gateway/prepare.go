package gateway

import (
	"errors"
	"fmt"

	"mmgate/gateway/internal/panel"
	"mmgate/gateway/internal/tlsconfig"
	"mmgate/gateway/internal/upstream"
)

// prepareSite refuses a reload to a folder that cannot be served. At a start that is only reported,
// since users must be served after a reboot.
func (g *Gateway) prepareSite(c *change, cfg *Config) error {
	if err := cfg.CheckSiteFolder(); err != nil {
		if old := g.front.Snapshot(); old != nil && old.Config.Site.Root != cfg.Site.Root {
			return err
		}
		g.log.Warn("visitors will get 404", "error", err)
	}
	c.commits = append(c.commits, func() {
		g.acme.Configure(cfg.ACMEOptions())
		g.pages.Configure(cfg.CustomerPage)
		g.site.Configure(cfg.Site, cfg.Limits.Masked)
		g.masks.RemeasureLocal() // the files of [tls] may be others now
	})
	return nil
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

func (g *Gateway) configureEvents(cfg *Config) {
	edge := ""
	if cfg.Fleet.URL != "" {
		edge = cfg.Fleet.Name
	}
	g.events.Configure(cfg.Webhooks, edge)
}

// prepareTLS reads the config's certificates. One that has expired refuses a reload. At a start it
// is only reported, since the other listeners must come up after a reboot.
func (g *Gateway) prepareTLS(c *change, cfg *Config) (*tlsconfig.Plan, error) {
	plan, err := tlsconfig.Prepare(cfg.TLSOptions(), g.certs, &g.tickets)
	dates := plan.Certs.DatesErr()
	if reloading := g.front.Snapshot() != nil; err != nil || reloading && dates != nil {
		return nil, errors.Join(err, dates)
	}
	if dates != nil {
		g.log.Warn("clients will refuse a certificate", "error", dates)
	}
	c.commits = append(c.commits, plan.Certs.Commit)
	return plan, nil
}

// poolSpecs is cfg.PoolSpecs with the files of each pool's TLS read.
func poolSpecs(cfg *Config, secure *tlsconfig.Plan) []upstream.Spec {
	specs := cfg.PoolSpecs()
	for i := range specs {
		specs[i].TLS = secure.Pools[cfg.Pools[specs[i].Name].TLS]
	}
	return specs
}

func panelSettings(cfg *Config) panel.Settings {
	s := panel.Settings{TLS: cfg.Admin.TLS, Token: string(cfg.Admin.Token), Fleet: cfg.Fleet.URL != ""}
	if !cfg.Admin.Listen.IsZero() {
		s.Listen = cfg.Admin.Listen.AddrPort()
	}
	return s
}
