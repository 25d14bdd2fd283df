package fleet

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users"
	"mmgate/gateway/internal/users/record"
)

func TestChangesAtOnceAreAllMadeOnce(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	edges := []*edge{s.edge("a"), s.edge("b"), s.edge("c")}
	const expires, each = 1 << 33, 10
	edges[0].add(record.User{Name: "ann", Expires: expires})
	var created atomic.Int64
	var wg sync.WaitGroup
	for _, e := range edges {
		wg.Go(func() {
			if _, err := e.Create(t.Context(), record.User{Name: "bob"}, ""); err == nil {
				created.Add(1)
			} else if !errors.Is(err, users.ErrExists) {
				t.Error(err)
			}
			for range each {
				if _, err := e.Patch(t.Context(), "ann", users.Patch{Extend: time.Second}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	for _, e := range edges {
		if v, _ := e.online().View("ann"); v.Expires != expires+3*each || e.Revision() != edges[0].Revision() {
			t.Errorf("%d extensions, at revision %s", v.Expires-expires, e.Revision())
		}
	}
	if created.Load() != 1 {
		t.Errorf("%d edges created one name", created.Load())
	}
}

func TestManyUsersComeInPages(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	a := s.edge("a")
	many := make([]users.Entry, 2*pageSize+100)
	for i := range many {
		many[i].Name = fmt.Sprint("user ", i)
	}
	_, err := a.ImportEntries(t.Context(), many, users.ImportOptions{})
	check(t, err)
	if b := s.edge("b"); b.Len() != len(many) || b.Revision() != a.Revision() {
		t.Errorf("a new edge has %d users", b.Len())
	}
}

func TestLimitsCountOverEdges(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	a := s.edge("a")
	a.add(record.User{Name: "ann", MaxConns: record.LimitOf(3), MaxAddrs: record.LimitOf(2)})
	first := a.connect("ann", 1, reason.None)
	a.connect("ann", 2, reason.None)

	b := s.edge("b") // it must ask for what was said before it came
	b.awaitConns("ann", 2)
	b.connect("ann", 3, reason.UserAddresses)
	b.connect("ann", 2, reason.None)
	a.awaitConns("ann", 3)
	a.connect("ann", 1, reason.UserConns)
	first.Release()
	b.awaitConns("ann", 2)
	b.connect("ann", 3, reason.None)

	a.stop()
	b.awaitConns("ann", 2)
	edges, err := b.Edges(t.Context())
	check(t, err)
	if len(edges) != 2 || edges[0].Alive || edges[0].Self || !edges[1].Alive || !edges[1].Self || string(edges[0].Info) != "about a" {
		t.Errorf("the edges are %+v", edges)
	}
}

func TestTheYoungerEdgeGivesWayAfterAnOutage(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	a, b := s.edge("a"), s.edge("b")
	a.add(record.User{Name: "ann", MaxConns: record.LimitOf(1)})
	b.online()
	s.kill()
	older, younger := a.connect("ann", 1, reason.None), b.connect("ann", 2, reason.None)
	s.start()
	wantCut(t, younger, reason.UserConns)
	a.awaitConns("ann", 2) // until the cut connection has ended
	if older.why() != reason.None {
		t.Errorf("both were cut")
	}
}

func TestQuotaAndItsResetCountOverEdges(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	a, b := s.edge("a"), s.edge("b")
	a.add(record.User{Name: "ann", Quota: record.LimitOf(1000)})
	idle := a.connect("ann", 1, reason.None)
	a.move("ann", 600)
	b.awaitBytes("ann", 600)
	c := b.connect("ann", 1, reason.None)
	if n, _ := c.Allow(true, 5000); n != 400 {
		t.Fatalf("the other edge allows %d bytes", n)
	}
	c.Spend(true, 400)
	wantCut(t, idle, reason.Quota)

	_, err := a.Patch(t.Context(), "ann", users.Patch{ResetQuota: true})
	check(t, err)
	b.await("ann", "has a fresh quota", func(v users.View) bool { return v.Used == 0 })
	b.move("ann", 7)
	a.await("ann", "has used some", func(v users.View) bool { return v.Used == 7 && v.Total.Bytes() == 1007 })
}

func TestTwoProcessesOfOneHostCountOnce(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	old, other := s.edge("a"), s.edge("b")
	old.add(record.User{Name: "ann", MaxConns: record.LimitOf(3)})
	c := old.connect("ann", 1, reason.None)
	next := lone(t, old.path).join(s.url(), "a")
	next.connect("ann", 1, reason.None)
	c.Spend(true, 100)
	next.move("ann", 10)
	other.connect("ann", 1, reason.None)
	moved := next.resume(c)
	c.Release()
	for _, e := range []*edge{next, other} {
		e.awaitBytes("ann", 110)
		e.awaitConns("ann", 3)
	}
	if edges, err := other.Edges(t.Context()); err != nil || len(edges) != 2 || moved.why() != reason.None {
		t.Errorf("the edges are %+v, %v; cut for %v", edges, err, moved.why())
	}
}

func TestALoneHostJoinsAndAClashStaysApart(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	a, b := s.edge("a"), lone(t, "")
	a.add(record.User{Name: "ann"})
	a.add(record.User{Name: "both"})
	a.move("ann", 1)
	a.move("both", 10)
	for _, u := range []record.User{{Name: "ann", Secret: secretOf("another ann")}, {Name: "both"}, {Name: "bob"}} {
		b.add(u)
		b.move(u.Name, 100)
	}
	a.online()
	b.join(s.url(), "b")

	a.awaitBytes("bob", 100)
	a.awaitBytes("both", 110)
	b.awaitBytes("both", 110)
	a.online().awaitBytes("ann", 1)
	b.awaitBytes("ann", 100)
	if clashes := b.Clashes(); len(clashes) != 1 || clashes[0].Name != "ann" || b.BySecret(secretOf("another ann")) == nil || a.BySecret(secretOf("another ann")) != nil {
		t.Errorf("the clashes are %v", clashes)
	}
	if got, want := a.history(), (map[string]int64{"ann": 1, "ann (clash)": 100, "both": 110, "bob": 100}); !maps.Equal(got, want) {
		t.Errorf("the history is %v", got)
	}

	check(t, b.Delete(t.Context(), "ann", "")) // this host's own
	if b.BySecret(secretOf("ann")) == nil || len(b.Clashes()) > 0 || a.online().ByName("ann") == nil {
		t.Error("removing one of the two did not leave the other")
	}
	b.awaitBytes("ann", 1)
}

func TestEdgesOnCopiesOfOneStoreBillApart(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	a := s.edge("a")
	a.add(record.User{Name: "ann"})
	a.move("ann", 1)
	a.stop()
	image, err := os.ReadFile(a.path)
	check(t, err)
	clone := filepath.Join(t.TempDir(), "users.db")
	check(t, os.WriteFile(clone, image, 0o600))

	a, b := lone(t, a.path).join(s.url(), "a"), lone(t, clone).join(s.url(), "b")
	eventually(t, "their origins differ", func() bool {
		one, _ := a.Store().Origin()
		other, _ := b.Store().Origin()
		return one != other
	})
	a.move("ann", 10)
	b.move("ann", 100)
	a.awaitBytes("ann", 111)
	b.awaitBytes("ann", 111)
}
