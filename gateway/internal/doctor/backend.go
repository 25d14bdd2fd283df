package doctor

import (
	"context"
	"errors"
	"iter"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	"mmgate/balancer"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/hostaddr"
	"mmgate/gateway/internal/localnet"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/proxyhdr"
	"mmgate/gateway/internal/upstream"
	"mmgate/netsetup"
	"mmgate/transparent"
)

// refusalWait is how long a UDP backend's host has to say that nothing listens.
const refusalWait = 500 * time.Millisecond

// poolEntry is one entry of a pool.
type poolEntry struct {
	upstream.Endpoint
	Pool        string
	UDP         bool
	Header      proxyhdr.Form
	Bind        transparent.Bind
	Transparent *transparentDial // nil: it is dialled from our own address
	Worker      *workerSpec      // nil: it gets no Telegram clients

	// Live is what a running gateway thinks of the pools' backends.
	Live []upstream.Status
}

// transparentDial is how a backend is dialled from a client's address.
type transparentDial struct {
	Mark uint32 // the config's own
	// Ready is false when the capability or the routing is lacking, which other checks report.
	Ready bool
}

func (e *exam) checkBackends(ctx context.Context) []Finding {
	var backends []poolEntry
	var live []upstream.Status
	if e.Running != nil {
		live = e.Running.Backends()
	}
	for _, use := range poolUses(e.Config) {
		p := use.pool
		b := poolEntry{Pool: p.Name, UDP: use.udp, Header: p.Source.HeaderForm(), Bind: p.Bind, Transparent: e.transparentDial(p.Source), Live: live}
		if e.Config.WorkerPools()[p.Name] && !use.udp {
			r := e.users()
			b.Worker = &workerSpec{
				Modes: e.Config.MTProto.Modes, Domain: e.Config.MTProto.Domain, Rekey: (*mtproto.Secret)(p.Rekey),
				Files: r.files, Sample: r.sample(), TestUser: r.testUser,
			}
		}
		for _, entry := range p.Backends {
			b.Endpoint = entry.Endpoint
			backends = append(backends, b)
		}
	}
	return append(each(ctx, backends, e.tryBackend), e.familyGaps()...)
}

// familyGaps finds the transparent pools that have no IPv6 backend, behind a listener that IPv6
// clients can reach.
func (e *exam) familyGaps() (found []Finding) {
	if !hostaddr.IsPublic(sourceTowards(internet6)) {
		return nil
	}
	seen := map[string]bool{}
	mayBe6 := func(b config.Backend) bool { return !b.Addr.Addr().Is4() }
	for l, p := range listenerPools(e.Config) {
		if p.Source != config.SourceTransparent || l.Addr.IP.Is4() || seen[p.Name] || slices.ContainsFunc(p.Backends, mayBe6) {
			continue
		}
		seen[p.Name] = true
		outcome := "are refused"
		if l.Protocol == config.ProtocolMTProto {
			outcome = "reach it from the gateway's own address"
		}
		found = append(found, about(p.Name, Warning.say("the pool has only IPv4 backends, so IPv6 clients %s", outcome).
			withFix(`add the backends' IPv6 addresses, such as [::1], or listen on 0.0.0.0 alone, or set source = "proxy-v2"`))...)
	}
	return found
}

// listenerPools yields each listener with each pool that it leads to.
func listenerPools(cfg *config.Config) iter.Seq2[*config.Listener, *config.Pool] {
	return func(yield func(*config.Listener, *config.Pool) bool) {
		for i := range cfg.Listeners {
			l := &cfg.Listeners[i]
			for _, name := range l.Targets() {
				for _, p := range cfg.Chain(name) {
					if !yield(l, p) {
						return
					}
				}
			}
		}
	}
}

type poolUse struct {
	pool *config.Pool
	udp  bool
}

// poolUses lists the pools that listeners lead to, once for TCP and once for UDP.
func poolUses(cfg *config.Config) (uses []poolUse) {
	for l, p := range listenerPools(cfg) {
		if use := (poolUse{p, l.Protocol == config.ProtocolUDP}); !slices.Contains(uses, use) {
			uses = append(uses, use)
		}
	}
	return uses
}

func (e *exam) transparentDial(source config.Source) *transparentDial {
	if source != config.SourceTransparent {
		return nil
	}
	return &transparentDial{Mark: e.Config.Mark, Ready: e.routing.ready}
}

// tryBackend dials each address of b, as the gateway would for a client.
func (e *exam) tryBackend(ctx context.Context, b poolEntry) (found []Finding) {
	targets, err := e.resolve(ctx, b.Endpoint)
	if err != nil {
		return about(b.Pool+" "+b.String(), Failure.say("%v", err).withFix("correct the name in pool.%s, or this host's DNS", b.Pool))
	}
	// The gateway leaves out a name's addresses that from has no source for. That is a fault only if it has no other.
	unreachable := func(t balancer.Target) bool { return t.Path == "" && !b.Bind.Reaches(t.Addr.Addr()) }
	if usable := slices.DeleteFunc(slices.Clone(targets), unreachable); len(usable) > 0 {
		targets = usable
	}
	for _, target := range targets {
		found = append(found, about(b.Pool+" "+target.String(), e.tryTarget(ctx, b, target)...)...)
	}
	return found
}

