// Package routing works out the rules, routes and marks that a config's transparent dials need, and
// keeps them installed while that config has connections.
package routing

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"mmgate/gateway/internal/config"
	"mmgate/netsetup"
	"mmgate/transparent"
)

// lookupTimeout bounds the wait for all of a config's host names.
const lookupTimeout = 3 * time.Second

// Plan returns the rules, routes and marks that cfg's backends need, and its MSS clamps,
// whether or not cfg leaves them to the operator. It resolves host names.
func Plan(cfg *config.Config) (netsetup.Plan, error) {
	plan, err := netsetup.NewPlan(Backends(cfg), cfg.Mark)
	return plan.WithClamps(Clamps(cfg)...), err
}

// Manager keeps in place what each config needs, for as long as it has connections.
type Manager struct {
	keeper *netsetup.Keeper
	log    *slog.Logger

	mu            sync.Mutex
	holds         map[*Hold]bool
	releaseClamps func() // those of the config in force; may be nil
}

// Hold is the routing that one config needs. Nil holds nothing.
type Hold struct {
	manager  *Manager
	cfg      *config.Config // nil if it came from a predecessor
	mark     uint32
	backends map[netsetup.Backend]bool
	releases []func()
}

// New installs nothing yet.
func New(log *slog.Logger) *Manager {
	return &Manager{keeper: netsetup.NewKeeper(log), log: log, holds: map[*Hold]bool{}}
}

// Hold checks the capability and installs the routing that cfg needs, if any.
// Release it when cfg has been replaced and its last connection has ended.
// Both can wait for DNS or for the kernel, so neither may run on a loop.
func (r *Manager) Hold(cfg *config.Config) (*Hold, error) {
	backends := Backends(cfg)
	if len(backends) == 0 {
		return nil, nil //nolint:nilnil // nil holds nothing
	}
	if err := transparent.Check(); err != nil {
		if cfg.MMProxy == nil {
			err = fmt.Errorf(`%w; a pool with source = "proxy-v2" or "gateway" needs none`, err)
		}
		return nil, err
	}
	if cfg.Routing == config.RoutingOff {
		return nil, nil //nolint:nilnil // nil holds nothing
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	h := &Hold{manager: r, cfg: cfg, mark: cfg.Mark, backends: map[netsetup.Backend]bool{}}
	err := h.extend(r.keeper, backends)
	if isLeftToOperator(cfg, err) {
		r.log.Warn("no routing is installed, so clients are served only if your own rules and routes are in place; -routing off says that they are", "error", err)
		return nil, nil //nolint:nilnil // nil holds nothing
	}
	if err != nil {
		return nil, fmt.Errorf("set up routing: %w", err)
	}
	r.holds[h] = true
	return h, nil
}

// Release removes the routing that nothing else holds.
func (h *Hold) Release() {
	if h == nil {
		return
	}
	h.manager.mu.Lock()
	defer h.manager.mu.Unlock()
	delete(h.manager.holds, h)
	for _, release := range h.releases {
		release()
	}
}

// Saved is what a Hold's TCP connections need, for a successor that takes them. Add fields, and rename none.
type Saved struct {
	Mark     uint32
	Backends []netsetup.Backend // in a fixed order
}

// Save may follow Release.
func (h *Hold) Save() Saved {
	if h == nil {
		return Saved{}
	}
	h.manager.mu.Lock()
	defer h.manager.mu.Unlock()
	backends := slices.SortedFunc(maps.Keys(h.backends), func(a, b netsetup.Backend) int {
		return cmp.Or(a.Prefix.Compare(b.Prefix), cmp.Compare(a.Port, b.Port), cmp.Compare(a.LastPort, b.LastPort))
	})
	return Saved{Mark: h.mark, Backends: slices.DeleteFunc(backends, func(b netsetup.Backend) bool { return b.UDP })}
}

// Restore is Hold for what a predecessor has saved.
func (r *Manager) Restore(saved Saved) (*Hold, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	h := &Hold{manager: r, mark: saved.Mark, backends: map[netsetup.Backend]bool{}}
	return h, h.extend(r.keeper, slices.Clone(saved.Backends))
}

// Resolved adds the routing for a host name's new addresses. It is upstream.Options.Resolved.
func (r *Manager) Resolved(pool string, addrs []netip.AddrPort) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for h := range r.holds {
		var backends []netsetup.Backend
		eachTransparentPool(h.cfg, func(l *config.Listener, p *config.Pool) {
			if p.Name == pool {
				backends = append(backends, backendsAt(h.cfg, l, addrs, p.KeepPort)...)
			}
		})
		if err := h.extend(r.keeper, backends); err != nil {
			r.log.Error("routing for a backend's new address could not be set up", "pool", pool, "error", err)
		}
	}
}

