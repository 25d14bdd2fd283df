package gateway

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/doctor"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/proxyhdr"
)

// checkBypass looks for open workers on the ports of the pools' backends, and on those that the
// user files name, where the workers from before a move may still run.
func (x *examination) checkBypass(ctx context.Context) []Finding {
	if !x.cfg.ServesMTProto() {
		return nil
	}
	var sample []mtproto.Secret
	for _, u := range x.roster().sample() {
		sample = append(sample, u.Secret)
	}
	var ports []doctor.WorkerPort
	add := func(p doctor.WorkerPort) {
		at := slices.IndexFunc(ports, func(known doctor.WorkerPort) bool { return known.Number == p.Number })
		if at < 0 {
			ports = append(ports, p)
		} else if len(p.Secrets) > 0 && !slices.Contains(ports[at].Secrets, p.Secrets[0]) {
			ports[at].Secrets = slices.Concat(p.Secrets[:1], ports[at].Secrets)
		}
	}
	workers := workerPools(x.cfg)
	for _, use := range poolUses(x.cfg) {
		pool, secrets := use.pool, sample
		if pool.Rekey != nil {
			secrets = []mtproto.Secret{mtproto.Secret(*pool.Rekey)}
		}
		for _, b := range pool.Backends {
			if workers[pool.Name] && b.Unix == "" {
				add(doctor.WorkerPort{Number: cmp.Or(b.Addr.Port(), b.Port), Header: headerForm(pool.Source), Secrets: secrets, Pool: pool.Name})
			}
		}
	}
	for _, file := range x.roster().files {
		p := doctor.WorkerPort{Number: uint16(file.Port), Secrets: sample}
		if file.First != nil {
			p.Secrets = slices.Compact(slices.Concat([]mtproto.Secret{file.First.Secret}, sample))
		}
		if file.ProxyProtocol {
			p.Header = proxyhdr.V2
		}
		add(p)
	}
	return x.Bypass(ctx, ports, x.cfg.MTProto.Domain, func(addr netip.AddrPort) bool {
		return slices.ContainsFunc(x.cfg.Listeners, func(l config.Listener) bool {
			return l.Protocol != config.ProtocolUDP && l.Addr.Overlaps(config.ListenAddr{IP: addr.Addr(), Port: addr.Port()})
		})
	})
}
