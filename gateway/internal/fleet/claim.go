package fleet

import (
	"context"
	_ "embed" // for the script
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"mmgate/gateway/internal/replay"
)

const (
	// Claims leave in batches, at most one each flightGap. A lone claim leaves at once.
	flightGap  = 2 * time.Millisecond
	maxBatch   = 512
	maxFlights = 32
	maxQueued  = 8192

	// maxOwed is how many handshakes are kept for Redis while it does not answer.
	maxOwed = 65536

	minPin   = 10 * time.Minute
	keepSeen = 7 * 24 * time.Hour
	keptSeen = replay.MinKept - 1 // Redis packs a set tightly up to 128 entries
	stamps   = 1 << 20            // as in claim.lua
)

//go:embed claim.lua
var claimSource string

var claimScript = redis.NewScript(claimSource)

type claim struct {
	entry replay.Entry
	at    time.Time
	done  func(fresh bool)
}

// claims asks Redis about handshakes.
type claims struct {
	fleet   *Fleet
	flights chan struct{} // holds a token for each batch under way
	wake    chan struct{}

	mu     sync.Mutex
	open   bool
	queued []claim
	owed   []claim // let in without Redis, which has yet to hear of them

	judged, unchecked atomic.Int64
}

func newClaims(f *Fleet) *claims {
	return &claims{fleet: f, open: true, flights: make(chan struct{}, maxFlights), wake: make(chan struct{}, 1)}
}

// Claim asks whether a handshake that has matched a user is new to the fleet. It
// never blocks. done is called once, from any goroutine and perhaps before Claim
// returns. With no answer within Options.ReplayWait, the handshake counts as fresh.
func (f *Fleet) Claim(e replay.Entry, done func(fresh bool)) {
	c := f.claims
	up, wait := f.status.Load().Err == nil, f.opts.ReplayWait > 0
	c.mu.Lock()
	if up = up && wait && c.open && len(c.queued) < maxQueued; up {
		c.queued = append(c.queued, claim{e, time.Now(), done})
	}
	first := up && len(c.queued) == 1
	c.mu.Unlock()
	if first {
		c.ring()
	} else if !up {
		c.owe([]claim{{entry: e}})
		c.unchecked.Add(1)
		done(true)
	}
}

func (c *claims) ring() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *claims) owe(batch []claim) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, cl := range batch[:min(len(batch), maxOwed-len(c.owed))] {
		c.owed = append(c.owed, claim{entry: cl.entry})
	}
}

func (c *claims) run(ctx context.Context) {
	gap := min(flightGap, c.fleet.opts.ReplayWait/4)
	for open := true; open; time.Sleep(gap) {
		select {
		case <-ctx.Done():
			open = false
		case <-c.wake:
		}
		c.mu.Lock()
		queued := c.queued
		c.queued, c.open = nil, open
		c.mu.Unlock()
		for batch := range slices.Chunk(queued, maxBatch) {
			c.launch(batch)
		}
	}
}

// makeUp tells Redis of some of the handshakes that it has missed.
func (c *claims) makeUp() {
	c.mu.Lock()
	n := min(len(c.owed), 4*maxBatch)
	owed := c.owed[:n:n]
	if c.owed = c.owed[n:]; len(c.owed) == 0 {
		c.owed = nil
	}
	c.mu.Unlock()
	for batch := range slices.Chunk(owed, maxBatch) {
		c.launch(batch)
	}
}

// launch sends a batch on its way. Either all its claims wait for an answer, or none does.
func (c *claims) launch(batch []claim) {
	var answered atomic.Bool
	answer := func(verdicts []byte) {
		if batch[0].done == nil || answered.Swap(true) {
			return
		}
		for i, cl := range batch {
			if verdicts == nil || verdicts[i] == 0 {
				c.unchecked.Add(1)
			} else {
				c.judged.Add(1)
			}
			cl.done(verdicts == nil || verdicts[i] != '0')
		}
	}
	select {
	case c.flights <- struct{}{}:
	default:
		c.owe(batch)
		answer(nil)
		return
	}
	late := time.AfterFunc(time.Until(batch[0].at.Add(c.fleet.opts.ReplayWait)), func() { answer(nil) })
	go func() {
		verdicts := c.ask(batch)
		<-c.flights
		late.Stop()
		answer(verdicts)
	}()
}

// ask returns the script's verdict on each claim, or 0 where there is none.
func (c *claims) ask(batch []claim) []byte {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	client, size, stamp := c.fleet.client, len(batch), rand.N(stamps)
	if _, ok := client.(*redis.ClusterClient); ok {
		size = 1 // each user's key has a slot of its own
	}
	groups := slices.Collect(slices.Chunk(batch, size))
	cmds := make([]*redis.Cmd, len(groups))
	for _, eval := range []func(context.Context, redis.Scripter, []string, ...any) *redis.Cmd{claimScript.EvalSha, claimScript.Eval} {
		pipe := client.Pipeline()
		for i, group := range groups {
			if cmds[i] == nil || redis.HasErrorPrefix(cmds[i].Err(), "NOSCRIPT") {
				keys, args := c.encode(group, stamp)
				cmds[i] = eval(ctx, pipe, keys, args...)
			}
		}
		if _, err := pipe.Exec(ctx); err == nil {
			break
		}
	}
	verdicts := make([]byte, len(batch))
	for i, group := range groups {
		if text, err := cmds[i].Text(); err == nil && len(text) == len(group) {
			copy(verdicts[i*size:], text)
		} else {
			c.owe(group)
		}
	}
	return verdicts
}

func (c *claims) encode(group []claim, stamp int) (keys []string, args []any) {
	prefix, now := c.fleet.opts.Prefix+":"+format+":seen:", time.Now().Unix()
	keys = make([]string, len(group))
	args = append(make([]any, 0, 3+2*len(group)), keptSeen, int64(keepSeen/time.Second), stamp)
	for i, cl := range group {
		keys[i] = prefix + strconv.FormatUint(cl.entry.User, 16)
		args = append(args, binary.BigEndian.AppendUint64(nil, cl.entry.ID), max(int64(cl.entry.Until)-now, int64(minPin/time.Second)))
	}
	return keys, args
}
