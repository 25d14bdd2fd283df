package doctor

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	"mmgate/balancer"
	"mmgate/gateway/internal/localnet"
	"mmgate/gateway/internal/proxyhdr"
	"mmgate/gateway/internal/upstream"
	"mmgate/netsetup"
	"mmgate/transparent"
)

// refusalWait is how long a UDP backend's host has to say that nothing listens.
const refusalWait = 500 * time.Millisecond

// Backend is one entry of a pool.
type Backend struct {
	upstream.Endpoint
	Pool   string
	UDP    bool
	Header proxyhdr.Form
	Borrow *Borrowing // nil: it is dialled from our own address
	Worker *Worker    // nil: it gets no Telegram clients

	// Live is what a running gateway thinks of the pools' backends.
	Live []upstream.Status
}

// Borrowing is how a backend is dialled from a client's address.
type Borrowing struct {
	Mark uint32 // the config's own
	// Ready is false when the capability or the routing is lacking, which other checks report.
	Ready bool
}

// Backend dials each address of b, as the gateway would for a client.
func (e *Exam) Backend(ctx context.Context, b Backend) (found []Finding) {
	targets, err := e.resolve(ctx, b.Endpoint)
	if err != nil {
		return About(b.Pool+" "+b.String(), Failure.Say("%v", err).Fix("correct the name in pool.%s, or this host's DNS", b.Pool))
	}
	for _, target := range targets {
		found = append(found, About(b.Pool+" "+target.String(), e.tryTarget(ctx, b, target)...)...)
	}
	return found
}

func (e *Exam) resolve(ctx context.Context, at upstream.Endpoint) (targets []balancer.Target, err error) {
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

func (e *Exam) tryTarget(ctx context.Context, b Backend, target balancer.Target) []Finding {
	var live upstream.Status
	for _, s := range b.Live {
		if s.Pool == b.Pool && s.Addr == target.String() {
			live = s
		}
	}
	if live.Drained {
		return []Finding{Skipped.Say("it is drained").Fix("`mmgate backend resume %s` sends it clients again", target)}
	}
	if b.UDP {
		return []Finding{e.tryDatagram(b, target.Addr)}
	}
	if err := upstream.Probe(ctx, target, upstream.Check{Timeout: e.timeout, Header: b.Header}, nil); err != nil {
		return []Finding{e.unreachable(b, target, err)}
	}
	found := []Finding{OK.Say("it takes connections")}
	if b.Borrow != nil && target.Path == "" {
		found[0] = e.Borrow(ctx, *b.Borrow, target.Addr)
	}
	if b.Worker != nil {
		return append(found, e.tryWorker(ctx, b, target)...)
	}
	return found
}

func (e *Exam) unreachable(b Backend, target balancer.Target, err error) Finding {
	f := Failure.Say("%v", err)
	switch ip := target.Addr.Addr(); {
	case ip.Is6() && !localnet.HasIPv6():
		return f.Fix("IPv6 is off on this host, so take this address out of pool.%s", b.Pool)
	case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, os.ErrNotExist):
		f = f.Fix("start the backend, or correct its address in pool.%s", b.Pool)
	case target.Path != "":
		return f.Fix("let %s connect to the socket, and see that the backend accepts", whoAmI())
	default:
		f = f.Fix("see that its host is up, that a route leads there, and that no firewall on the way drops port %d", target.Addr.Port())
	}
	if target.Path != "" {
		return f
	}
	return e.blame(f, dial{to: target.Addr, udp: b.UDP})
}

// OnlyIPv4 is the finding for a transparent pool that has no IPv6 backend, behind a listener that takes
// IPv6 clients. There is none on a host that such clients cannot reach.
func OnlyIPv4(pool string, workers bool) []Finding {
	if _, own, _ := wayTo(strangers[1]); !own.IsGlobalUnicast() || own.IsPrivate() {
		return nil
	}
	fate := "are refused"
	if workers {
		fate = "reach it from the gateway's own address"
	}
	return About(pool, Warning.Say("the pool has only IPv4 backends, so IPv6 clients %s", fate).
		Fix(`add the backends' IPv6 addresses, such as [::1], or listen on 0.0.0.0 alone, or set source = "proxy-v2"`))
}

// standIn is the client that dials pretend to come from. It is reserved for documentation, so a
// reply that goes astray reaches nobody.
func standIn(backend netip.Addr) netip.Addr {
	if backend.Is4() {
		return netip.MustParseAddr("192.0.2.250")
	}
	return netip.MustParseAddr("2001:db8:ffff::250")
}

func (b Borrowing) dialer(to netip.AddrPort, udp bool) transparent.Dialer {
	return transparent.Dialer{From: netip.AddrPortFrom(standIn(to.Addr()), 0), Mark: netsetup.SocketMark(b.Mark, to.Addr(), udp)}
}

// Borrow dials from a client's address a server that is known to answer our own.
func (e *Exam) Borrow(ctx context.Context, b Borrowing, to netip.AddrPort) Finding {
	if !b.Ready {
		return Skipped.Say("it takes connections, but one from a client's address was not tried").Fix("fix the capabilities and the routing first")
	}
	ctx, cancel := e.step(ctx)
	defer cancel()
	dialer := b.dialer(to, false)
	conn, err := dialer.DialContext(ctx, to)
	if err == nil {
		conn.Close()
		return OK.Say("it takes connections from a client's address")
	}
	f := Failure.Say("it answers this host's own address, but not a client's: %v", err)
	return e.blame(f.Fix("%s", e.lostReplies(to.Addr())), dial{from: dialer.From.Addr(), to: to, mark: dialer.Mark})
}

// tryDatagram sends an empty datagram. No answer can be expected, but a refusal can.
func (e *Exam) tryDatagram(b Backend, to netip.AddrPort) Finding {
	var dialer transparent.Dialer
	if b.Borrow != nil && b.Borrow.Ready {
		dialer = b.Borrow.dialer(to, true)
	}
	route := dial{from: dialer.From.Addr(), to: to, udp: true, mark: dialer.Mark}
	if f := e.blame(Failure.Say("its datagrams do not arrive"), route); f.Cure != "" {
		return f
	}
	switch err := knock(dialer, to); {
	case err == nil:
		return OK.Say("it answers an empty datagram")
	case errors.Is(err, os.ErrDeadlineExceeded):
		return OK.Say("an empty datagram was not refused, which is all that UDP shows")
	default:
		return e.unreachable(b, balancer.Target{Addr: to}, err)
	}
}

func knock(dialer transparent.Dialer, to netip.AddrPort) error {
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
