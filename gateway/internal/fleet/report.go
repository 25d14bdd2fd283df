package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"mmgate/gateway/internal/users/store"
)

const (
	keepDays  = 400                // of usage by day; each edge's store keeps its own for good
	keepEdges = 7 * 24 * time.Hour // for which a dead edge is listed
)

func oldestDay() store.Day { return store.DayOf(time.Now()) - keepDays + 1 }

func (f *Fleet) dayKey(day store.Day) string { return f.key("usage:" + day.String()) }

// Edge is one host of the fleet.
type Edge struct {
	Name  string
	Self  bool
	Alive bool
	Seen  time.Time // by Redis's clock
	Info  []byte    // what its Options.Info last gave
}

type edgeRow struct {
	Name   string `json:"name"`
	Member string `json:"member"`
	Info   []byte `json:"info,omitempty"`
}

// Edges lists the hosts by name, with those that have stopped in the last week.
func (f *Fleet) Edges(ctx context.Context) ([]Edge, error) {
	if err := f.Status().Err; err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	pipe := f.client.Pipeline()
	rows, alive := pipe.HGetAll(ctx, f.key("edges")), pipe.ZRangeWithScores(ctx, f.key("alive"), 0, -1)
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, f.explain(err)
	}
	now, err := f.client.Time(ctx).Result()
	if err != nil {
		return nil, f.explain(err)
	}
	origin, _ := f.dir.Store().Origin() // then no edge is marked as this one
	var edges []Edge
	for edgeOrigin, value := range rows.Val() {
		head, body, _ := strings.Cut(value, " ")
		ms, err := strconv.ParseInt(head, 10, 64)
		var r edgeRow
		malformed := json.Unmarshal([]byte(body), &r)
		if err != nil || malformed != nil || now.Sub(time.UnixMilli(ms)) > keepEdges {
			f.client.HDel(ctx, f.key("edges"), edgeOrigin) // or the next call does
			continue
		}
		lives := slices.ContainsFunc(alive.Val(), func(z redis.Z) bool {
			return z.Member == r.Member && now.Sub(time.UnixMilli(int64(z.Score))) < deadAfter
		})
		edges = append(edges, Edge{Name: r.Name, Self: edgeOrigin == origin, Alive: lives, Seen: time.UnixMilli(ms), Info: r.Info})
	}
	return withoutReplaced(edges), nil
}

// withoutReplaced sorts the edges, and drops a dead one whose name a later one has.
func withoutReplaced(edges []Edge) (kept []Edge) {
	slices.SortFunc(edges, func(a, b Edge) int { return cmp.Or(cmp.Compare(a.Name, b.Name), b.Seen.Compare(a.Seen)) })
	for i, e := range edges {
		if e.Alive || i == 0 || edges[i-1].Name != e.Name {
			kept = append(kept, e)
		}
	}
	return kept
}

// Usage answers q from the history of all edges. Traffic of another user who has
// the same name elsewhere is reported apart, with " (clash)" after the name.
func (f *Fleet) Usage(ctx context.Context, q store.Query) ([]store.Usage, error) {
	_ = f.dir.Flush() // a failure has been reported, and the rest can still be read
	if _, err := f.CatchUp(ctx); err != nil {
		return nil, err
	}
	days, err := f.daily.days(ctx, q)
	if err != nil {
		return nil, f.explain(err)
	}
	report := store.Report{Query: q}
	for _, d := range days {
		rows, err := f.daily.read(ctx, d)
		if err != nil {
			return nil, f.explain(err)
		}
		for field, value := range rows {
			if u, ok := decodeUsage(d.day, field, value); ok {
				if f.dir.Replica().Foreign(u.Name, u.Slot) {
					u.Name += " (clash)"
				}
				report.Add(u)
			}
		}
	}
	return report.Rows(), nil
}

// readHash goes page by page, since reading a large hash at once would stall the fleet.
func (f *Fleet) readHash(ctx context.Context, key string) (map[string]string, error) {
	rows := map[string]string{}
	for cursor := uint64(0); ; {
		page, next, err := f.client.HScan(ctx, key, cursor, "", pageSize).Result()
		for ; len(page) >= 2; page = page[2:] {
			rows[page[0]] = page[1]
		}
		if cursor = next; cursor == 0 || err != nil {
			return rows, err
		}
	}
}
