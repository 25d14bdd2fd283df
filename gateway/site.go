package gateway

import (
	"mmgate/gateway/internal/acme"
	"mmgate/gateway/internal/site"
)

// openSite builds the gateway's own site and the source of its certificates. It follows startLoops,
// so that visitors are closed while the loops can still release them.
func (g *Gateway) openSite() {
	g.acme = acme.New(g.log.Logger, g.acmeFleet, g.masks.RemeasureLocal)
	g.onClose(g.acme.Close)
	g.certs.SetSource(g.acme)
	g.certs.OnChange(g.masks.RemeasureLocal)
	g.site = site.New(site.Options{
		Log: g.log.Logger, Certificate: g.certs.GetCertificate, OnPanic: g.panicked, Challenge: g.acme.AnswerHTTP, Wrap: g.wrapSite,
	})
	g.onClose(g.site.Close)
	g.masks.DialLocal = g.site.Dial
}

func (g *Gateway) acmeFleet() acme.Fleet {
	if fleet := g.state.Fleet.Current(); fleet != nil {
		return fleet
	}
	return nil
}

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
