package admin

import (
	"net/http"
	"strings"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/telemt"
)

// telemtRoutes are the status routes that only telemt's bots and panels call.
func (s *Server) telemtRoutes() (routes []Route) {
	g := s.opts.Gateway
	add := func(path string, answer func() telemt.Object, query ...string) {
		route := Route{Method: http.MethodGet, Path: path, Handle: func(*Request) (any, error) { return answer(), nil }, query: query, live: true}
		routes = append(routes, route)
		if route.Path = strings.ReplaceAll(path, "_", "-"); route.Path != path { // telemt takes both spellings
			routes = append(routes, route)
		}
	}
	upstreams := func() telemt.Object { return telemt.Upstreams(g.Ways(), showBackends(g.Pools.Snapshot())) }

	add("/v1/runtime/gates", func() telemt.Object { return telemt.Gates(g.Accepting(), g.Middle()) })
	add("/v1/runtime/initialization", func() telemt.Object { return telemt.Initialization(s.started, g.Middle()) })
	add("/v1/runtime/connections/summary", func() telemt.Object { return telemt.Connections(s.opts.Users.Unsorted(), g.TaggedClients()) })
	add("/v1/runtime/upstream_quality", upstreams)
	add("/v1/stats/upstreams", upstreams)
	add("/v1/stats/dcs", func() telemt.Object { return telemt.DCs(g.Middle()) })
	add("/v1/stats/me-writers", func() telemt.Object { return telemt.Writers(g.Middle()) })
	add("/v1/stats/minimal/all", func() telemt.Object { return telemt.Minimal(g.Middle()) })
	add("/v1/stats/zero/all", func() telemt.Object { return telemt.Counters(s.clientCounts()) })
	add("/v1/limits/effective", func() telemt.Object { return s.settings.Load().Telemt.Limits })
	add("/v1/security/posture", func() telemt.Object { return s.settings.Load().Telemt.Posture })
	add("/v1/security/whitelist", telemt.Whitelist)

	// These show telemt's own insides. A panel takes a 404 for an outage.
	add("/v1/runtime/me_pool_state", telemt.Unavailable)
	add("/v1/runtime/me_quality", telemt.Unavailable)
	add("/v1/runtime/me-selftest", telemt.Unavailable)
	add("/v1/runtime/nat_stun", telemt.Unavailable)
	add("/v1/runtime/tls-fingerprints", telemt.Unavailable, "limit")

	return append(routes, Route{Method: http.MethodGet, Path: "/v1/runtime/events/recent", Handle: s.recentEvents, query: []string{"limit"}})
}

func (s *Server) recentEvents(r *Request) (any, error) {
	trail, err := s.getAudit(r)
	if err != nil {
		return nil, err
	}
	return telemt.Events(trail.(api.Audit)), nil
}
