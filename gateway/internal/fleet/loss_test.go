package fleet

import (
	"errors"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

func TestLostAnswersBillNothingTwice(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	var lose atomic.Bool
	var lost atomic.Int64
	url := s.lossy(&lose, &lost)
	a, b := lone(t, "").join(url, "a"), lone(t, "").join(url, "b")
	a.add(record.User{Name: "ann"})
	lose.Store(true)
	var moved int64
	eventually(t, "enough answers are lost", func() bool {
		a.move("ann", 1000)
		b.move("ann", 1)
		moved += 1001
		return lost.Load() >= 6
	})
	lose.Store(false)
	a.awaitBytes("ann", moved)
	b.awaitBytes("ann", moved)
	if got := a.history()["ann"]; got != moved {
		t.Errorf("the history has %d bytes, want %d", got, moved)
	}
}

func TestARepeatedProposalIsNotMadeTwice(t *testing.T) {
	t.Parallel()
	a := newServer(t).edge("a")
	mark, err := a.CatchUp(t.Context())
	check(t, err)
	rows := []store.User{{User: record.User{Name: "ann"}, Layer: store.Shared, Version: 1}}
	for range 2 {
		_, err := a.Propose(t.Context(), mark, rows)
		check(t, err)
	}
	rows[0].Disabled = true
	if _, err := a.Propose(t.Context(), mark, rows); !errors.Is(err, users.ErrStale) {
		t.Errorf("another proposal at the old mark got %v", err)
	}
}

// In each case the edge that made the lost changes is gone, so another must put them back.
func TestWhatRedisLosesIsPutBack(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*server){
		"back to a snapshot": func(s *server) { s.kill(); s.start() },
		"everything":         func(s *server) { check(s.t, s.FlushAll(s.t.Context()).Err()) },
		"the rows evicted":   func(s *server) { check(s.t, s.Del(s.t.Context(), "{test:v1}:rows").Err()) },
		"the log evicted":    func(s *server) { check(s.t, s.Del(s.t.Context(), "{test:v1}:log").Err()) },
	} {
		for _, running := range []bool{true, false} {
			t.Run(name+map[bool]string{true: " while running", false: " while stopped"}[running], func(t *testing.T) {
				t.Parallel()
				s := newServer(t)
				gone, keeper := s.edge("gone"), s.edge("keeper")
				gone.add(record.User{Name: "ann"})
				gone.add(record.User{Name: "removed"})
				gone.move("ann", 1)
				keeper.awaitBytes("ann", 1)
				check(t, s.Save(t.Context()).Err())

				gone.add(record.User{Name: "bob"})
				check(t, gone.Delete(t.Context(), "removed", ""))
				gone.move("ann", 10)
				keeper.move("ann", 100)
				gone.stop()
				keeper.online().awaitBytes("ann", 111)
				want := keeper.Revision()
				if running {
					lose(s)
				} else {
					keeper.stop()
					lose(s)
					keeper = lone(t, keeper.path).join(s.url(), "keeper")
				}
				eventually(t, "the loss is noticed", func() bool { return keeper.Stats().Losses > 0 })
				keeper.online()

				fresh := s.edge("fresh")
				fresh.awaitBytes("ann", 111)
				if fresh.Revision() != want || keeper.Revision() != want || fresh.ByName("removed") != nil {
					t.Errorf("a new edge has %d users, and the keeper %d", fresh.Len(), keeper.Len())
				}
			})
		}
	}
}

func TestARestartGoesOnFromItsCheckpoint(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	a := s.edge("a")
	a.add(record.User{Name: "ann"})
	a.stop()
	// An edge that read everything again would find this row.
	_, value := encodeUser(&store.User{User: record.User{Name: "ann", Disabled: true}, Version: 1 << 52})
	check(t, s.HSet(t.Context(), "{test:v1}:rows", "u ann", value).Err())
	a = lone(t, a.path).join(s.url(), "a")
	a.connect("ann", 1, reason.None)
	s.edge("b").connect("ann", 1, reason.Disabled)
}

func TestWithoutRedisUsersAreServedAndChangesRefused(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	a, b := s.edge("a"), s.edge("b")
	a.add(record.User{Name: "ann"})
	a.stop()
	s.kill()
	a = lone(t, a.path).joinWith(s.url(), "a", 0)
	a.move("ann", 5)
	if err := a.Delete(t.Context(), "ann", ""); !errors.Is(err, users.ErrFleet) || !strings.Contains(err.Error(), "nothing was changed") {
		t.Errorf("got %v", err)
	}
	s.start()
	b.awaitBytes("ann", 5)
}

func TestAFailingStoreHoldsUpNoRevocationAndMissesNothing(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	a, b := s.edge("a"), s.edge("b")
	a.add(record.User{Name: "ann"})
	c := b.connect("ann", 1, reason.None)
	check(t, os.Rename(b.path, b.path+".away"))
	check(t, a.Delete(t.Context(), "ann", ""))
	a.add(record.User{Name: "bob"})
	wantCut(t, c, reason.Removed)
	if b.online().StoreError() == nil {
		t.Fatal("the store did not fail")
	}
	check(t, os.Rename(b.path+".away", b.path))
	eventually(t, "the store works", func() bool { return b.Flush() == nil })
	b.stop()
	if b = lone(t, b.path); b.Revision() != a.Revision() {
		t.Errorf("the store has %d users at another revision", b.Len())
	}
}
