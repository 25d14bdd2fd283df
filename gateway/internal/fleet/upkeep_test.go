package fleet

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

const rowsKey = "{test:v1}:rows"

// twoBills returns two edges that have signed for 1 and for 10 bytes, and the keys of that usage.
func twoBills(t *testing.T) (s *server, a, b *edge, days []string) {
	t.Parallel()
	s = newServer(t)
	a, b = s.edge("a"), s.edge("b")
	a.add(record.User{Name: "ann"})
	for e, n := range map[*edge]int{a: 1, b: 10} {
		e.move("ann", n)
		check(t, e.online().daily.audit(t.Context()))
	}
	return s, a, b, s.Keys(t.Context(), "*:usage:*").Val()
}

func TestAVolatilePolicyEvictsNoUsage(t *testing.T) {
	s, a, b, _ := twoBills(t)
	b.stop() // so nobody could put its part back
	check(t, s.Set(t.Context(), "a cache entry", "x", time.Hour).Err())
	check(t, s.ConfigSet(t.Context(), "maxmemory-policy", "volatile-lru").Err())
	check(t, s.ConfigSet(t.Context(), "maxmemory", "1").Err())
	eventually(t, "every key with an expiry is evicted", func() bool { return strings.Contains(s.Info(t.Context(), "keyspace").Val(), "expires=0") })
	check(t, s.ConfigSet(t.Context(), "maxmemory", "0").Err())
	eventually(t, "the edge is in touch", func() bool { return a.Status().Err == nil })
	if got := a.history()["ann"]; got != 11 {
		t.Errorf("the history has %d bytes, want 11", got)
	}
}

func TestAnEvictedDayIsSentAgainBeforeItIsReported(t *testing.T) {
	s, a, _, days := twoBills(t)
	a.daily.refillWait = time.Minute
	check(t, s.Del(t.Context(), days...).Err())
	a.add(record.User{Name: "bob"})
	a.move("bob", 100) // and so the key is there again
	if got := a.history(); got["ann"] != 11 || got["bob"] != 100 {
		t.Errorf("the history is %v", got)
	}
}

func TestAReportRefusesADayThatLacksAnEdge(t *testing.T) {
	s, a, b, days := twoBills(t)
	b.stop()
	check(t, s.Del(t.Context(), days...).Err())
	a.daily.refillWait = 0
	if rows, err := a.Fleet.Usage(t.Context(), store.Query{}); err == nil || !strings.Contains(err.Error(), `edge "b" has not sent`) {
		t.Errorf("got %v, %v", rows, err)
	}
	lone(t, b.path).join(s.url(), "b")
	a.daily.refillWait = time.Minute
	if got := a.history()["ann"]; got != 11 {
		t.Errorf("the history has %d bytes, want 11", got)
	}
}

func TestOldDaysAreDroppedAndTheOthersNeverExpire(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	old, kept := "{test:v1}:usage:"+(oldestDay()-2).String(), "{test:v1}:usage:"+(oldestDay()+2).String()
	for _, key := range []string{old, kept} {
		check(t, s.HSet(t.Context(), key, `["ann","w","s"]`, "1 1 0 0").Err())
		check(t, s.Expire(t.Context(), key, time.Hour).Err()) // as the first release leaves it
	}
	s.edge("a")
	eventually(t, "the keys are tidy", func() bool { return s.Exists(t.Context(), old).Val() == 0 && s.TTL(t.Context(), kept).Val() == -1 })
}

// age makes all rows so far look old, and waits until the edge has swept the names away.
func (s *server) age(e *edge, gone ...string) {
	s.t.Helper()
	ctx := s.t.Context()
	eventually(s.t, "the first sweep is noted", func() bool { return s.HExists(ctx, rowsKey, "#sweep").Val() })
	end := e.online().client.HGet(ctx, rowsKey, "#seq").Val()
	check(s.t, s.HSet(ctx, rowsKey, "#sweep", fmt.Sprint(time.Now().Add(-keepRemoved-time.Hour).Unix(), " ", end, " 0")).Err())
	check(s.t, s.HIncrBy(ctx, rowsKey, "#audits", 1).Err()) // brings the upkeep forward
	eventually(s.t, "the names are swept away", func() bool {
		return !slices.ContainsFunc(append(s.HKeys(ctx, rowsKey).Val(), s.ZRange(ctx, "{test:v1}:log", 0, -1).Val()...), func(field string) bool {
			return slices.Contains(gone, field[strings.LastIndexByte(field, ' ')+1:])
		})
	})
}

func TestNamesRemovedLongAgoLeaveRedis(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	a, left := s.edge("a"), s.edge("left")
	for _, name := range []string{"kept", "gone"} {
		a.add(record.User{Name: name})
		a.move(name, 1)
		left.move(name, 10)
	}
	left.stop()
	check(t, a.Delete(t.Context(), "gone", ""))
	s.age(a, "gone")

	fresh := s.edge("fresh")
	fresh.awaitBytes("kept", 11)
	if fresh.Revision() != a.Revision() || a.Stats().Losses > 0 {
		t.Errorf("a new edge has %d users, and %d losses were seen", fresh.Len(), a.Stats().Losses)
	}
}

func TestAnEdgeThatWasAwayStillLearnsOfASweptRemoval(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	a, away := s.edge("a"), s.edge("away")
	a.add(record.User{Name: "kept"})
	a.add(record.User{Name: "gone"})
	away.online().stop()
	check(t, a.Delete(t.Context(), "gone", ""))
	s.age(a, "gone")

	away = lone(t, away.path).join(s.url(), "away")
	eventually(t, "the removal arrives", func() bool { return away.ByName("gone") == nil })
	if fresh := s.edge("fresh"); fresh.Len() != 1 || away.Len() != 1 || a.Len() != 1 {
		t.Errorf("the edges have %d, %d and %d users", fresh.Len(), away.Len(), a.Len())
	}
}

// Redis may get to a round after its sender has died, and a snapshot brings back an old list.
func TestADeadProcessThatShowsUpAgainIsNoClone(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	a := s.edge("a")
	before, err := a.Store().Origin()
	check(t, err)
	dead := fmt.Sprintf("%019d.%s", 12345, before)
	for range returnsOfAClone {
		check(t, s.ZAdd(t.Context(), "{test:v1}:alive", redis.Z{Score: float64(time.Now().UnixMilli()), Member: dead}).Err())
		a.online()
	}
	if after, _ := a.Store().Origin(); after != before || s.ZCard(t.Context(), "{test:v1}:alive").Val() != 1 {
		t.Errorf("the origin went from %s to %s, and %v are alive", before, after, s.ZRange(t.Context(), "{test:v1}:alive", 0, -1).Val())
	}
}

func TestANoteTravelsOverTheFleet(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	const note = "paid \"in cash\"\nдо мая"
	s.edge("a").add(record.User{Name: "ann", Note: note})
	if v, err := s.edge("b").View("ann"); err != nil || v.Note != note {
		t.Errorf("the note is %q, %v", v.Note, err)
	}
}
