package gateway

import (
	"errors"

	"mmgate/gateway/internal/tlsconfig"
	"mmgate/gateway/internal/upstream"
)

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
