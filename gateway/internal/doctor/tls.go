package doctor

import (
	"context"
	"errors"
	"net"
	"time"

	"mmgate/balancer"
	"mmgate/gateway/internal/tlsconfig"
	"mmgate/gateway/internal/upstream"
)

// tryTLS makes a handshake with a backend that is known to take connections.
func (e *exam) tryTLS(ctx context.Context, b poolEntry, target balancer.Target) Finding {
	plan, err := e.tls()
	if err != nil {
		return Skipped.say("TLS was not tried").withFix("fix the certificate files first")
	}
	ctx, cancel := e.step(ctx)
	defer cancel()
	network, address := "tcp", target.Addr.String()
	if target.Path != "" {
		network, address = "unix", target.Path
	}
	conn, err := b.Bind.DialContext(ctx, network, address)
	if err != nil {
		return e.unreachable(b, target, err)
	}
	defer conn.Close()
	if _, err := conn.Write(upstream.Check{Header: b.Header}.ProxyHeader()); err != nil {
		return e.unreachable(b, target, err)
	}
	settings := e.Config.Pools[b.Pool].TLS
	secure, err := plan.Pools[settings].Probe(ctx, conn, b.Host, target)
	if err == nil {
		defer secure.Close()
		err = lateAlert(secure)
	}
	if failure, ok := errors.AsType[*tlsconfig.HandshakeError](err); ok {
		return Failure.say("%v", failure).withFix("%s", failure.Fix())
	}
	if !settings.Verify {
		return OK.say("it speaks TLS; its certificate is not verified")
	}
	return OK.say("it speaks TLS, and its certificate is good")
}

// lateAlert waits briefly for an alert. In TLS 1.3 a server refuses our certificate only after our side of the handshake.
func lateAlert(conn net.Conn) error {
	conn.SetReadDeadline(time.Now().Add(refusalWait))
	_, err := conn.Read(make([]byte, 1))
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" {
		return &tlsconfig.HandshakeError{Err: err}
	}
	return nil
}
