package gateway

import (
	"maps"
	"slices"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/health"
	"mmgate/gateway/internal/skew"
	"mmgate/gateway/internal/telegram/middle"
)

// This file gives the state of the gateway's parts in the terms of `mmgate status`.

// poolPlaces says where each pool stands in the config, by name.
func poolPlaces(cfg *Config) (pools []health.Pool) {
	for _, name := range slices.Sorted(maps.Keys(cfg.Pools)) {
		pool := health.Pool{Name: name}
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

// tagStatus also returns what to do about a tag that is off.
func tagStatus(s middle.Status) (status api.TagStatus, fix string) {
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
	return status, s.Fault.Cause.Cure()
}

// clockAhead returns 0 unless clients agree that this host's clock is wrong.
func clockAhead(clients *skew.Tracker) time.Duration {
	if ahead, wrong := clients.Skew(time.Now()); wrong {
		return ahead
	}
	return 0
}

// fleetStatus returns nil for a gateway that runs alone.
func fleetStatus(side *fleetSide) *api.FleetStatus {
	f := side.current()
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
