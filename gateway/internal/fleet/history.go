package fleet

import (
	"context"
	"crypto/rand"
	_ "embed" // for the script
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"mmgate/gateway/internal/users/store"
)

// ErrEvicted means that Redis answers, but lacks part of a day's usage.
var ErrEvicted = errors.New("the fleet's Redis has dropped the usage")

// Each day's usage is one hash. It has no expiry, so a volatile-* policy leaves it alone, but an
// allkeys-* policy may evict it, and later rounds would then make a new one that looks whole.
//
// So an edge that has sent all it has of a day signs the hash, in the field "#from ORIGIN", and is
// listed in the field "#usage DAY" of the rows. An edge that misses its signature sends the day
// again, and a report that misses a listed one does not answer. If the rows are lost with the
// list, every edge sends everything again anyway.

const (
	signaturePrefix = "#from "
	signed          = "own" // as in sign.lua
	signedByCopy    = "copy"

	// refillWait is how long a report waits for the edges to send a day again.
	refillWait = 10 * time.Second
)

//go:embed sign.lua
var signSource string

var signScript = redis.NewScript(signSource)

func signersField(day store.Day) string { return "#usage " + day.String() }

// history keeps the usage by day in Redis whole.
type history struct {
	fleet *Fleet
	due   chan struct{} // an audit should not wait for its turn

	refillWait time.Duration // tests shorten it

	audits  int64        // as the last round gave it; guarded by Fleet.turn
	started bool         // a round has succeeded since the start or the last loss; guarded by Fleet.turn
	newest  atomic.Int32 // the latest day that this edge has signed

	auditing  sync.Mutex
	expiredTo store.Day // only runUpkeep uses it
}

// noteRound brings the next audit forward at the start, when a report asks for it, and on a new day.
func (h *history) noteRound(audits int64, sent []store.Usage) {
	newest, latest := store.Day(h.newest.Load()), store.DayOf(time.Now())+1
	newDay := slices.ContainsFunc(sent, func(u store.Usage) bool { return u.Day > newest && u.Day <= latest })
	if !h.started || audits != h.audits || newDay {
		select {
		case h.due <- struct{}{}:
		default:
		}
	}
	h.started, h.audits = true, audits
}

// audit sends every day of this host's store that Redis does not hold with its signature.
func (h *history) audit(ctx context.Context) error {
	h.auditing.Lock()
	defer h.auditing.Unlock()
	f := h.fleet
	origin, err := f.dir.Store().Origin()
	if err != nil {
		return err
	}
	days, err := f.dir.Store().UsageDays(ctx, oldestDay(), store.DayOf(time.Now())+1)
	if err != nil || len(days) == 0 {
		return err
	}
	pipe := f.client.Pipeline()
	signatures, signers := make([]*redis.SliceCmd, len(days)), make([]*redis.SliceCmd, len(days))
	for i, day := range days {
		signatures[i] = pipe.HMGet(ctx, f.dayKey(day), signaturePrefix+origin)
		signers[i] = pipe.HMGet(ctx, f.key("rows"), signersField(day))
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return err
	}
	for i, day := range slices.Backward(days) {
		list, _ := signers[i].Val()[0].(string)
		listed := slices.Contains(strings.Fields(list), origin)
		if listed && signatures[i].Val()[0] == signed {
			continue
		}
		if listed {
			f.opts.Log.Warn("Redis has dropped a day's usage, and gets this host's part again; give it more memory, or set maxmemory-policy to noeviction",
				"day", day.String())
		}
		if err := h.send(ctx, day, origin); err != nil {
			return fmt.Errorf("send the usage of %v: %w", day, err)
		}
	}
	h.newest.Store(int32(days[len(days)-1]))
	return nil
}

// send gives Redis this store's rows of one day, and signs for them.
func (h *history) send(ctx context.Context, day store.Day, origin string) error {
	f, attempt := h.fleet, rand.Text()
	// If this mark is gone at the end, so are some of the rows.
	if err := f.client.HSet(ctx, f.dayKey(day), signaturePrefix+origin, attempt).Err(); err != nil {
		return err
	}
	args := []any{signersField(day), attempt, origin}
	for after := (store.Usage{Day: day}); ; {
		rows, err := f.dir.Store().UsageAfter(ctx, after, pageSize)
		if err != nil {
			return err
		}
		if len(rows) == 0 {
			return signScript.Run(ctx, f.client, []string{f.key("rows"), f.dayKey(day)}, args...).Err()
		}
		for _, row := range rows { // a restored or cloned store has rows of earlier origins
			if from, _, _ := strings.Cut(row.Slot, "."); !slices.Contains(args[2:], any(from)) {
				args = append(args, from)
			}
		}
		if err := h.sendPage(ctx, rows); err != nil {
			return err
		}
		after = rows[len(rows)-1]
	}
}

