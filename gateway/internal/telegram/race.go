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
	return First(ctx, addrs, Stagger, dial, func(late C) { _ = late.Close() })
}

// First is Race for any candidates and any head start. Later successes go to discard.
func First[K, V any](ctx context.Context, candidates []K, headStart time.Duration,
	try func(context.Context, K) (V, error), discard func(V),
) (value V, winner K, err error) {
	type result struct {
		value     V
		candidate K
		err       error
	}
	if len(candidates) == 0 {
		return value, winner, errors.New("no address to dial")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan result)
	var errs []error
	won := false
	for running := 0; running > 0 || len(candidates) > 0; {
		var next <-chan time.Time
		if len(candidates) > 0 {
			candidate := candidates[0]
			candidates, next = candidates[1:], time.After(headStart)
			running++
			go func() {
				v, err := try(ctx, candidate)
				results <- result{v, candidate, err}
			}()
		}
		select {
		case <-next:
		case r := <-results:
			running--
			switch {
			case r.err != nil:
				errs = append(errs, r.err)
			case won:
				discard(r.value)
			default:
				value, winner, candidates, won = r.value, r.candidate, nil, true
				cancel()
			}
		}
	}
	if won {
		return value, winner, nil
	}
	return value, winner, errors.Join(errs...)
}
