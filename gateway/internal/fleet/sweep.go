package fleet

import (
	"context"
	_ "embed" // for the script
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"mmgate/gateway/internal/users/store"
)

// keepRemoved is the least time for which Redis keeps the tombstone and the totals of a removed
// name. The most is twice that. The edges' stores keep them for good.
const keepRemoved = 30 * 24 * time.Hour

//go:embed sweep.lua
var sweepSource string

var sweepScript = redis.NewScript(sweepSource)

// sweep drops from Redis the rows of names that were removed long ago.
func (f *Fleet) sweep(ctx context.Context) error {
	cutoff, err := f.sweepCutoff(ctx)
	if err != nil || cutoff == f.swept {
		return err
	}
	origin, err := f.dir.Store().Origin()
	if err != nil {
		return err
	}
	// Totals go first, since it is the tombstone that condemns them.
	for _, kind := range []string{"t", "u"} {
		for after := 0.0; ; {
			page, err := f.client.ZRangeByScoreWithScores(ctx, f.key("log"), &redis.ZRangeBy{
				Min: fmt.Sprintf("(%.0f", after), Max: strconv.FormatInt(cutoff, 10), Count: pageSize,
			}).Result()
			if err != nil {
				return err
			}
			if len(page) == 0 {
				break
			}
			args := append([]any{cutoff}, f.unserved(page, kind, origin)...)
			if err := sweepScript.Run(ctx, f.client, []string{f.key("rows"), f.key("log")}, args...).Err(); err != nil {
				return err
			}
			after = page[len(page)-1].Score
		}
	}
	f.swept = cutoff
	return nil
}

// unserved returns sweep.lua's arguments for the rows of one kind whose name this edge does not serve.
func (f *Fleet) unserved(page []redis.Z, kind, origin string) (args []any) {
	for _, z := range page {
		field, _ := z.Member.(string)
		name, ok := strings.CutPrefix(field, kind+" ")
		var slot string
		if kind == "t" {
			slot, name, _ = strings.Cut(name, " ")
		}
		if ok && f.dir.ByName(name) == nil {
			args = append(args, field, "u "+name, strings.HasPrefix(slot, origin))
		}
	}
	return args
}

// sweepCutoff returns a place in the log that is at least keepRemoved old. The log has no times, so
// the field "#sweep" notes where its end was at one time, and the place noted before that.
func (f *Fleet) sweepCutoff(ctx context.Context) (cutoff int64, err error) {
	now, err := f.client.Time(ctx).Result()
	if err != nil {
		return 0, err
	}
	var state struct {
		Sweep string `redis:"#sweep"`
		End   int64  `redis:"#seq"`
	}
	if err := f.client.HMGet(ctx, f.key("rows"), "#sweep", "#seq").Scan(&state); err != nil {
		return 0, err
	}
	var at, endThen int64
	_, _ = fmt.Sscan(state.Sweep, &at, &endThen, &cutoff) // all zero the first time
	if now.Sub(time.Unix(at, 0)).Abs() < keepRemoved {
		return cutoff, nil
	}
	return endThen, f.client.HSet(ctx, f.key("rows"), "#sweep", fmt.Sprint(now.Unix(), state.End, endThen)).Err()
}

// repeatRemovals follows a merge of live records. An edge that was away while a tombstone came and
// went sends the user again. Any edge whose store has that tombstone answers with it, in its next
// round. The caller holds turn.
func (f *Fleet) repeatRemovals(live []store.User) {
	refused := slices.DeleteFunc(live, func(u store.User) bool { return f.dir.ByName(u.Name) != nil })
	if len(refused) > 0 {
		tombstones, _ := f.dir.Store().RemovalsAfter(context.Background(), refused) // if the store fails, other edges answer
		f.removals = append(f.removals, tombstones...)
	}
}