func (e *exam) resolve(ctx context.Context, at upstream.Endpoint) (targets []balancer.Target, err error) {
	if at.Host == "" {
		return []balancer.Target{{Addr: at.Addr, Path: at.Unix}}, nil
	}
	ctx, cancel := e.step(ctx)
	defer cancel()
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", at.Host)
	// A name such as localhost may have an address in a family that is off. That is a fault only if it has no other.
	if slices.ContainsFunc(ips, localnet.HasFamily) {
		ips = slices.DeleteFunc(ips, func(ip netip.Addr) bool { return !localnet.HasFamily(ip) })
	}
	for _, ip := range ips {
		targets = append(targets, balancer.Target{Addr: netip.AddrPortFrom(ip.Unmap(), at.Port)})
	}
	return targets, err
}

func (e *exam) tryTarget(ctx context.Context, b poolEntry, target balancer.Target) []Finding {
	var live upstream.Status
	for _, s := range b.Live {
		if s.Pool == b.Pool && s.Addr == target.String() {
			live = s
		}
	}
	if live.Drained {
		return []Finding{Skipped.say("it is drained").withFix("`mmgate backend resume %s` sends it clients again", target)}
	}
	if e.Config.Pools[b.Pool].HopSecret != nil {
		return e.tryHop(ctx, b, target)
	}
	if b.UDP {
		return []Finding{e.tryDatagram(b, target.Addr)}
	}
	if err := upstream.Probe(ctx, target, upstream.Check{Timeout: e.Timeout, Header: b.Header, Bind: b.Bind}, nil); err != nil {
		return []Finding{e.unreachable(b, target, err)}
	}
	found := []Finding{OK.say("it takes connections")}
	if b.Transparent != nil && target.Path == "" {
		found[0] = e.tryTransparent(ctx, *b.Transparent, target.Addr)
	}
	if e.Config.Pools[b.Pool].TLS != nil {
		return append(found, e.tryTLS(ctx, b, target))
	}
	if b.Worker != nil {
		return append(found, e.tryWorker(ctx, b, target)...)
	}
	return found
}

func (e *exam) unreachable(b poolEntry, target balancer.Target, err error) Finding {
	f := Failure.say("%v", err)
	switch ip := target.Addr.Addr(); {
	case errors.Is(err, transparent.ErrBind):
		return f.withFix("correct from or device in pool.%s", b.Pool)
	case ip.Is6() && !localnet.HasIPv6():
		return f.withFix("IPv6 is off on this host, so take this address out of pool.%s", b.Pool)
	case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, os.ErrNotExist):
		return f.withFix("start the backend, or correct its address in pool.%s", b.Pool)
	case target.Path != "":
		return f.withFix("let %s connect to the socket, and see that the backend accepts", whoAmI())
	}
	f = f.withFix("see that its host is up, that a route leads there, and that no firewall on the way drops port %d", target.Addr.Port())
	return e.withFirewallHint(f, target.Addr, b.UDP)
}

// testClient is the source of the transparent dials. It is reserved for documentation, so a
// reply that goes astray reaches nobody.
func testClient(backend netip.Addr) netip.Addr {
	if backend.Is4() {
		return netip.MustParseAddr("192.0.2.250")
	}
	return netip.MustParseAddr("2001:db8:ffff::250")
}

func (b transparentDial) dialer(to netip.AddrPort, udp bool) transparent.Dialer {
	return transparent.Dialer{From: netip.AddrPortFrom(testClient(to.Addr()), 0), Mark: netsetup.SocketMark(b.Mark, to.Addr(), udp)}
}

// tryTransparent dials from a client's address a server that is known to answer our own.
func (e *exam) tryTransparent(ctx context.Context, b transparentDial, to netip.AddrPort) Finding {
	if !b.Ready {
		return Skipped.say("it takes connections, but one from a client's address was not tried").withFix("fix the capabilities and the routing first")
	}
	ctx, cancel := e.step(ctx)
	defer cancel()
	dialer := b.dialer(to, false)
	conn, err := dialer.DialContext(ctx, to)
	if err == nil {
		conn.Close()
		return OK.say("it takes connections from a client's address")
	}
	f := Failure.say("it answers this host's own address, but not a client's: %v", err)
	return e.withFirewallHint(f.withFix("%s", lostReplies(to.Addr())), to, false)
}

// tryDatagram sends an empty datagram. No answer can be expected, but a refusal can.
func (e *exam) tryDatagram(b poolEntry, to netip.AddrPort) Finding {
	dialer := transparent.Dialer{Bind: &b.Bind}
	if b.Transparent != nil && b.Transparent.Ready {
		dialer = b.Transparent.dialer(to, true)
	}
	switch err := sendEmptyDatagram(dialer, to); {
	case err == nil:
		return OK.say("it answers an empty datagram")
	case errors.Is(err, os.ErrDeadlineExceeded):
		return OK.say("an empty datagram was not refused, which is all that UDP shows")
	default:
		return e.unreachable(b, balancer.Target{Addr: to}, err)
	}
}

func sendEmptyDatagram(dialer transparent.Dialer, to netip.AddrPort) error {
	fd, _, err := dialer.UDP(to)
	if err != nil {
		return err
	}
	conn, err := adopt(fd)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := conn.Write(nil); err != nil {
		return err
	}
	conn.SetReadDeadline(time.Now().Add(refusalWait))
	_, err = conn.Read(make([]byte, 1))
	return err
}
