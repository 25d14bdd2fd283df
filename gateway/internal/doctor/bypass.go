package doctor

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"mmgate/balancer"
	"mmgate/gateway/internal/doctor/firewall"
	"mmgate/gateway/internal/localnet"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/proxyhdr"
	"mmgate/gateway/internal/upstream"
	"mmgate/gateway/internal/users/pyconfig"
)

// WorkerPort is a port of this host on which a worker may listen.
type WorkerPort struct {
	Number  uint16
	Header  proxyhdr.Form
	Secrets []mtproto.Secret // a worker there answers one of these
	Pool    string           // "" if only a user file names the port
}

// Bypass finds the workers that other hosts can reach, and so use without the gateway's limits.
// isOurs tells the gateway's own listeners.
func (e *Exam) Bypass(ctx context.Context, ports []WorkerPort, domain string, isOurs func(netip.AddrPort) bool) []Finding {
	if len(ports) == 0 {
		return nil
	}
	listening, err := localnet.Listeners()
	if err != nil {
		return []Finding{Skipped.Say("%v", err).Fix("see with `ss -ltn` that the workers listen on loopback alone")}
	}
	found := Each(ctx, ports, func(ctx context.Context, p WorkerPort) []Finding {
		for _, at := range outwardSockets(listening, p.Number) {
			if isOurs(at.addr) {
				continue
			}
			f, open := e.judgeBypass(at, p)
			if open && e.isWorker(ctx, at.addr, p, domain) {
				return About(at.addr.String(), f)
			}
		}
		return nil
	})
	if len(found) == 0 {
		return []Finding{OK.Say("no worker on this host is open to other hosts")}
	}
	return found
}

// outwardSocket is a listener on more than loopback.
type outwardSocket struct {
	addr      netip.AddrPort
	dualStack bool
}

func outwardSockets(listening []localnet.Listener, port uint16) (sockets []outwardSocket) {
	// The kernel's table does not say whether [::] takes IPv4 too. It does not if another socket does.
	hasIPv4 := slices.ContainsFunc(listening, func(l localnet.Listener) bool { return l.Addr.Port() == port && l.Addr.Addr().Is4() })
	for _, l := range listening {
		socket := outwardSocket{l.Addr, l.Addr.Addr() == netip.IPv6Unspecified() && !hasIPv4}
		if l.Addr.Port() == port && !l.Addr.Addr().IsLoopback() && !slices.Contains(sockets, socket) {
			sockets = append(sockets, socket)
		}
	}
	return sockets
}

// judgeBypass follows a stranger's first packet to the socket.
func (e *Exam) judgeBypass(at outwardSocket, p WorkerPort) (f Finding, open bool) {
	port := Port{IP: at.addr.Addr(), Number: p.Number}
	if at.dualStack {
		port.IP = netip.Addr{}
	}
	fix := fmt.Sprintf("set %s in the worker's file and restart it, with those addresses in pool.%s; or close the port in the firewall",
		pyconfig.LoopbackAdvice(localnet.HasIPv6()), p.Pool)
	if p.Pool == "" {
		fix = "stop this worker, which the gateway does not use; or start mmgate-close-workers.service, which `mmgate init --rekey` and `--direct` write"
	}
	rules, err := e.firewall()
	for _, stranger := range strangers {
		packet, ok := port.firstPacket(stranger)
		if !ok || !facesOutside(at.addr.Addr(), stranger) {
			continue
		}
		if err != nil {
			return Warning.Say("a worker listens for other hosts, and the firewall's rules cannot be read: %v", err).Fix("%s", fix), true
		}
		switch v := rules.Judge(packet, firewall.Prerouting, firewall.Input); v.Fate {
		case firewall.Passed:
			f = Failure.Say("a worker is open to other hosts, so customers can go round the gateway and its limits")
			if hasLegacyRules() {
				f.Detail += ", unless iptables-legacy stops them, whose rules are not read"
			}
			return f.Fix("%s", fix), true
		case firewall.Unsure:
			f, open = Warning.Say("a worker listens for other hosts, and %s may or may not stop them", v.Chain).Fix("%s", fix), true
		case firewall.Dropped, firewall.Diverted:
		}
	}
	return f, open
}

// facesOutside is false for a private address that is not the one on the way out, such as a
// bridge's. The one on the way out counts, since clouds map a public address to it.
func facesOutside(ip, stranger netip.Addr) bool {
	_, own, _ := wayTo(stranger)
	return ip.IsUnspecified() || ip == own || ip.IsGlobalUnicast() && !ip.IsPrivate()
}

// isWorker sends signed hellos, since another program may have the port that an old file names.
func (e *Exam) isWorker(ctx context.Context, addr netip.AddrPort, p WorkerPort, domain string) bool {
	if ip := addr.Addr(); ip == netip.IPv6Unspecified() && localnet.HasIPv6() {
		addr = netip.AddrPortFrom(netip.IPv6Loopback(), addr.Port())
	} else if ip.IsUnspecified() {
		addr = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), addr.Port())
	}
	check := upstream.Check{Timeout: e.timeout, Header: p.Header, Domain: domain}
	for _, secret := range p.Secrets {
		if err := upstream.Probe(ctx, balancer.Target{Addr: addr}, check, &secret); err == nil {
			return true
		}
	}
	return false
}
