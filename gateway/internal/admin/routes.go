package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	_ "embed"
	"net/http"
	"net/url"
	"strings"

	"mmgate/gateway/api"
)

//go:embed openapi.yaml
var openAPI []byte

// Route is one method on one path. A segment in braces is a value for Request.PathValue.
type Route struct {
	Method, Path string

	// Handle returns the envelope's data, or a Raw. An *api.Error chooses its own status.
	Handle func(*Request) (any, error)

	// A published route refuses every query parameter that it does not list.
	query []string // may be given once
	lists []string // may be repeated
	body  bool     // Handle reads a body; other routes refuse one that says anything

	live  bool // needs a running gateway
	local bool // on the admin socket alone
}

// Add serves more routes, on the admin socket alone: they are the commands' own
// and no part of the published API. Call it before the first request.
func (s *Server) Add(routes ...Route) {
	for _, route := range routes {
		route.local = true
		s.routes = append(s.routes, route)
	}
}

var (
	exportParams = []string{"format"}
	importParams = []string{"overwrite", "dates", "encoding", "dry_run", "preview", "skip_unknown"}
	importLists  = []string{"column", "skip_column"}
	usageParams  = []string{"from", "to", "user", "limit", "fleet", "idle"}
)

// publicRoutes are those of openapi.yaml.
func (s *Server) publicRoutes() []Route {
	const get, post = http.MethodGet, http.MethodPost
	return []Route{
		{Method: get, Path: "/v1/users", Handle: s.listUsers, query: listParams, lists: filterLists},
		{Method: post, Path: "/v1/users", Handle: s.createUser, body: true},
		{Method: get, Path: "/v1/users/{name}", Handle: s.getUser},
		{Method: http.MethodPatch, Path: "/v1/users/{name}", Handle: s.patchUser, body: true},
		{Method: http.MethodDelete, Path: "/v1/users/{name}", Handle: s.deleteUser},
		{Method: post, Path: "/v1/users/{name}/rotate-secret", Handle: s.rotateSecret, body: true},
		{Method: post, Path: "/v1/users/{name}/enable", Handle: s.setEnabled(true)},
		{Method: post, Path: "/v1/users/{name}/disable", Handle: s.setEnabled(false)},
		{Method: post, Path: "/v1/users/{name}/reset-quota", Handle: s.resetQuota},
		{Method: post, Path: "/v1/users/{name}/kick", Handle: s.kickUser, live: true},
		{Method: get, Path: "/v1/users/{name}/links", Handle: s.userLinks},
		{Method: get, Path: "/v1/users/{name}/refusals", Handle: s.refusals, live: true},
		{Method: get, Path: "/v1/users/{name}/why", Handle: s.why},
		{Method: get, Path: "/v1/selection", Handle: s.listSelection, query: pageParams, lists: filterLists},
		{Method: http.MethodPatch, Path: "/v1/selection", Handle: s.patchSelection, query: selectionParams, lists: filterLists, body: true},
		{Method: http.MethodDelete, Path: "/v1/selection", Handle: s.deleteSelection, query: selectionParams, lists: filterLists},
		{Method: get, Path: "/v1/export", Handle: s.exportUsers, query: exportParams},
		{Method: post, Path: "/v1/import", Handle: s.importUsers, query: importParams, lists: importLists, body: true},
		{Method: get, Path: "/v1/usage", Handle: s.usage, query: usageParams, lists: []string{"by"}},
		{Method: get, Path: api.AuditPath, Handle: s.getAudit, query: auditParams},

		{Method: get, Path: "/v1/backends", Handle: s.listBackends, live: true},
		{Method: post, Path: "/v1/backends/{backend}/drain", Handle: s.setDrained(true), query: []string{"pool"}, live: true},
		{Method: post, Path: "/v1/backends/{backend}/resume", Handle: s.setDrained(false), query: []string{"pool"}, live: true},
		{Method: get, Path: "/v1/live", Handle: s.getLive, live: true},
		{Method: get, Path: "/v1/blocks", Handle: s.getBlocks, live: true},
		{Method: get, Path: "/v1/fleet", Handle: s.getFleet},

		{Method: get, Path: "/v1/status", Handle: s.getStatus, live: true},
		{Method: get, Path: "/v1/health", Handle: s.health, live: true},
		{Method: get, Path: "/v1/health/ready", Handle: s.ready, live: true},
		{Method: get, Path: "/v1/system/info", Handle: s.systemInfo, live: true},
		{Method: get, Path: "/v1/stats/summary", Handle: s.summary, live: true},
		{Method: get, Path: "/v1/stats/users", Handle: s.listUsers, query: listParams, lists: filterLists},
		{Method: get, Path: "/v1/stats/users/active-ips", Handle: s.activeAddrs},
		{Method: get, Path: "/v1/stats/users/quota", Handle: s.quotas},

		{Method: get, Path: "/v1/openapi.yaml", Handle: describe},
		{Method: get, Path: "/metrics", Handle: s.metrics, live: true},
	}
}