func (h *history) sendPage(ctx context.Context, rows []store.Usage) error {
	f := h.fleet
	f.turn.Lock()
	defer f.turn.Unlock()
	a, err := f.round(ctx, noMark, &store.Changes{Rev: f.progress.last().Outbox, Usage: rows})
	if err == nil && a.result != "ok" {
		return errors.New("rows were lost meanwhile")
	}
	return err
}

// expire, once a day, drops the days that are too old, and takes off the others any expiry that an
// edge of the first release has set.
func (h *history) expire(ctx context.Context) error {
	f := h.fleet
	now, err := f.client.Time(ctx).Result()
	if err != nil {
		return err
	}
	oldest := min(oldestDay(), store.DayOf(now)-keepDays+1) // one clock that jumps ahead must delete nothing
	if oldest == h.expiredTo {
		return nil
	}
	pipe := f.client.Pipeline()
	for i := range store.Day(keepDays) {
		pipe.HDel(ctx, f.key("rows"), signersField(oldest-1-i))
		pipe.Unlink(ctx, f.dayKey(oldest-1-i))
		pipe.Persist(ctx, f.dayKey(oldest+i))
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return err
	}
	h.expiredTo = oldest
	return nil
}

// A listedDay is a day with the origins that must have signed it.
type listedDay struct {
	day     store.Day
	signers []string
}

// days returns the days of q that have any usage, or should have.
func (h *history) days(ctx context.Context, q store.Query) (days []listedDay, err error) {
	f := h.fleet
	first, last := max(q.From, oldestDay()), store.DayOf(time.Now())+1 // another edge's clock may be ahead
	if q.To != 0 {
		last = min(last, q.To)
	}
	pipe := f.client.Pipeline()
	var exists []*redis.IntCmd
	var signers []*redis.SliceCmd
	for day := first; day <= last; day++ {
		exists = append(exists, pipe.Exists(ctx, f.dayKey(day)))
		signers = append(signers, pipe.HMGet(ctx, f.key("rows"), signersField(day)))
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, err
	}
	for i := range exists {
		if list, _ := signers[i].Val()[0].(string); list != "" || exists[i].Val() > 0 {
			days = append(days, listedDay{first + store.Day(i), strings.Fields(list)})
		}
	}
	return days, nil
}

// read returns a day's hash, once it has every signature.
func (h *history) read(ctx context.Context, d listedDay) (map[string]string, error) {
	f := h.fleet
	var giveUp time.Time
	for {
		rows, err := f.readHash(ctx, f.dayKey(d.day))
		if err != nil {
			return nil, err
		}
		missing, err := h.unsigned(ctx, d, rows)
		switch {
		case err != nil || missing == "":
			return rows, err
		case giveUp.IsZero():
			err = errors.Join(f.client.HIncrBy(ctx, f.key("rows"), "#audits", 1).Err(), h.audit(ctx))
			giveUp = time.Now().Add(h.refillWait)
		case time.Now().After(giveUp):
			err = fmt.Errorf("%w of %v, and %s has not sent its part again; start that edge and try again, "+
				"or add up mmgate stats of each edge for that day; set maxmemory-policy to noeviction", ErrEvicted, d.day, h.nameOf(ctx, missing))
		}
		if err != nil {
			return nil, err
		}
		time.Sleep(roundEvery)
	}
}

// unsigned returns an origin whose signature was not in the rows that were read, or has gone since.
func (h *history) unsigned(ctx context.Context, d listedDay, rows map[string]string) (origin string, err error) {
	for _, origin := range d.signers {
		if s := rows[signaturePrefix+origin]; s != signed && s != signedByCopy {
			return origin, nil
		}
		now, err := h.fleet.client.HMGet(ctx, h.fleet.dayKey(d.day), signaturePrefix+origin).Result()
		if err != nil || now[0] == nil {
			return origin, err
		}
	}
	return "", nil
}

func (h *history) nameOf(ctx context.Context, origin string) string {
	_, body, _ := strings.Cut(h.fleet.client.HGet(ctx, h.fleet.key("edges"), origin).Val(), " ")
	var r edgeRow
	if json.Unmarshal([]byte(body), &r) != nil {
		return "an edge that has left"
	}
	return fmt.Sprintf("edge %q", r.Name)
}
