package fleet

import (
	"context"
	_ "embed" // for the script
	"encoding/binary"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"mmgate/gateway/internal/replay"
)

const (
	minPin   = 10 * time.Minute
	keepSeen = 7 * 24 * time.Hour
	keptSeen = replay.MinKept - 1 // Redis packs a set tightly up to 128 entries
	stamps   = 1 << 20            // as in seen.lua
)

// A verdict is one of these, or else the handshake is fresh.
const (
	noVerdict = 0
	replayed  = '0'
)

//go:embed seen.lua
var seenSource string

var seenScript = redis.NewScript(seenSource)

// enter adds handshakes to those that the fleet has seen, and returns a verdict on each.
func (f *Fleet) enter(ctx context.Context, entries []replay.Entry) []byte {
	verdicts, stamp := make([]byte, len(entries)), rand.N(stamps)
	if _, ok := f.client.(*redis.ClusterClient); !ok {
		keys, args := f.seenArgs(entries, stamp)
		text, _ := seenScript.Run(ctx, f.client, keys, args...).Text() // rounds report a failure
		copy(verdicts, text)
		return verdicts
	}
	// In a cluster each user's key has a slot, and so a call, of its own.
	cmds := make([]*redis.Cmd, len(entries))
	for _, eval := range []func(context.Context, redis.Scripter, []string, ...any) *redis.Cmd{seenScript.EvalSha, seenScript.Eval} {
		pipe := f.client.Pipeline()
		for i, cmd := range cmds {
			if cmd == nil || redis.HasErrorPrefix(cmd.Err(), "NOSCRIPT") {
				keys, args := f.seenArgs(entries[i:i+1], stamp)
				cmds[i] = eval(ctx, pipe, keys, args...)
			}
		}
		if _, err := pipe.Exec(ctx); err == nil {
			break
		}
	}
	for i, cmd := range cmds {
		text, _ := cmd.Text()
		copy(verdicts[i:i+1], text)
	}
	return verdicts
}

func (f *Fleet) seenArgs(entries []replay.Entry, stamp int) (keys []string, args []any) {
	prefix, now := f.opts.Prefix+":"+format+":seen:", time.Now().Unix()
	keys = make([]string, len(entries))
	args = append(make([]any, 0, 3+2*len(entries)), keptSeen, int64(keepSeen/time.Second), stamp)
	for i, e := range entries {
		keys[i] = prefix + strconv.FormatUint(e.User, 16)
		args = append(args, binary.BigEndian.AppendUint64(nil, e.ID), max(int64(e.Until)-now, int64(minPin/time.Second)))
	}
	return keys, args
}
