package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"time"

	"mmgate/balancer"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/proxyhdr"
)

// ErrSecret means that a worker answered a hello as it answers strangers.
var ErrSecret = errors.New("the worker does not have the secret that the probe was signed with")

// Probe checks one backend once, from our own address. With a secret it sends a signed hello and
// waits for the signed answer. With nil it connects, and follows the check's Send and Expect.
func Probe(ctx context.Context, target balancer.Target, check Check, secret *mtproto.Secret) error {
	ctx, cancel := context.WithTimeout(ctx, check.timeout())
	defer cancel()
	if check.isHop() {
		return probeHop(ctx, target, check)
	}
	network, address := "tcp", target.Addr.String()
	if target.Path != "" {
		network, address = "unix", target.Path
	} else if check.Kind == UDP {
		network = "udp"
	}
	conn, err := check.Bind.DialContext(ctx, network, address)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	if check.TLS != nil && check.Kind != UDP {
		return probeOverTLS(ctx, conn, target, check)
	}
	if secret == nil {
		return sendAndExpect(ctx, conn, check)
	}
	err = exchangeHello(conn, check, *secret)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("no answer to a hello within %v; the worker is frozen or overloaded: %w", check.timeout(), ctx.Err())
	}
	return err
}

// ProxyHeader returns the PROXY header of a health check, which names no client, or nil.
func (c Check) ProxyHeader() []byte {
	var none netip.AddrPort
	switch {
	case c.Header == proxyhdr.V1:
		return proxyhdr.AppendV1(nil, none, none)
	case c.Header == proxyhdr.V2 && c.Kind == UDP:
		return proxyhdr.AppendV2Datagram(nil, none, none)
	case c.Header == proxyhdr.V2:
		return proxyhdr.AppendV2(nil, none, none, "")
	}
	return nil
}

func sendAndExpect(ctx context.Context, conn net.Conn, check Check) error {
	if out := append(check.ProxyHeader(), check.Send...); len(out) > 0 || check.Kind == UDP {
		if _, err := conn.Write(out); err != nil {
			return err
		}
	}
	switch {
	case check.Expect != "":
		return expect(ctx, conn, check)
	case check.Kind == UDP:
		return awaitRefusal(ctx, conn)
	}
	return nil
}

// probeOverTLS sends the PROXY header in the clear, as a client's connection does.
func probeOverTLS(ctx context.Context, conn net.Conn, target balancer.Target, check Check) error {
	if _, err := conn.Write(check.ProxyHeader()); err != nil {
		return err
	}
	secure, err := check.TLS.Probe(ctx, conn, check.Host, target)
	if err != nil {
		return err
	}
	defer secure.Close()
	check.Header = proxyhdr.None
	return sendAndExpect(ctx, secure, check)
}

func exchangeHello(conn net.Conn, check Check, secret mtproto.Secret) error {
	hello := mtproto.NewHello(secret, check.Domain, time.Now())
	if _, err := conn.Write(append(check.ProxyHeader(), hello...)); err != nil {
		return err
	}
	return ReadReply(conn, hello, secret)
}

// ReadReply reads and verifies a proxy's answer to hello. It needs no bound of its own, since
// VerifyReply decides within three records.
func ReadReply(conn io.Reader, hello mtproto.ClientHello, secret mtproto.Secret) error {
	var reply []byte
	for {
		reply = slices.Grow(reply, 4096)
		n, readErr := conn.Read(reply[len(reply):cap(reply)])
		reply = reply[:len(reply)+n]
		switch _, err := hello.VerifyReply(reply, secret); {
		case err == nil:
			return nil
		case !errors.Is(err, mtproto.ErrShort):
			return ErrSecret
		case readErr != nil:
			return fmt.Errorf("the worker hung up on a hello; check its secrets and its PROXY_PROTOCOL: %w", readErr)
		}
	}
}

func (p *Pool) keepProbing(ctx context.Context, b *balancer.Backend, check Check) {
	tick := time.NewTicker(cmp.Or(check.Interval, defaultCheckTime))
	defer tick.Stop()
	for {
		err := Probe(ctx, b.Target(), check, p.secretFor(b.Target(), check))
		if !(Failure{Err: err, UDP: check.Kind == UDP}).Local() {
			p.unlessStopped(ctx, func() { p.recordProbe(b, check, err) })
		}
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
	}
}

func (p *Pool) secretFor(worker balancer.Target, check Check) *mtproto.Secret {
	switch find := p.set.opts.Secret; {
	case check.Kind != Hello:
	case check.Rekey != nil:
		return check.Rekey
	case find != nil:
		if secret, ok := find(p.name, worker); ok {
			return &secret
		}
	}
	return nil
}

// recordProbe records the result of a probe. The caller holds the lock.
func (p *Pool) recordProbe(b *balancer.Backend, check Check, err error) {
	m, backend := p.members[b], b.Target().String()
	// Every client of a rekeyed pool needs that one secret. Any other worker has
	// shown that it is alive, and may lack this one user alone.
	tolerated := errors.Is(err, ErrSecret) && check.Rekey == nil
	if tolerated && !errors.Is(m.probeError, ErrSecret) {
		p.log.Warn("backend lacks a user's secret; check that its users are the gateway's", "backend", backend)
	}
	healthy, wasHealthy := err == nil || tolerated, !b.Status().Down
	needed := check.Fall
	if healthy {
		needed = check.Rise
	} else if !m.probed { // as in HAProxy, a backend that was never seen alive falls at once
		needed = 1
	}
	m.probed = true
	m.streak++
	if healthy != wasHealthy && m.streak < needed {
		m.probeError = cmp.Or(err, m.probeError) // a backend that is still out keeps its reason
		return
	}
	m.probeError, m.streak = err, 0
	switch changed := b.SetHealthy(healthy); {
	case changed && healthy:
		p.log.Info("backend is up", "backend", backend)
	case changed:
		p.log.Warn("backend is down", "backend", backend, "found_by", "probe", "error", p.explain(err))
	}
}