func describe(*Request) (any, error) { return rawBytes("application/yaml", openAPI), nil }

// LocalHandler serves every route to whoever can reach it.
func (s *Server) LocalHandler() http.Handler {
	return s.handler(func(r *Request) (any, error) {
		r.local = true
		r.readVia()
		return s.dispatch(r)
	})
}

// TokenHandler serves the published routes to those who have the token.
func (s *Server) TokenHandler() http.Handler {
	return s.handler(func(r *Request) (any, error) {
		if !tokenFits(r.Header.Get("Authorization"), string(s.settings.Load().Admin.Token)) {
			return nil, r.unauthorized("admin.token")
		}
		return s.dispatch(r)
	})
}

// MetricsHandler serves the metrics and nothing else. Like mtprotoproxy it
// answers on any path, so that a billing script's URL keeps working.
func (s *Server) MetricsHandler() http.Handler {
	return s.handler(func(r *Request) (any, error) {
		if token := string(s.settings.Load().Metrics.Token); token != "" && !tokenFits(r.Header.Get("Authorization"), token) {
			return nil, r.unauthorized("metrics.token")
		}
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			return nil, r.wrongMethod([]string{http.MethodGet})
		}
		if r.ContentLength != 0 { // net/http would wait for it in the middle of the answer, and other scrapes with it
			return nil, badRequest("a scrape has no body")
		}
		HoldPlace(r.Context())
		return s.metrics(r)
	})
}

func tokenFits(header, token string) bool {
	const scheme = "Bearer "
	if len(header) > len(scheme) && strings.EqualFold(header[:len(scheme)], scheme) {
		header = strings.TrimSpace(header[len(scheme):])
	}
	// Hashing first hides the token's length too.
	got, want := sha256.Sum256([]byte(header)), sha256.Sum256([]byte(token))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1 && token != ""
}

// dispatch finds the route. http.ServeMux would redirect the names "." and "..",
// miss the name "/", and refuse in plain text.
func (s *Server) dispatch(r *Request) (any, error) {
	HoldPlace(r.Context())
	segments := strings.Split(strings.TrimSuffix(r.URL.EscapedPath(), "/"), "/")
	var allowed []string
	for _, route := range s.routes {
		switch {
		case route.local && !r.local || !route.match(r.Request, segments):
		case route.Method != r.Method && (route.Method != http.MethodGet || r.Method != http.MethodHead):
			allowed = append(allowed, route.Method)
		case route.live && s.opts.Gateway == nil:
			return nil, errNotRunning
		case route.local:
			return route.Handle(r)
		default:
			return route.servePublic(r)
		}
	}
	if allowed != nil {
		return nil, r.wrongMethod(allowed)
	}
	return nil, Errorf(http.StatusNotFound, "not_found", api.NoSuchRoute+"; /v1/openapi.yaml lists them")
}

// servePublic refuses what the route would ignore, since its sender meant something by it.
func (route Route) servePublic(r *Request) (any, error) {
	if err := r.checkQuery(route.query, route.lists); err != nil {
		return nil, err
	}
	if err := r.readIdempotencyKey(); err != nil {
		return nil, err
	}
	defer r.markReplay()
	if !route.body {
		if err := r.checkNoBody(); err != nil {
			return nil, err
		}
	}
	return route.Handle(r)
}

func (route Route) match(r *http.Request, segments []string) bool {
	pattern := strings.Split(route.Path, "/")
	if len(pattern) != len(segments) {
		return false
	}
	for i, want := range pattern {
		segment, err := url.PathUnescape(segments[i])
		if name := strings.Trim(want, "{}"); err == nil && name != want {
			r.SetPathValue(name, segment)
		} else if err != nil || segment != want {
			return false
		}
	}
	return true
}
