// Package fleet shares users, usage, limits and seen handshakes between edges, through Redis.
//
// Each edge serves from its own store. Redis is where their rows meet: five times
// a second an edge runs one script, a round, that takes its new rows and returns
// those of the others. Rows carry versions and the higher one wins, so any row may
// be sent again, and whatever Redis loses the edges put back.
//
// Locks, outermost first: the Directory's lock on changes, Fleet.turn, the Directory's others.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"mmgate/gateway/internal/users"
	"mmgate/gateway/internal/users/store"
)

const (
	// format is in every key. Releases that share it add only fields and kinds of
	// row, which older ones keep or pass over.
	format = "v1"

	roundEvery  = 200 * time.Millisecond
	timeout     = 5 * time.Second  // for any answer but that to a claim
	startWait   = 2 * time.Second  // for the first round, before the edge serves without it
	leaveWait   = 30 * time.Second // for the last rounds, while each succeeds
	upkeepEvery = time.Minute
)

var errNotYet = errors.New("no answer yet")

// Options says which fleet to join.
type Options struct {
	URL        string
	CAFile     string // trusted in place of the system's authorities
	Prefix     string // of every key
	Name       string // of this edge
	ReplayWait time.Duration

	// Info describes this edge to the others, in a few kilobytes. It is called
	// about once a second, and may be nil.
	Info func() []byte

	Log *slog.Logger
}

// Fleet is one process's membership. Its methods may be called from any goroutine.
type Fleet struct {
	opts   Options
	dir    *users.Directory
	client redis.UniversalClient
	status atomic.Pointer[Status]
	claims *claims

	turn     sync.Mutex // one round at a time; guards the next four
	progress progress
	gossip   gossip
	suspects map[string]suspect
	removals []store.User // tombstones for the next round

	daily history
	swept int64 // the cutoff of the last sweep; only runUpkeep uses it

	edges, losses atomic.Int64

	stop context.CancelFunc
	done sync.WaitGroup
}

// Status says whether this edge is in touch with Redis.
type Status struct {
	Name   string    // of this edge
	Server string    // the URL, without passwords
	Err    error     // nil while rounds succeed
	Since  time.Time // when they began to succeed, or to fail
}

// New checks the options and dials nothing. Close must follow.
func New(dir *users.Directory, opts Options) (*Fleet, error) {
	if opts.Log == nil {
		opts.Log = slog.New(slog.DiscardHandler)
	}
	if strings.ContainsAny(opts.Prefix, "{}") {
		return nil, errors.New("fleet.prefix must not hold { or }")
	}
	client, server, err := newClient(opts.URL, opts.CAFile)
	if err != nil {
		return nil, err
	}
	f := &Fleet{opts: opts, dir: dir, client: client, suspects: map[string]suspect{}}
	f.daily.fleet, f.daily.due, f.daily.refillWait = f, make(chan struct{}, 1), refillWait
	f.claims = &claims{fleet: f, waiting: make(chan *batch, maxWaiting)}
	f.status.Store(&Status{Name: opts.Name, Server: server, Err: errNotYet, Since: time.Now()})
	return f, nil
}

// key returns the name of a key that rounds use. In a cluster they share a slot.
func (f *Fleet) key(name string) string { return "{" + f.opts.Prefix + ":" + format + "}:" + name }

// Start makes the directory part of the fleet, whether or not Redis answers.
func (f *Fleet) Start() {
	f.gossip.enter(f.dir)
	ctx := f.attach()
	tried := make(chan struct{})
	f.done.Go(func() { f.runRounds(ctx, sync.OnceFunc(func() { close(tried) })) })
	f.done.Go(func() { f.runJoins(ctx) })
	f.done.Go(func() { f.runUpkeep(ctx) })
	for range maxInFlight {
		f.done.Go(func() { f.claims.runSender(ctx) })
	}
	select {
	case <-tried:
	case <-time.After(startWait):
	}
}

// Visit is Start for a command on a stopped host: it catches up once, and is not
// listed as an edge. If that fails, Status says why and changes are refused.
func (f *Fleet) Visit() { _, _ = f.catchUp(f.attach(), true) }

func (f *Fleet) attach() (ctx context.Context) {
	ctx, f.stop = context.WithCancel(context.Background())
	f.progress.load(f.dir)
	f.dir.Replica().SetFleet(f)
	return ctx
}

func (f *Fleet) runRounds(ctx context.Context, tried func()) {
	for range ticks(ctx, roundEvery) {
		if _, err := f.catchUp(ctx, true); err == nil {
			f.claims.sendUnsent()
		}
		tried()
		f.turn.Lock()
		f.progress.saveIfDue(f.dir)
		f.turn.Unlock()
	}
}

