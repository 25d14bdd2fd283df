package telegram

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"testing"
)

type closer struct{ closed bool }

func (c *closer) Close() error { c.closed = true; return nil }

func TestRacePassesOverSilentAndRefusingAddresses(t *testing.T) {
	late := new(closer)
	conn, winner, err := Race(t.Context(), addrs("192.0.2.1:1", "192.0.2.1:2", "192.0.2.1:3"),
		func(ctx context.Context, a netip.AddrPort) (*closer, error) {
			switch a.Port() {
			case 1:
				<-ctx.Done()
				return late, nil
			case 2:
				return nil, errors.New("refused")
			}
			return new(closer), nil
		})
	if err != nil || winner.Port() != 3 || conn.closed || !late.closed {
		t.Errorf("winner %v %+v, late %+v, error %v", winner, conn, late, err)
	}
}

func TestRaceReportsEveryFailure(t *testing.T) {
	_, _, err := Race(t.Context(), addrs("192.0.2.1:1", "192.0.2.2:1"),
		func(_ context.Context, a netip.AddrPort) (*closer, error) { return nil, errors.New(a.String()) })
	if err == nil || !strings.Contains(err.Error(), "192.0.2.1") || !strings.Contains(err.Error(), "192.0.2.2") {
		t.Errorf("got %v, want both addresses", err)
	}
}
