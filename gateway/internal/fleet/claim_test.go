package fleet

import (
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"mmgate/gateway/internal/replay"
)

func (e *edge) fresh(entry replay.Entry) bool {
	result := make(chan bool, 2)
	e.Claim(entry, func(fresh bool) { result <- fresh })
	return <-result
}

func TestEachHandshakeIsFreshAtOneEdge(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	const handshakes = 1500
	var fresh [handshakes]atomic.Int32
	var wg sync.WaitGroup
	for _, e := range []*edge{s.edge("a"), s.edge("b"), s.edge("c")} {
		wg.Add(handshakes)
		go func() {
			for i := range uint64(handshakes) {
				e.Claim(replay.Entry{User: i % 3, ID: i}, func(ok bool) {
					if ok {
						fresh[i].Add(1)
					}
					wg.Done()
				})
			}
		}()
	}
	wg.Wait()
	for i := range fresh {
		if n := fresh[i].Load(); n != 1 {
			t.Fatalf("handshake %d was fresh %d times", i, n)
		}
	}
}

func TestAStalledRedisHoldsNobodyUpAndHearsLater(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	a := lone(t, "").joinWith(s.url(), "a", 20*time.Millisecond).online()
	s.signal(syscall.SIGSTOP)
	if !a.fresh(replay.Entry{ID: 1}) || a.Stats().Unchecked != 1 {
		t.Errorf("the stats are %+v", a.Stats())
	}
	s.kill()
	eventually(t, "the edge knows", func() bool { return a.Status().Err != nil })
	if !a.fresh(replay.Entry{ID: 2}) {
		t.Error("refused without Redis")
	}
	s.start()
	eventually(t, "Redis has both", func() bool { return s.ZCard(t.Context(), "test:v1:seen:0").Val() == 2 })
	if b := s.edge("b"); b.fresh(replay.Entry{ID: 1}) || b.fresh(replay.Entry{ID: 2}) || !b.fresh(replay.Entry{ID: 3}) {
		t.Error("another edge judges wrongly")
	}
	a.stop()
	if !a.fresh(replay.Entry{ID: 4}) {
		t.Error("refused after Close")
	}
}

func TestOnlyAUsersOwnOldHandshakesMakeRoom(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	a := s.edge("a")
	for i := range 200 {
		old := redis.Z{Score: float64(i), Member: i}
		check(t, s.ZAdd(t.Context(), "test:v1:seen:1", old).Err())
		check(t, s.ZAdd(t.Context(), "test:v1:seen:2", old).Err())
	}
	a.fresh(replay.Entry{User: 1, ID: 1})
	one, two := s.ZCard(t.Context(), "test:v1:seen:1").Val(), s.ZCard(t.Context(), "test:v1:seen:2").Val()
	if ttl := s.TTL(t.Context(), "test:v1:seen:1").Val(); one != keptSeen || two != 200 || ttl <= 0 {
		t.Errorf("the users have %d and %d entries, for %v", one, two, ttl)
	}
}

func TestARepeatedCallKnowsItsOwnHandshake(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	a := s.edge("a")
	for i, c := range []struct {
		stamp int
		want  string
	}{{stamps - 1, "1"}, {stamps - 1, "1"}, {stamps - 2, "0"}} {
		keys, args := a.seenArgs([]replay.Entry{{ID: 1}}, c.stamp)
		if got, err := seenScript.Run(t.Context(), s, keys, args...).Text(); got != c.want {
			t.Errorf("call %d got %q, %v", i, got, err)
		}
	}
}
