package gateway

import (
	"context"
	"encoding/json"
	"iter"
	"net/http"
	"slices"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/admin"
	"mmgate/gateway/internal/certs"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/doctor"
	"mmgate/gateway/internal/fleet"
	"mmgate/gateway/internal/front"
	"mmgate/gateway/internal/mask"
	"mmgate/gateway/internal/skew"
	"mmgate/gateway/internal/telegram/egress"
	"mmgate/gateway/internal/telegram/middle"
	"mmgate/gateway/internal/upstream"
	"mmgate/gateway/internal/users"
)

func (g *Gateway) handleDoctor(r *admin.Request) (any, error) {
	var o doctor.Options
	err := json.NewDecoder(r.Body).Decode(&o)
	if err != nil || o.Timeout <= 0 || o.Timeout > time.Hour {
		return nil, &api.Error{Status: http.StatusBadRequest, Code: "bad_request", Message: "timeout_ns must be above 0, and an hour at most"}
	}
	g.examining.Lock()
	defer g.examining.Unlock()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(g.stopping, cancel)()
	setup := doctor.NewSetup(g.config(), len(g.loops))
	setup.Running = running{g}
	return doctor.Examine(ctx, setup, o), nil
}

// running implements doctor.Running.
type running struct{ g *Gateway }

func (r running) Process() doctor.Process {
	r.g.pingLoops()
	return doctor.Process{Version: r.g.version, Loops: len(r.g.loops), Accepting: r.g.accepting(), Panics: r.g.metrics.Panics.Load()}
}

func (r running) Reached(l *config.Listener) bool {
	return slices.ContainsFunc(r.g.front.Snapshot().Listeners, func(in *front.Listener) bool {
		return in.Addr == l.Addr && in.Protocol == l.Protocol && in.Metrics.Outside.Load()
	})
}

func (r running) OpenClients() int             { return int(r.g.openClients()) }
func (r running) Kernel() string               { return r.g.state.Resolver.Stats().Kernel }
func (r running) Backends() []upstream.Status  { return r.g.pools.Snapshot() }
func (r running) Certificates() []certs.Status { return r.g.certs.Status() }
func (r running) Masks() []mask.Status         { return r.g.masks.Status() }
func (r running) Egress() *egress.Set          { return r.g.telegram.Egress }
func (r running) Middle() middle.Status        { return r.g.telegram.Links.Status() }
func (r running) ClientClock() *skew.Tracker   { return &r.g.clientClock }
func (r running) Users() iter.Seq[users.View]  { return r.g.state.Users.All() }
func (r running) Clashes() []users.Clash       { return r.g.state.Users.Clashes() }
func (r running) StoreHealth() error           { return r.g.state.Users.StoreHealth() }
func (r running) Fleet() *fleet.Fleet          { return r.g.state.Fleet.Current() }
