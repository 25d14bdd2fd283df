package config

import (
	"maps"
	"net/netip"
	"slices"

	"mmgate/balancer"
	"mmgate/gateway/internal/fleet"
	"mmgate/gateway/internal/mask"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/proxyhdr"
	"mmgate/gateway/internal/upstream"
)

// PoolSpecs puts the config's pools in the terms of package upstream.
func (c *Config) PoolSpecs() []upstream.Spec {
	workers := c.WorkerPools()
	specs := make([]upstream.Spec, 0, len(c.Pools))
	for _, name := range slices.Sorted(maps.Keys(c.Pools)) {
		p := c.Pools[name]
		spec := upstream.Spec{
			Name: name, Policy: balancer.Policy(p.Balance), ResolveInterval: p.ResolveInterval,
			Check: healthCheck(c, p, workers[name]),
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

// WorkerPools names the pools that get Telegram clients.
func (c *Config) WorkerPools() map[string]bool {
	workers := map[string]bool{}
	for i := range c.Listeners {
		if l := &c.Listeners[i]; l.Protocol == ProtocolMTProto {
			for _, p := range c.Chain(l.To) {
				workers[p.Name] = true
			}
		}
	}
	return workers
}

func healthCheck(c *Config, p *Pool, isWorkers bool) upstream.Check {
	check := upstream.Check{
		Interval: p.HealthInterval, Timeout: p.HealthTimeout,
		Header: p.Source.HeaderForm(), Domain: c.MTProto.Domain, Rekey: (*mtproto.Secret)(p.Rekey),
	}
	switch {
	case p.Health == HealthTCP:
		check.Kind = upstream.TCP
	case p.Health == HealthAuto && isWorkers:
		check.Kind = upstream.Hello
	}
	return check
}

// HeaderForm is the PROXY header that this source sends.
func (s Source) HeaderForm() proxyhdr.Form {
	switch s {
	case SourceProxyV1:
		return proxyhdr.V1
	case SourceProxyV2:
		return proxyhdr.V2
	default:
		return proxyhdr.None
	}
}

// LeadsToTelegram reports whether any client can be sent there. If not, the
// gateway contacts none of Telegram's servers.
func (c *Config) LeadsToTelegram() bool {
	for i := range c.Listeners {
		if c.Listeners[i].To == ToTelegram {
			return true
		}
	}
	for _, pool := range c.Pools {
		if pool.Fallback == ToTelegram {
			return true
		}
	}
	return false
}

// MaskOptions lists the sites that the gateway poses as. Without an MTProto listener there are none.
func (c *Config) MaskOptions() (o mask.Options) {
	if !c.ServesMTProto() {
		return o
	}
	const httpsPort = 443
	m := &c.MTProto
	o.Group = map[string]mtproto.Group{"x25519": mtproto.X25519, "mlkem": mtproto.MLKEM}[m.MaskGroup]
	primary := mask.Target{
		Domain: m.Domain, Host: m.Mask.Host, Port: m.Mask.Port, Unix: m.Mask.Unix,
	}
	switch m.MaskSource.HeaderForm() {
	case proxyhdr.V1:
		primary.Preamble = string(proxyhdr.AppendV1(nil, netip.AddrPort{}, netip.AddrPort{}))
	case proxyhdr.V2:
		primary.Preamble = string(proxyhdr.AppendV2(nil, netip.AddrPort{}, netip.AddrPort{}, ""))
	default:
	}
	if m.Mask.Addr.IsValid() {
		primary.Host = m.Mask.Addr.Addr().String()
	}
	o.Targets = []mask.Target{primary}
	if !m.Mask.IsZero() {
		for _, domain := range m.Domains {
			o.Targets = append(o.Targets, mask.Target{Domain: domain, Host: domain, Port: httpsPort})
		}
	}
	for i := range c.Listeners {
		if l := &c.Listeners[i]; l.Protocol == ProtocolMTProto {
			o.Own = append(o.Own, netip.AddrPortFrom(l.Addr.IP, l.Addr.Port))
		}
	}
	return o
}

// FleetOptions returns the [fleet] table.
func (c *Config) FleetOptions() fleet.Options {
	f := c.Fleet
	return fleet.Options{URL: string(f.Redis), CAFile: f.CAFile, Prefix: f.Prefix, Name: f.Name, ReplayWait: f.ReplayWait}
}

// Set returns the modes as bits.
func (m Modes) Set() (set mtproto.Mode) {
	for mode, on := range map[mtproto.Mode]bool{mtproto.Classic: m.Classic, mtproto.Secure: m.Secure, mtproto.TLS: m.TLS} {
		if on {
			set |= mode
		}
	}
	return set
}