// runJoins gives the fleet any user that this host made while it ran alone.
func (f *Fleet) runJoins(ctx context.Context) {
	for range ticks(ctx, roundEvery) {
		if f.Status().Err == nil && f.dir.StoreError() == nil {
			_ = f.dir.Replica().Join(ctx) // a failure of either has been reported
		}
	}
}

// runUpkeep audits the history and sweeps away removed names. What fails is tried at the next turn.
func (f *Fleet) runUpkeep(ctx context.Context) {
	ticker := time.NewTicker(upkeepEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-f.daily.due:
		}
		if f.Status().Err != nil || f.dir.Replica().Succeeded() {
			continue
		}
		err := errors.Join(f.daily.audit(ctx), f.daily.expire(ctx), f.sweep(ctx))
		if err != nil && ctx.Err() == nil && f.Status().Err == nil {
			f.opts.Log.Warn("the upkeep of the fleet's Redis failed, and will be tried again", "error", err)
		}
	}
}

// ticks yields at once, and then at each interval until ctx ends.
func ticks(ctx context.Context, every time.Duration) func(func() bool) {
	return func(yield func() bool) {
		ticker := time.NewTicker(every)
		defer ticker.Stop()
		for ctx.Err() == nil && yield() {
			select {
			case <-ctx.Done():
			case <-ticker.C:
			}
		}
	}
}

// Close hands over the last of the usage, if Redis answers, and leaves the fleet.
func (f *Fleet) Close() {
	if f.stop != nil {
		f.stop()
		f.claims.close()
		f.done.Wait()
		f.leave()
		f.dir.Replica().SetFleet(nil)
	}
	_ = f.client.Close() // nothing is buffered
}

func (f *Fleet) leave() {
	ctx, cancel := context.WithTimeout(context.Background(), leaveWait)
	defer cancel()
	_ = f.dir.Flush() // a failure has been reported
	_, err := f.CatchUp(ctx)
	if err != nil && f.gossip.member != "" && !f.dir.Replica().Succeeded() {
		f.opts.Log.Warn("the fleet lacks this host's latest usage until it runs again; the store has it", "error", err)
	}
	if err == nil && f.gossip.member != "" {
		f.client.ZRem(ctx, f.key("alive"), f.gossip.member) // or it times out there
	}
	f.turn.Lock()
	defer f.turn.Unlock()
	f.progress.save(f.dir)
}

// Status never waits.
func (f *Fleet) Status() Status { return *f.status.Load() }

// report notes how a round went. The caller holds turn.
func (f *Fleet) report(err error) {
	s := f.Status()
	if err == nil && s.Err == nil {
		return
	}
	changed := err == nil || s.Err == nil || errors.Is(s.Err, errNotYet)
	if changed {
		s.Since = time.Now()
	}
	switch {
	case err == nil:
		f.opts.Log.Info("in touch with the fleet", "redis", s.Server)
	case changed, likelyFix(err) != "" && likelyFix(err) != likelyFix(s.Err): // a timeout can come before the true cause
		f.opts.Log.Error("out of touch with the fleet: users are served from this host's store, and changes are refused", "error", err)
	}
	s.Err = err
	f.status.Store(&s)
}

// explain names the server, and the fix if there is a likely one.
func (f *Fleet) explain(err error) error {
	return fmt.Errorf("%s: %w%s", f.Status().Server, err, likelyFix(err))
}

// likelyFix returns what to add to the error's text, or "".
func likelyFix(err error) string {
	for _, c := range [][2]string{
		{"NOAUTH", "put the password in fleet.redis"},
		{"WRONGPASS", "check the user and the password in fleet.redis"},
		{"NOPERM", "let that Redis user run scripts and use the keys of fleet.prefix"},
		{"MOVED", "this is a cluster, so start fleet.redis with redis+cluster://"},
		{"READONLY", "this is a replica, so name the master or use redis+sentinel://"},
		{"OOM", "raise its maxmemory"},
		{"x509:", "name its authority in fleet.ca_file"},
	} {
		if strings.Contains(err.Error(), c[0]) {
			return "; " + c[1]
		}
	}
	return ""
}

// Stats are the counts since Start.
type Stats struct {
	Edges     int64 // gateway processes alive at the last round
	Losses    int64 // times that Redis was found to have lost rows
	Claims    int64 // handshakes that Redis judged in time
	Unchecked int64 // handshakes let in without its answer
}

// Stats never waits.
func (f *Fleet) Stats() Stats {
	return Stats{f.edges.Load(), f.losses.Load(), f.claims.judged.Load(), f.claims.unchecked.Load()}
}
