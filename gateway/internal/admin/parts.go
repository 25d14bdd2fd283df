package admin

import (
	"context"
	"maps"
	"slices"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/fleet"
	"mmgate/gateway/internal/health"
	"mmgate/gateway/internal/proxylink"
	"mmgate/gateway/internal/skew"
	"mmgate/gateway/internal/telegram/middle"
	"mmgate/gateway/internal/telemt"
)

// SettingsOf returns what a Server needs of a config.
func SettingsOf(cfg *config.Config) Settings {
	s := Settings{
		Admin: cfg.Admin, Metrics: cfg.Metrics, Verify: cfg.Verify,
		Entry: proxylink.Cached(cfg), Direct: cfg.LeadsToTelegram(), Pools: poolPlaces(cfg), Unkeyed: unkeyedPool(cfg),
		CustomerPage: cfg.CustomerPage, Telemt: telemt.SettingsOf(cfg),
	}
	if cfg.MTProto.Wildcard {
		s.Wildcard = cfg.MTProto.Domain
	}
	if cfg.Fleet.URL != "" {
		s.Edge = cfg.Fleet.Name
	}
	return s
}

// unkeyedPool names a pool that takes MTProto clients without rekey, if there is one.
func unkeyedPool(cfg *config.Config) string {
	for i := range cfg.Listeners {
		l := &cfg.Listeners[i]
		if pool := cfg.Pools[l.To]; l.Protocol == config.ProtocolMTProto && pool != nil && !pool.TerminatesFakeTLS() {
			return l.To
		}
	}
	return ""
}

// poolPlaces says where each pool stands in the config, by name.
func poolPlaces(cfg *config.Config) (pools []health.Pool) {
	for _, name := range slices.Sorted(maps.Keys(cfg.Pools)) {
		pool := health.Pool{Name: name, Hop: cfg.Pools[name].HopSecret != nil}
		pool.HasUsers = slices.ContainsFunc(cfg.Listeners, func(l config.Listener) bool {
			return l.Protocol == config.ProtocolMTProto && l.To == name
		})
		for _, next := range cfg.Chain(name) {
			if next.Fallback == config.ToTelegram {
				pool.Telegram = true
			} else if next.Fallback != "" {
				pool.Fallbacks = append(pool.Fallbacks, next.Fallback)
			}
		}
		pools = append(pools, pool)
	}
	return pools
}

// TagStatus describes the ad tag, and says what to do about a tag that is off.
func TagStatus(s middle.Status) (status api.TagStatus, fix string) {
	switch {
	case !s.Wanted:
		return api.TagStatus{State: api.TagUnused}, ""
	case s.Fault == nil:
		return api.TagStatus{State: api.TagOn}, ""
	case s.Fault.Cause == middle.Starting:
		return api.TagStatus{State: api.TagStarting}, ""
	}
	status = api.TagStatus{State: api.TagOff, Cause: string(s.Fault.Cause), Error: s.Fault.Error()}
	for _, dc := range s.DCs {
		if dc.Fault != nil {
			status.DCs = append(status.DCs, dc.DC)
		}
	}
	if len(status.DCs) == len(s.DCs) {
		status.DCs = nil
	}
	return status, s.Fault.Cause.Fix()
}

// ClockAhead returns 0 unless clients agree that this host's clock is wrong.
func ClockAhead(clients *skew.Tracker) time.Duration {
	if ahead, wrong := clients.Skew(time.Now()); wrong {
		return ahead
	}
	return 0
}

// FleetStatus returns nil for a gateway that runs alone.
func FleetStatus(f *fleet.Fleet) *api.FleetStatus {
	if f == nil {
		return nil
	}
	s := f.Status()
	status := &api.FleetStatus{Edge: s.Name, Alive: f.Stats().Edges}
	if s.Err != nil {
		status.Error = s.Err.Error()
	}
	return status
}

// redisFleet is a *fleet.Fleet as a Fleet.
type redisFleet struct{ *fleet.Fleet }

// FleetOf returns the value for Options.Fleet.
func FleetOf(m *fleet.Membership) func() Fleet {
	return func() Fleet {
		if f := m.Current(); f != nil {
			return redisFleet{f}
		}
		return nil
	}
}

func (f redisFleet) Edges(ctx context.Context) (edges []Edge, err error) {
	all, err := f.Fleet.Edges(ctx)
	for _, e := range all {
		edges = append(edges, Edge{Name: e.Name, Self: e.Self, Alive: e.Alive, Seen: e.Seen, Info: e.Info})
	}
	return edges, err
}
