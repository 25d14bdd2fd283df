package fleet

import (
	"context"
	_ "embed" // for the scripts
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	"mmgate/gateway/internal/users"
	"mmgate/gateway/internal/users/store"
)

const (
	pageSize = 1000 // rows of each kind in one round, so that Redis is never busy for long
	noMark   = -1   // the round proposes nothing
)

//go:embed round.lua
var roundSource string

var roundScript = redis.NewScript(roundSource)

// request is what round.lua calls ask.
type request struct {
	Witness string `json:"witness"` // Redis must have seen this line of rounds
	Seen    int64  `json:"seen"`    // up to this beat
	Line    string `json:"line"`
	Beat    int64  `json:"beat"`
	Cursor  int64  `json:"cursor"`
	Limit   int    `json:"limit"`
	Mark    int64  `json:"mark"`

	Member       string `json:"member"`
	Dead         int64  `json:"dead"` // milliseconds
	Told         int64  `json:"told"`
	Announcement string `json:"news"`
	Origin       string `json:"box"`
	Edge         string `json:"edge"`
}

// answer is what round.lua returns.
type answer struct {
	result             string
	cursor, mark, told int64 // after "lost", cursor is the last beat that Redis has
	behind             bool  // more rows wait
	missed             bool  // an announcement was dropped before this edge read it
	absent             bool  // this process was not counted as alive

	values, members, heard []string

	audits int64 // how many times a report has asked the edges to check the history
	purged int64 // the latest place in the log from which a tombstone was dropped
}

func readAnswer(reply []any) (a answer) {
	reply = append(reply, make([]any, max(12-len(reply), 0))...)
	number := func(i int) int64 { n, _ := reply[i].(int64); return n }
	texts := func(i int) (all []string) {
		list, _ := reply[i].([]any)
		for _, v := range list {
			if s, ok := v.(string); ok {
				all = append(all, s)
			}
		}
		return all
	}
	a.result, _ = reply[0].(string)
	a.cursor, a.mark, a.told = number(1), number(2), number(3)
	a.behind, a.missed, a.absent = number(4) != 0, number(5) != 0, number(6) != 0
	a.values, a.members, a.heard = texts(7), texts(8), texts(9)
	a.audits, a.purged = number(10), number(11)
	return a
}

// CatchUp exchanges rows until neither side has more. While rounds fail it fails at once.
func (f *Fleet) CatchUp(ctx context.Context) (mark int64, err error) { return f.catchUp(ctx, false) }

func (f *Fleet) catchUp(ctx context.Context, evenIfDown bool) (mark int64, err error) {
	for {
		if err := f.Status().Err; err != nil && !evenIfDown {
			return 0, err
		}
		if mark, more, err := f.exchange(ctx, evenIfDown); err != nil || !more {
			return mark, err
		}
	}
}

// exchange runs a round with the store's next rows.
func (f *Fleet) exchange(ctx context.Context, evenIfDown bool) (mark int64, more bool, err error) {
	f.turn.Lock()
	defer f.turn.Unlock()
	if err := f.Status().Err; err != nil && !evenIfDown {
		return 0, false, err
	}
	p := &f.progress
	p.rereadUnsaved(f.dir)
	out, more, unread := f.dir.Store().Outbox(ctx, p.last().Outbox, pageSize, p.relaying)
	if unread != nil { // the directory reports that; the fleet's changes must still arrive
		out, more = store.Changes{Rev: p.last().Outbox}, false
	}
	removals := len(f.removals)
	out.Users = append(out.Users, f.removals...)
	a, err := f.round(ctx, noMark, &out)
	if a.result == "ok" {
		f.removals = slices.Delete(f.removals, 0, removals)
		p.relaying = p.relaying && (more || unread != nil)
	}
	restarted := p.last().Outbox < out.Rev
	return a.mark, more || a.behind || restarted || a.result == "lost", err
}

