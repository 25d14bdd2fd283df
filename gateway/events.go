package gateway

import (
	"mmgate/gateway/internal/admin"
	"mmgate/gateway/internal/events"
	"mmgate/gateway/internal/health"
)

// openEvents builds the source of the webhooks' events. It reads the admin server only after serve.
func (g *Gateway) openEvents(cfg *Config) {
	g.events = events.New(events.Options{
		Dir: cfg.StateDir, Log: g.log.Logger, Users: g.state.Users, Facts: func() *health.Facts { return g.admin.Facts() },
	})
	g.onClose(g.events.Close)
}

func (g *Gateway) configureEvents(cfg *Config) {
	edge := ""
	if cfg.Fleet.URL != "" {
		edge = cfg.Fleet.Name
	}
	g.events.Configure(cfg.Webhooks, edge)
}

func (g *Gateway) handleWebhookTest(r *admin.Request) (any, error) {
	return g.events.SendTest(r.Context())
}
