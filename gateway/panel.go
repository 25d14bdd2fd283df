package gateway

import (
	"slices"
	"strings"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/admin"
	"mmgate/gateway/internal/panel"
)

// openAdmin builds the API and the panel in front of it.
func (g *Gateway) openAdmin() {
	g.admin = g.newAdmin()
	g.panel = panel.New(panel.Options{Log: g.log.Logger, API: g.admin.LocalHandler(), Admitted: admin.HoldPlace})
	g.onClose(g.panel.Close)
	g.services = admin.NewServices(g.admin, g.sockets, g.panel.Before(g.admin.TokenHandler()), g.certs.GetCertificate)
	g.onClose(g.services.Close)
}

func panelSettings(cfg *Config) panel.Settings {
	s := panel.Settings{TLS: cfg.Admin.TLS, Token: string(cfg.Admin.Token), Fleet: cfg.Fleet.URL != ""}
	if !cfg.Admin.Listen.IsZero() {
		s.Listen = cfg.Admin.Listen.AddrPort()
	}
	return s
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
