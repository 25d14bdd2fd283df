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

// Probe checks one backend once, from our own address. With a secret it sends a
// signed hello and waits for the signed answer; with nil it only connects. Of
// check it uses Timeout, Header and Domain.
func Probe(ctx context.Context, target balancer.Target, check Check, secret *mtproto.Secret) error {
	timeout := cmp.Or(check.Timeout, defaultCheckTime)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	network, address := "tcp", target.Addr.String()
	if target.Path != "" {
		network, address = "unix", target.Path
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	err = exchange(conn, check, secret)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("no answer to a hello within %v; the worker is frozen or overloaded: %w", timeout, ctx.Err())
	}
	return err
}

func exchange(conn net.Conn, check Check, secret *mtproto.Secret) error {
	var out []byte
	var local netip.AddrPort // no client: the header of a health check
	switch check.Header {
	case proxyhdr.V1:
		out = proxyhdr.AppendV1(out, local, local)
	case proxyhdr.V2:
		out = proxyhdr.AppendV2(out, local, local, "")
	}
	var hello mtproto.ClientHello
	if secret != nil {
		hello = mtproto.NewHello(*secret, check.Domain, time.Now())
	}
	if out = append(out, hello...); len(out) == 0 {
		return nil
	}
	_, err := conn.Write(out)
	if err != nil || secret == nil {
		return err
	}
	return ReadReply(conn, hello, *secret)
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
		if !(Failure{Err: err}).Local() {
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
	m.probeError = err
	healthy := err == nil || tolerated
	switch changed := b.SetHealthy(healthy); {
	case changed && healthy:
		p.log.Info("backend is up", "backend", backend)
	case changed:
		p.log.Warn("backend is down", "backend", backend, "found_by", "probe", "error", err)
	}
}
