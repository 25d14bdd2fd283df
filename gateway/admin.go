package gateway

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/admin"
	"mmgate/gateway/internal/logs"
	"mmgate/gateway/internal/panel"
	"mmgate/gateway/internal/telegram/tagged"
)

func (g *Gateway) newAdmin() *admin.Server {
	s := g.state
	server := admin.New(admin.Options{
		Version: g.version, Log: g.log.Logger, Users: s.Users, Fleet: admin.FleetOf(s.Fleet),
		Gateway: &admin.Gateway{
			Metrics: g.metrics, Pools: g.pools, Resolver: s.Resolver, Listeners: g.listenerMetrics, Accepting: g.accepting,
			Tag:  func() (api.TagStatus, string) { return admin.TagStatus(g.telegram.Links.Status()) },
			Ways: g.telegram.Egress.Status, Middle: g.telegram.Links.Status, TaggedClients: func() int { return g.telegram.Carrier.Stats().Clients },
			Egress: func() []api.EgressStatus {
				return admin.EgressStatus(g.telegram.Egress.Status(), g.telegram.Links.Status())
			},
			FleetStatus:  func() *api.FleetStatus { return admin.FleetStatus(s.Fleet.Current()) },
			ClockAhead:   func() time.Duration { return admin.ClockAhead(&g.clientClock) },
			Certificates: g.certs.Status,
			Blocks:       g.blocks,
			WebSessions:  g.web.Sessions,
			Webhooks:     g.events.Status,
			Collectors: []prometheus.Collector{
				tagged.Collector{Pool: g.telegram.Links, Carrier: g.telegram.Carrier}, g.telegram.Egress,
				s.Fleet, g.routing.Collector(), g.front.Collector(), &g.clientClock,
				logs.Collector{Log: g.log, Access: g.access},
				g.certs, g.web, g.events, g.blocks,
			},
		},
	})
	// These routes are on the admin socket alone. The command that asks may be of a newer release
	// than this process, so they never change.
	server.Add(
		admin.Route{Method: http.MethodPost, Path: "/v1/reload", Handle: g.handleReload},
		admin.Route{Method: http.MethodPost, Path: "/v1/upgrade", Handle: g.handleUpgrade},
		admin.Route{Method: http.MethodPost, Path: "/v1/flush", Handle: g.handleFlush},
		admin.Route{Method: http.MethodPost, Path: "/v1/doctor", Handle: g.handleDoctor},
		admin.Route{Method: http.MethodPost, Path: "/v1/panel", Handle: g.handlePanel},
		admin.Route{Method: http.MethodPost, Path: api.WebhookTestPath, Handle: g.handleWebhookTest},
		server.AdoptRoute(),
	)
	return server
}

func (g *Gateway) listenerMetrics() (all []admin.Listener) {
	if snapshot := g.front.Snapshot(); snapshot != nil {
		for _, l := range snapshot.Listeners {
			all = append(all, admin.Listener{Addr: l.Name, Protocol: string(l.Protocol), Metrics: l.Metrics})
		}
	}
	return all
}

func (g *Gateway) handleReload(*admin.Request) (any, error) {
	if err := g.Reload(); err != nil {
		return nil, refused(err)
	}
	return map[string]any{"warnings": g.config().Warnings}, nil
}

func (g *Gateway) handleUpgrade(*admin.Request) (any, error) {
	pid, moved, err := g.upgrade()
	if err != nil {
		return nil, refused(err)
	}
	return map[string]any{"pid": pid, "moved_connections": moved.Moved, "closed_connections": moved.Closed, "kept_connections": moved.Kept}, nil
}

func (g *Gateway) handleFlush(*admin.Request) (any, error) { return struct{}{}, g.state.Users.Flush() }

func refused(err error) error {
	return &api.Error{Status: http.StatusConflict, Code: "refused", Message: err.Error()}
}

func (g *Gateway) handleWebhookTest(r *admin.Request) (any, error) {
	return g.events.SendTest(r.Context())
}

// openAdmin builds the API and the panel in front of it.
func (g *Gateway) openAdmin() {
	g.admin = g.newAdmin()
	g.panel = panel.New(panel.Options{Log: g.log.Logger, API: g.admin.LocalHandler(), Admitted: admin.HoldPlace})
	g.onClose(g.panel.Close)
	g.services = admin.NewServices(g.admin, g.sockets, g.panel.Before(g.admin.TokenHandler()), g.certs.GetCertificate)
	g.onClose(g.services.Close)
}

func (g *Gateway) handlePanel(r *admin.Request) (any, error) {
	login, err := g.panel.OneTimeLogin(func() string { return g.panelHost(r) })
	if err != nil {
		return nil, refused(err)
	}
	return login, nil
}

// panelHost prefers a name that a browser will find in our certificate.
func (g *Gateway) panelHost(r *admin.Request) string {
	var names []string
	for _, cert := range g.certs.Status() {
		names = append(names, cert.Names...)
	}
	if i := slices.IndexFunc(names, func(name string) bool { return !strings.HasPrefix(name, "*") }); i >= 0 {
		return names[i]
	}
	if ip := g.config().Admin.Listen.IP; ip.IsValid() && !ip.IsUnspecified() {
		return ip.String()
	}
	status, _ := api.Get[api.Status](r.Context(), api.NewHandlerClient(g.admin.LocalHandler()), "/v1/status") // it never refuses
	if status.Address != nil && status.Address.Host != "" {
		return status.Address.Host
	}
	return "THIS-HOST"
}
