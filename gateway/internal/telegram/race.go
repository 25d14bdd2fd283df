package telegram

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"time"
)

// Stagger is how long one address has to itself before the next is tried too.
const Stagger = 250 * time.Millisecond

// Race dials addrs in order, starting the next when one fails or has taken
// Stagger, and returns the first to succeed. Later successes are closed. When
// all fail, the error joins theirs.
func Race[C io.Closer](ctx context.Context, addrs []netip.AddrPort,
	dial func(context.Context, netip.AddrPort) (C, error),
) (conn C, winner netip.AddrPort, err error) {
	type result struct {
		conn C
		addr netip.AddrPort
		err  error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan result)
	var errs []error
	for running := 0; running > 0 || len(addrs) > 0; {
		var next <-chan time.Time
		if len(addrs) > 0 {
			addr := addrs[0]
			addrs, next = addrs[1:], time.After(Stagger)
			running++
			go func() {
				c, err := dial(ctx, addr)
				results <- result{c, addr, err}
			}()
		}
		select {
		case <-next:
		case r := <-results:
			running--
			switch {
			case r.err != nil:
				errs = append(errs, r.err)
			case winner.IsValid():
				_ = r.conn.Close()
			default:
				conn, winner, addrs = r.conn, r.addr, nil
				cancel()
			}
		}
	}
	if winner.IsValid() {
		return conn, winner, nil
	}
	if len(errs) == 0 {
		return conn, winner, errors.New("no address to dial")
	}
	return conn, winner, errors.Join(errs...)
}
