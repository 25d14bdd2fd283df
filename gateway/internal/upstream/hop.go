package upstream

import (
	"context"
	"fmt"
	"net"

	"mmgate/balancer"
	"mmgate/gateway/internal/hop"
)

func (c Check) isHop() bool { return c.Hop != hop.Secret{} }

// DialHop returns a connection to a far end that has proved the check's secret.
func DialHop(ctx context.Context, target balancer.Target, check Check) (net.Conn, error) {
	conn, err := check.Bind.DialContext(ctx, "tcp", target.Addr.String())
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	secure, err := check.TLS.Probe(ctx, conn, check.Host, target)
	if err == nil {
		err = check.Hop.Prove(secure)
		if err != nil && ctx.Err() != nil {
			err = fmt.Errorf("no answer to the proof of the secret: %w", ctx.Err())
		}
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return secure, nil
}

func probeHop(ctx context.Context, target balancer.Target, check Check) error {
	conn, err := DialHop(ctx, target, check)
	if err == nil {
		conn.Close()
	}
	return err
}

// explain is an error's text for the operator. The caller holds the lock.
func (p *Pool) explain(err error) string {
	if err != nil && p.spec.Check.isHop() {
		return err.Error() + "; " + hop.Fix(err)
	}
	return errorText(err)
}
