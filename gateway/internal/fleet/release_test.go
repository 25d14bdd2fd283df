package fleet

import (
	"encoding/hex"
	"encoding/json"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// restore loads the keys that two edges of the first release, commit feeb4f0, left in Redis. It moves
// them under the tests' prefix, and their one day of usage to yesterday, so that it never gets too old.
func (s *server) restore() {
	text, err := os.ReadFile("testdata/v1.json")
	check(s.t, err)
	var keys []struct {
		Key, Type string
		TTL       int64
		Items     []any
	}
	check(s.t, json.Unmarshal(text, &keys))
	rename := strings.NewReplacer("mmgate:", "test:", "2027-01-01", (store.DayOf(time.Now()) - 1).String())
	for _, k := range keys {
		key := rename.Replace(k.Key)
		for i := 0; k.Type == "zset" && i < len(k.Items); i += 2 {
			k.Items[i], k.Items[i+1] = k.Items[i+1], k.Items[i] // ZADD takes the score first
		}
		command := map[string]string{"hash": "HSET", "zset": "ZADD", "list": "RPUSH"}[k.Type]
		check(s.t, s.Do(s.t.Context(), append([]any{command, key}, k.Items...)...).Err())
		if k.TTL > 0 {
			check(s.t, s.Expire(s.t.Context(), key, time.Duration(k.TTL)*time.Second).Err())
		}
	}
}

func TestTheFirstReleasesKeysOpenWhole(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.restore()
	e := s.edge("new")

	ann, err := e.View("ann")
	check(t, err)
	want := record.User{
		Name: "ann", Secret: ann.Secret, Expires: 4073500800, RateDown: 100_000_000,
		MaxConns: record.LimitOf(5), MaxAddrs: record.LimitOf(2), Quota: record.LimitOf(50_000_000_000),
	}
	if ann.User != want || hex.EncodeToString(ann.Secret[:]) != "54b9883a2f7a2f159d80b8f0dea61411" || ann.Used != 248509 {
		t.Errorf("ann is %+v", ann)
	}
	if bob, err := e.View("Боб"); err != nil || !bob.Disabled || bob.Total.Bytes() != 124440 || e.Len() != 2 {
		t.Errorf("of %d users, Боб is %+v: %v", e.Len(), bob, err)
	}
	e.move("ann", 1)
	e.awaitBytes("ann", 248510)
	if got := e.history(); !maps.Equal(got, map[string]int64{"ann": 248510, "Боб": 124440, "gone": 124065}) {
		t.Errorf("the history is %v", got)
	}
	eventually(t, "no key expires", func() bool { return strings.Contains(s.Info(t.Context(), "keyspace").Val(), "expires=0") })
}
