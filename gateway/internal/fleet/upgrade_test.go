package fleet

import (
	"net/netip"
	"testing"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users/record"
)

// resume gives the edge a copy of another process's connection.
func (e *edge) resume(old *conn) *conn {
	e.t.Helper()
	c := new(conn)
	if why := e.Resume(&c.Lease, old.Save(), netip.MustParseAddr("192.0.2.1"), c); why != reason.None {
		e.t.Fatalf("the moved connection is refused: %v", why)
	}
	return c
}

func TestALateAnnouncementOfTheOldProcessCutsNothing(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	old := s.edge("a")
	old.add(record.User{Name: "ann", MaxConns: record.LimitOf(1)})
	origin, err := old.Directory.Store().Origin()
	check(t, err)
	successor := lone(t, old.path).join(s.url(), "a")

	moved := func() *conn {
		successor.turn.Lock() // it has no round until the old process has ended
		defer successor.turn.Unlock()
		c := old.connect("ann", 1, reason.None)
		old.online()
		moved := successor.resume(c)
		c.Release()
		old.stop()
		return moved
	}()
	for range returnsOfAClone + 1 {
		successor.online()
	}
	if now, err := successor.Directory.Store().Origin(); moved.why() != reason.None || err != nil || now != origin {
		t.Errorf("the connection's cut is %v, and the origin went from %s to %s (%v)", moved.why(), origin, now, err)
	}
}

func TestEdgesThatUpgradeAtOnceCutNothing(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	a, b := s.edge("a"), s.edge("b")
	a.add(record.User{Name: "ann", MaxConns: record.LimitOf(2)})
	atA, atB := a.connect("ann", 1, reason.None), b.connect("ann", 1, reason.None)
	newA, newB := lone(t, a.path).join(s.url(), "a"), lone(t, b.path).join(s.url(), "b")

	movedA, movedB := newA.resume(atA), newB.resume(atB)
	newB.awaitConns("ann", 3) // both of a's processes report its connection
	atA.Release()
	atB.Release()
	newB.awaitConns("ann", 2)
	newA.awaitConns("ann", 2)
	if movedA.why() != reason.None || movedB.why() != reason.None {
		t.Errorf("the moved connections were cut: %v, %v", movedA.why(), movedB.why())
	}
}
