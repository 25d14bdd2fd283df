package fleet

import (
	"errors"
	"net/netip"
	"testing"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users"
	"mmgate/gateway/internal/users/record"
)

func TestNetworksAddUpOverTheFleet(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	a, b := s.edge("a"), s.edge("b")
	a.add(record.User{Name: "ann"})
	a.connect("ann", 1, reason.None).Release()
	b.connect("ann", 2, reason.None).Release()
	c := new(conn)
	b.ByName("ann").Admit(&c.Lease, netip.MustParseAddr("198.51.100.1"), secretOf("ann"), c)
	c.Release()
	for _, e := range []*edge{a, b} {
		eventually(t, "both networks count", func() bool {
			n, err := e.Networks(t.Context(), "ann")
			return err == nil && n.Day == 2
		})
	}
}

func TestAKickThatCannotReachTheOthersSaysSo(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	a := s.edge("a")
	a.add(record.User{Name: "ann"})
	c := a.connect("ann", 1, reason.None)
	s.kill()
	if _, err := a.Kick(t.Context(), "ann"); !errors.Is(err, users.ErrFleet) {
		t.Errorf("got %v", err)
	}
	wantCut(t, c, reason.Kicked)
}