// Collector counts the repairs.
func (r *Manager) Collector() prometheus.Collector {
	return prometheus.NewCounterFunc(prometheus.CounterOpts{
		Name: "mmgate_routing_repairs_total", Help: "Times that routing which another program deleted was put back.",
	}, func() float64 { return float64(r.keeper.Repairs()) })
}

// Close removes the routing that no other process needs, a successor included.
func (r *Manager) Close() { r.keeper.Close() }

// extend holds those of backends that h does not hold yet.
func (h *Hold) extend(keeper *netsetup.Keeper, backends []netsetup.Backend) error {
	backends = slices.DeleteFunc(backends, func(b netsetup.Backend) bool { return h.backends[b] })
	if len(backends) == 0 {
		return nil
	}
	plan, err := netsetup.NewPlan(backends, h.mark)
	if err != nil {
		return err
	}
	release, err := keeper.Hold(plan)
	if err != nil {
		return err
	}
	h.releases = append(h.releases, release)
	for _, b := range backends {
		h.backends[b] = true
	}
	return nil
}

// Backends lists all that cfg may dial from a client's address.
func Backends(cfg *config.Config) []netsetup.Backend {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	var all []netsetup.Backend
	eachTransparentPool(cfg, func(l *config.Listener, p *config.Pool) {
		for _, b := range p.Backends {
			all = append(all, backendsAt(cfg, l, addressesToRoute(ctx, b.Endpoint), p.KeepPort)...)
		}
	})
	for i := range cfg.Listeners {
		l := &cfg.Listeners[i]
		for _, d := range l.AllowedDestinations {
			all = append(all, backendBehind(cfg, l, d))
		}
		if l.Protocol == config.ProtocolMTProto && cfg.MTProto.MaskSource == config.SourceTransparent {
			all = append(all, backendsAt(cfg, l, addressesToRoute(ctx, cfg.MTProto.Mask), false)...)
		}
	}
	return all
}

// eachTransparentPool visits the transparent pools that each listener can reach.
func eachTransparentPool(cfg *config.Config, visit func(*config.Listener, *config.Pool)) {
	for i := range cfg.Listeners {
		l := &cfg.Listeners[i]
		for _, name := range l.Targets() {
			for _, p := range cfg.Chain(name) {
				if p.Source == config.SourceTransparent {
					visit(l, p)
				}
			}
		}
	}
}

// addressesToRoute resolves e. A name that has no address yet is assumed to be another host's.
func addressesToRoute(ctx context.Context, e config.Endpoint) []netip.AddrPort {
	if e.Addr.IsValid() {
		return []netip.AddrPort{e.Addr}
	}
	if e.Host == "" {
		return nil
	}
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", e.Host)
	if err != nil {
		ips = []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")}
	}
	addrs := make([]netip.AddrPort, len(ips))
	for i, ip := range ips {
		addrs[i] = netip.AddrPortFrom(ip.Unmap(), e.Port)
	}
	return addrs
}

func backendsAt(cfg *config.Config, l *config.Listener, addrs []netip.AddrPort, keepPort bool) []netsetup.Backend {
	backends := make([]netsetup.Backend, len(addrs))
	for i, addr := range addrs {
		ip := addr.Addr().WithZone("")
		d := config.Destination{Prefix: netip.PrefixFrom(ip, ip.BitLen()), FirstPort: addr.Port(), LastPort: addr.Port()}
		switch {
		case keepPort && l.Transparent: // TPROXY can bring clients of any port
			d.FirstPort, d.LastPort = 1, math.MaxUint16
		case keepPort:
			d.FirstPort, d.LastPort = l.Addr.Port, l.Addr.Ports().Last
		}
		backends[i] = backendBehind(cfg, l, d)
	}
	return backends
}

func backendBehind(cfg *config.Config, l *config.Listener, d config.Destination) netsetup.Backend {
	b := netsetup.Backend{Prefix: d.Prefix, Port: d.FirstPort, LastPort: d.LastPort}
	if l.Protocol != config.ProtocolUDP {
		return b
	}
	b.UDP, b.Idle = true, l.IdleTimeout
	// Our own replies from that port must not be taken for the backend's.
	b.Specific = slices.ContainsFunc(cfg.Listeners, func(other config.Listener) bool {
		return other.Protocol == config.ProtocolUDP && other.Addr.Overlaps(wildcardOf(d))
	})
	return b
}

// wildcardOf returns the wildcard address of d's family, on its first port.
func wildcardOf(d config.Destination) config.ListenAddr {
	return config.ListenAddr{IP: netip.PrefixFrom(d.Prefix.Addr(), 0).Masked().Addr(), Port: d.FirstPort}
}
