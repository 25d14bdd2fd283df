package gateway

import (
	"maps"
	"slices"

	"mmgate/balancer"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/proxyhdr"
	"mmgate/gateway/internal/upstream"
)

// poolSpecs puts the config's pools in the terms of package upstream.
func poolSpecs(cfg *Config) []upstream.Spec {
	workers := workerPools(cfg)
	specs := make([]upstream.Spec, 0, len(cfg.Pools))
	for _, name := range slices.Sorted(maps.Keys(cfg.Pools)) {
		p := cfg.Pools[name]
		spec := upstream.Spec{
			Name: name, Policy: balancer.Policy(p.Balance), ResolveInterval: p.ResolveInterval,
			Check: healthCheck(cfg, p, workers[name]),
		}
		for _, b := range p.Backends {
			spec.Backends = append(spec.Backends, upstream.Entry{
				Endpoint: upstream.Endpoint(b.Endpoint), Weight: b.Weight, Backup: b.Backup,
				MaxConns: b.MaxConns, MaxFails: b.MaxFails, FailTimeout: b.FailTimeout,
			})
		}
		specs = append(specs, spec)
	}
	return specs
}

// workerPools names the pools that get Telegram clients.
func workerPools(cfg *Config) map[string]bool {
	workers := map[string]bool{}
	for i := range cfg.Listeners {
		if l := &cfg.Listeners[i]; l.Protocol == config.ProtocolMTProto {
			for _, p := range cfg.Chain(l.To) {
				workers[p.Name] = true
			}
		}
	}
	return workers
}

func healthCheck(cfg *Config, p *config.Pool, isWorkers bool) upstream.Check {
	check := upstream.Check{
		Interval: p.HealthInterval, Timeout: p.HealthTimeout,
		Header: headerForm(p.Source), Domain: cfg.MTProto.Domain, Rekey: (*mtproto.Secret)(p.Rekey),
	}
	switch {
	case p.Health == config.HealthTCP:
		check.Kind = upstream.TCP
	case p.Health == config.HealthAuto && isWorkers:
		check.Kind = upstream.Hello
	}
	return check
}

// headerForm is the PROXY header that a source setting sends.
func headerForm(source config.Source) proxyhdr.Form {
	switch source {
	case config.SourceProxyV1:
		return proxyhdr.V1
	case config.SourceProxyV2:
		return proxyhdr.V2
	default:
		return proxyhdr.None
	}
}
