package gateway

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/admin"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/telegram/tagged"
)

// adminRoutes holds the routes that other files add to the admin socket:
//
//	var _ = addAdminRoutes(func(g *Gateway) []admin.Route { … })
var adminRoutes []func(*Gateway) []admin.Route

func addAdminRoutes(routes func(*Gateway) []admin.Route) struct{} {
	adminRoutes = append(adminRoutes, routes)
	return struct{}{}
}

// adminSide is the API, the metrics and the verify service. It outlives reloads.
type adminSide struct {
	server  *admin.Server
	sockets *sockets
	fleet   *fleetSide

	mu      sync.Mutex
	stops   map[string]func() // of the running services, by key
	retired bool
}

// An adminService is one listening socket and what answers on it.
type adminService struct {
	key    string // in sockets, where a successor finds it again
	listen func() (net.Listener, error)
	serve  func(net.Listener) (stop func())
}

func newAdminSide(g *Gateway) *adminSide {
	server := admin.New(admin.Options{
		Version: g.version, Log: g.log.Logger, Users: g.users, Fleet: adminFleetOf(g.fleet),
		Gateway: &admin.Gateway{
			Tally: g.tally, Pools: g.pools, Resolver: g.resolver, Listeners: g.listenerTallies, Accepting: g.accepting,
			Tag:         func() (api.TagStatus, string) { return tagStatus(g.telegram.links.Status()) },
			FleetStatus: func() *api.FleetStatus { return fleetStatus(g.fleet) },
			ClockAhead:  func() time.Duration { return clockAhead(&g.clientClock) },
			Collectors: []prometheus.Collector{
				tagged.Collector{Pool: g.telegram.links, Carrier: g.telegram.carrier},
				g.fleet, g.routing.collector(), g.front.Collector(), &g.clientClock,
			},
		},
	})
	server.Add(server.AdoptRoute())
	for _, routes := range adminRoutes {
		server.Add(routes(g)...)
	}
	return &adminSide{server: server, sockets: g.sockets, fleet: g.fleet, stops: map[string]func(){}}
}

// prepare opens the sockets that cfg needs and we lack. Nothing is answered on them before commit.
func (a *adminSide) prepare(cfg *Config) (commit, undo func(), err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	wanted, opened := map[string]adminService{}, map[string]net.Listener{}
	undo = func() {
		for _, ln := range opened {
			ln.Close()
		}
	}
	for _, service := range a.services(cfg) {
		if wanted[service.key] = service; a.stops[service.key] != nil {
			continue
		}
		ln, err := a.sockets.listener(service.key, service.listen)
		if err != nil {
			undo()
			return nil, nil, err
		}
		opened[service.key] = ln
	}
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.server.Configure(adminSettings(cfg))
		a.fleet.describeWith(a.server.EdgeInfo) // no sooner, or the others would make links to nowhere
		for key, ln := range opened {
			a.stops[key] = wanted[key].serve(ln)
		}
		for key, stop := range a.stops {
			if _, ok := wanted[key]; !ok || a.retired {
				stop()
				delete(a.stops, key)
			}
		}
	}, undo, nil
}

func (a *adminSide) services(cfg *Config) []adminService {
	overHTTP := func(handler http.Handler) func(net.Listener) func() {
		return func(ln net.Listener) func() { return a.server.Serve(ln, handler) }
	}
	all := []adminService{{
		key:    "admin socket " + cfg.StateDir,
		listen: func() (net.Listener, error) { return listenAdminSocket(cfg) },
		serve:  overHTTP(a.server.LocalHandler()),
	}}
	onTCP := func(table string, addr config.ListenAddr, serve func(net.Listener) func()) {
		if !addr.IsZero() {
			listen := func() (net.Listener, error) { return listenForAdmin(table, addr) }
			all = append(all, adminService{table + " " + addr.String(), listen, serve})
		}
	}
	onTCP("admin", cfg.Admin.Listen, overHTTP(a.server.TokenHandler()))
	onTCP("metrics", cfg.Metrics.Listen, overHTTP(a.server.MetricsHandler()))
	onTCP("verify", cfg.Verify.Listen, a.server.ServeVerify)
	return all
}

func listenForAdmin(table string, addr config.ListenAddr) (net.Listener, error) {
	network := "tcp" // which takes both families, even for 0.0.0.0
	if addr.IP.Is4() {
		network = "tcp4"
	} else if addr.IP.Is6() {
		network = "tcp6"
	}
	ln, err := net.Listen(network, addr.String())
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("%s.listen: %w; choose another port, or free this one (`ss -ltnp` names its holder; "+
			"if that is this gateway, reload once without the setting)", table, err)
	case err != nil:
		return nil, fmt.Errorf("%s.listen: %w; use an address of this host, and a port above 1023", table, err)
	}
	return ln, nil
}

// retire leaves new requests to a successor that has the same sockets. Those
// under way go on, so a request may call it.
func (a *adminSide) retire() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.retired = true
	for _, stop := range a.stops {
		stop()
	}
	clear(a.stops)
}

// close retires, and gives the requests under way a few seconds to end.
func (a *adminSide) close() {
	a.retire()
	a.server.Wait()
}

func adminSettings(cfg *Config) admin.Settings {
	s := admin.Settings{Token: string(cfg.Admin.Token), MetricsToken: string(cfg.Metrics.Token), UserMetrics: cfg.Metrics.PerUser, Direct: leadsToTelegram(cfg)}
	s.VerifyAllow = cfg.Verify.Allow
	s.Unkeyed, s.Pools = unkeyedPool(cfg), poolPlaces(cfg)
	if cfg.Fleet.Redis != "" {
		s.Edge = cfg.Fleet.Name
	}
	s.Entry = linkEntry(cfg)
	return s
}

// unkeyedPool names a pool that takes MTProto clients without rekey, if there is one.
func unkeyedPool(cfg *Config) string {
	for i := range cfg.Listeners {
		l := &cfg.Listeners[i]
		if pool := cfg.Pools[l.To]; l.Protocol == config.ProtocolMTProto && pool != nil && pool.Rekey == nil {
			return l.To
		}
	}
	return ""
}

func (g *Gateway) listenerTallies() (all []admin.Listener) {
	if e := g.front.Snapshot(); e != nil {
		for _, in := range e.Listeners {
			all = append(all, admin.Listener{Addr: in.Name, Protocol: string(in.Protocol), Tally: in.Metrics})
		}
	}
	return all
}

// accepting reports whether new clients are taken.
func (g *Gateway) accepting() bool {
	select {
	case <-g.ready:
		return !g.draining.Load()
	default:
		return false
	}
}
