package doctor

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"mmgate/balancer"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/localnet"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/proxyhdr"
	"mmgate/gateway/internal/upstream"
	"mmgate/gateway/internal/users/pyconfig"
)

// workerPort is a port of this host on which a worker may listen.
type workerPort struct {
	Number  uint16
	Header  proxyhdr.Form
	Secrets []mtproto.Secret // a worker there answers one of these
	Pool    string           // "" if only a user file names the port
}

// workerPorts returns the ports of the pools' backends, and those that the
// user files name, where the workers from before a move may still run.
func (e *exam) workerPorts() []workerPort {
	var sample []mtproto.Secret
	for _, u := range e.users().sample() {
		sample = append(sample, u.Secret)
	}
	var ports []workerPort
	add := func(p workerPort) {
		at := slices.IndexFunc(ports, func(known workerPort) bool { return known.Number == p.Number })
		if at < 0 {
			ports = append(ports, p)
		} else if len(p.Secrets) > 0 && !slices.Contains(ports[at].Secrets, p.Secrets[0]) {
			ports[at].Secrets = slices.Concat(p.Secrets[:1], ports[at].Secrets)
		}
	}
	for _, use := range poolUses(e.Config) {
		pool, secrets := use.pool, sample
		if pool.Rekey != nil {
			secrets = []mtproto.Secret{mtproto.Secret(*pool.Rekey)}
		}
		for _, b := range pool.Backends {
			if e.Config.WorkerPools()[pool.Name] && b.Unix == "" {
				add(workerPort{Number: cmp.Or(b.Addr.Port(), b.Port), Header: pool.Source.HeaderForm(), Secrets: secrets, Pool: pool.Name})
			}
		}
	}
	for _, file := range e.users().files {
		p := workerPort{Number: uint16(file.Port), Secrets: sample}
		if file.First != nil {
			p.Secrets = slices.Compact(slices.Concat([]mtproto.Secret{file.First.Secret}, sample))
		}
		if file.ProxyProtocol {
			p.Header = proxyhdr.V2
		}
		add(p)
	}
	return ports
}

// isOwnListener reports whether addr belongs to one of the gateway's TCP listeners.
func (e *exam) isOwnListener(addr netip.AddrPort) bool {
	return slices.ContainsFunc(e.Config.Listeners, func(l config.Listener) bool {
		return l.Protocol != config.ProtocolUDP && l.Addr.Overlaps(config.ListenAddr{IP: addr.Addr(), Port: addr.Port()})
	})
}

// checkBypass finds the workers that other hosts can reach, and so use without the gateway's limits.
func (e *exam) checkBypass(ctx context.Context) []Finding {
	if !e.Config.ServesMTProto() {
		return nil
	}
	ports := e.workerPorts()
	if len(ports) == 0 {
		return nil
	}
	listening, err := localnet.Listeners()
	if err != nil {
		return []Finding{Skipped.say("%v", err).withFix("see with `ss -ltn` that the workers listen on loopback alone")}
	}
	found := each(ctx, ports, func(ctx context.Context, p workerPort) []Finding {
		if closed, _ := e.closedPorts(); slices.Contains(closed, p.Number) { // openWorker reports the error
			return nil
		}
		for _, l := range listening {
			if l.Addr.Port() != p.Number || !facesOutside(l.Addr.Addr()) || e.isOwnListener(l.Addr) {
				continue
			}
			if e.isWorker(ctx, l.Addr, p) {
				return about(l.Addr.String(), e.openWorker(p))
			}
		}
		return nil
	})
	if len(found) == 0 {
		return []Finding{OK.say("no worker on this host is open to other hosts")}
	}
	return found
}

// openWorker is the finding for a worker that listens for other hosts. Only the table that
// `mmgate init` writes counts as closing its port: a chain that drops by default is likely to have
// a rule that let the worker's customers in before the move.
func (e *exam) openWorker(p workerPort) Finding {
	fix := fmt.Sprintf("set %s in the worker's file and restart it, with those addresses in pool.%s",
		pyconfig.LoopbackAdvice(localnet.HasIPv6()), p.Pool)
	if p.Pool == "" {
		fix = "stop this worker, which the gateway does not use; or start mmgate-close-workers.service, which `mmgate init --rekey` and `--direct` write"
	}
	if _, err := e.closedPorts(); err != nil {
		return Warning.say("a worker listens for other hosts, and the firewall's rules cannot be read: %v", err).withFix("%s", fix)
	}
	return Failure.say("a worker listens for other hosts and table inet %s does not close its port, so customers can go round the gateway "+
		"and its limits unless another firewall rule stops them", closingTable).withFix("%s", fix)
}

// facesOutside is false for loopback, and for a private address that is not the default route's
// source, such as a bridge's. That source counts, since clouds map a public address to it.
func facesOutside(ip netip.Addr) bool {
	return ip.IsUnspecified() || ip.IsGlobalUnicast() && !ip.IsPrivate() || ip == sourceTowards(internet4) || ip == sourceTowards(internet6)
}

// isWorker sends signed hellos, since another program may have the port that an old file names.
func (e *exam) isWorker(ctx context.Context, addr netip.AddrPort, p workerPort) bool {
	if ip := addr.Addr(); ip == netip.IPv6Unspecified() && localnet.HasIPv6() {
		addr = netip.AddrPortFrom(netip.IPv6Loopback(), addr.Port())
	} else if ip.IsUnspecified() {
		addr = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), addr.Port())
	}
	check := upstream.Check{Timeout: e.Timeout, Header: p.Header, Domain: e.Config.MTProto.Domain}
	for _, secret := range p.Secrets {
		if err := upstream.Probe(ctx, balancer.Target{Addr: addr}, check, &secret); err == nil {
			return true
		}
	}
	return false
}