// Propose stores the rows, unless any user has changed since mark.
func (f *Fleet) Propose(ctx context.Context, mark int64, rows []store.User) (int64, error) {
	if mark == noMark {
		return 0, users.ErrStale
	}
	f.turn.Lock()
	defer f.turn.Unlock()
	// A caller who hangs up now must not leave the outcome unknown.
	a, err := f.round(context.WithoutCancel(ctx), mark, &store.Changes{Rev: f.progress.last().Outbox, Users: rows})
	switch {
	case err != nil:
		return 0, err
	case a.result == "ok":
		return a.mark, nil
	case a.result == "repeat":
		return noMark, nil
	}
	return 0, users.ErrStale
}

// round sends out, and takes in what comes back. The caller holds turn.
func (f *Fleet) round(ctx context.Context, mark int64, out *store.Changes) (answer, error) {
	req := request{Limit: pageSize, Mark: mark}
	f.progress.fill(&req)
	f.gossip.fill(&req, &f.opts)
	a, err := f.send(ctx, &req, out)
	if a.result != "ok" {
		f.gossip.interrupted(req.Announcement != "", err != nil || a.result == "lost")
	}
	switch {
	case err != nil:
		if cluster, ok := f.client.(*redis.ClusterClient); ok {
			cluster.ReloadState(ctx) // a replica may have taken over
		}
		if err = f.explain(err); ctx.Err() == nil {
			f.report(err)
		}
		return a, err
	case a.result == "lost":
		f.losses.Add(1)
		f.opts.Log.Warn("Redis has lost rows, in a restart or a failover; filling it from this host's store")
		f.progress.rewind(a.cursor)
		f.daily.started = false // the list of signers may be gone
		clear(f.suspects)       // a snapshot brings back processes that were removed
	case a.result == "ok":
		f.progress.advance(&req, a.cursor, out.Rev, f.merge(a.values), a.behind)
		f.progress.notePurge(&req, a.purged)
		f.daily.noteRound(a.audits, out.Usage)
		f.gossip.hear(&a)
		f.dropDeadProcesses(ctx, a.members)
		f.edges.Store(int64(len(a.members)))
	}
	f.report(nil)
	return a, nil
}

func (f *Fleet) send(ctx context.Context, req *request, out *store.Changes) (answer, error) {
	ask, err := json.Marshal(req)
	if err != nil {
		return answer{}, err
	}
	keys := []string{f.key("rows"), f.key("log"), f.key("alive"), f.key("edges"), f.key("news")}
	args := []any{ask}
	for i := range out.Users {
		field, value := encodeUser(&out.Users[i])
		args = append(args, 1, field, value)
	}
	for i := range out.Totals {
		field, value := encodeTotals(&out.Totals[i])
		args = append(args, 1, field, value)
	}
	for i, oldest := 0, oldestDay(); i < len(out.Usage); i++ {
		if u := &out.Usage[i]; u.Day >= oldest {
			key := f.dayKey(u.Day)
			at := slices.Index(keys, key)
			if at < 0 {
				at, keys = len(keys), append(keys, key)
			}
			field, value := encodeUsage(u)
			args = append(args, at+1, field, value)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reply, err := roundScript.Run(ctx, f.client, keys, args...).Slice()
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("no answer within %v", timeout)
	}
	return readAnswer(reply), err
}

// merge applies rows, and reports whether the store has them too.
func (f *Fleet) merge(values []string) (saved bool) {
	if len(values) == 0 {
		return true
	}
	var in store.Changes
	var fault error
	for _, value := range values {
		if err := decodeRow(value, &in); err != nil {
			fault = err
		}
	}
	if fault != nil {
		f.opts.Log.Warn("passed over rows in Redis that no edge would write", "last", fault)
	}
	live := slices.DeleteFunc(slices.Clone(in.Users), func(u store.User) bool { return u.Deleted })
	saved = f.dir.Replica().Merge(in.Users, in.Totals, f.progress.rereading) == nil
	f.repeatRemovals(live)
	return saved
}
