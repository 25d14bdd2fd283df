// Package ops does the work of mmgate's commands other than run: check, init, import, backup, doctor
// and the rest.
//
// It is outside gateway/internal only so that cmd/mmgate can import it. Other programs should not:
// it changes with the commands. They have the packages gateway and gateway/api.
package ops

import (
	"context"
	"net"

	"mmgate/gateway/internal/admin"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/routing"
	"mmgate/netsetup"
)

// ErrNotRunning means that no gateway listens on the config's admin socket.
var ErrNotRunning = admin.ErrNotRunning

// DialAdmin connects to the HTTP API of the gateway that runs with cfg's state_dir.
func DialAdmin(ctx context.Context, cfg *config.Config) (net.Conn, error) {
	return admin.Dial(ctx, cfg.StateDir)
}

// RoutingPlan returns the rules, routes and marks that cfg's backends need.
func RoutingPlan(cfg *config.Config) (netsetup.Plan, error) { return routing.Plan(cfg) }
