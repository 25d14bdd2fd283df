package admin

import (
	"net/http"
	"os"
	"slices"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/health"
	"mmgate/gateway/internal/users/presence"
)

// Facts returns what status judges. It never waits for the network, so that it answers during the outages that it names.
func (s *Server) Facts() *health.Facts {
	g, settings := s.opts.Gateway, s.settings.Load()
	f := &health.Facts{
		Accepting: g.Accepting(), Direct: settings.Direct, Pools: settings.Pools, Backends: showBackends(g.Pools.Snapshot()),
		Store: s.opts.Users.StoreHealth(), Files: s.opts.Users.FileErrors(),
		Fleet: g.FleetStatus(), ClockAhead: g.ClockAhead(), Certificates: g.Certificates(),
	}
	f.Tag, f.TagFix = g.Tag()
	f.Egress = g.Egress()
	if g.Webhooks != nil {
		f.Webhooks = g.Webhooks()
	}
	f.Blocks = s.blocks().Blocks
	return f
}

func addressStatus(entry api.Entry) *api.AddressStatus {
	address := &api.AddressStatus{Host: entry.Host, Port: entry.Port, Error: entry.HostError}
	switch {
	case entry.HostError != "":
		address.Source = api.AddressUnknown
	case entry.Host == "":
		return nil
	case entry.HostLearnt:
		address.Source = api.AddressLearnt
	case entry.HostGuessed:
		address.Source = api.AddressInterface
	default:
		address.Source = api.AddressConfigured
	}
	return address
}

func (s *Server) getStatus(r *Request) (any, error) {
	f := s.Facts()
	// These two may wait for STUN and for the store, which a health check must not.
	f.Address = addressStatus(s.entry(r.Context()))
	for _, clash := range s.opts.Users.Clashes() {
		f.Clashes = append(f.Clashes, api.Clash(clash))
	}
	status := api.Status{
		Serving: f.Serving(), Problems: f.Problems(),
		Version: s.opts.Version, Pid: os.Getpid(), Started: s.started.UTC(),
		Listeners: []api.ListenerStatus{}, Users: s.opts.Users.Len(), Online: s.opts.Users.Online(), Pools: []api.PoolStatus{},
		Certificates: f.CertificateStatus(), Egress: f.Egress, Webhooks: f.Webhooks,
		Tag: f.Tag, StoreOK: f.Store == nil, Fleet: f.Fleet, Address: f.Address, ClockAhead: int64(f.ClockAhead / time.Second),
	}
	for _, l := range s.opts.Gateway.Listeners() {
		open := l.Metrics.Totals().Open
		status.Conns += open
		status.Listeners = append(status.Listeners, api.ListenerStatus{Addr: l.Addr, Protocol: l.Protocol, Conns: open})
	}
	for _, pool := range f.Pools {
		status.Pools = append(status.Pools, f.PoolStatus(pool.Name))
	}
	return status, nil
}

// health is telemt's liveness check, so its status is "ok" whatever the problems are.
func (s *Server) health(r *Request) (any, error) {
	f := s.Facts()
	problems := f.Problems()
	for _, problem := range problems {
		r.Warnf("%s", problem.Message)
	}
	return map[string]any{"status": "ok", "read_only": false, "serving": f.Serving(), "problems": problems}, nil
}

// ready is telemt's readiness check.
func (s *Server) ready(r *Request) (any, error) {
	f := s.Facts()
	healthy, total := 0, len(f.Backends)
	for _, pool := range f.Pools {
		healthy += f.PoolStatus(pool.Name).Up
	}
	if f.Direct {
		healthy, total = healthy+1, total+1
	}
	data := map[string]any{"ready": true, "status": "ready", "admission_open": f.Accepting, "healthy_upstreams": healthy, "total_upstreams": total}
	switch {
	case !f.Accepting:
		data["reason"] = "admission_closed"
	case !f.Serving():
		data["reason"] = "no_healthy_upstreams"
	default:
		return data, nil
	}
	data["ready"], data["status"], r.status = false, "not_ready", http.StatusServiceUnavailable
	return data, nil
}

// why gathers all that may keep one user out.
func (s *Server) why(r *Request) (any, error) {
	v, err := s.opts.Users.View(r.PathValue("name"))
	if err != nil {
		return nil, err
	}
	why := api.Why{User: s.show(v), Refusals: s.refusalsOf(v.Name), Problems: []api.Problem{api.NotRunning()}}
	if s.opts.Gateway != nil {
		f := s.Facts()
		why.Blocks = s.blocksOf(v.Name)
		f.Blocks = why.Blocks
		why.Problems = slices.DeleteFunc(f.Problems(), func(p api.Problem) bool { return !p.AffectsUsers })
		if count := s.opts.Gateway.WebSessions; count != nil {
			why.WebSessions = count(v.Secret)
		}
	}
	networks, err := s.opts.Users.Networks(r.Context(), v.Name)
	if err != nil {
		r.Warnf("the count of networks is missing: %v", err)
	} else {
		why.Networks = &api.Networks{Day: networks.Day, Week: networks.Week, Max: presence.MaxNetworks}
	}
	return why, nil
}
