package gateway

import (
	"net/http"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/admin"
)

var _ = addAdminRoutes((*Gateway).controlRoutes)

// controlRoutes are behind `mmgate reload`, `backup` and `upgrade`. The command may be of a newer
// release than the process that answers, so these routes never change.
func (g *Gateway) controlRoutes() []admin.Route {
	refused := func(err error) error {
		return &api.Error{Status: http.StatusConflict, Code: "refused", Message: err.Error()}
	}
	return []admin.Route{
		{Method: http.MethodPost, Path: "/v1/reload", Handle: func(*admin.Request) (any, error) {
			if err := g.Reload(); err != nil {
				return nil, refused(err)
			}
			return map[string]any{"warnings": g.config().Warnings}, nil
		}},
		{Method: http.MethodPost, Path: "/v1/flush", Handle: func(*admin.Request) (any, error) {
			return struct{}{}, g.users.Flush()
		}},
		{Method: http.MethodPost, Path: "/v1/upgrade", Handle: func(*admin.Request) (any, error) {
			pid, err := g.upgrade()
			if err != nil {
				return nil, refused(err)
			}
			return map[string]any{"pid": pid, "kept_connections": g.openClients()}, nil
		}},
	}
}
