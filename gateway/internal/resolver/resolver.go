// Package resolver finds the secret that an MTProto handshake was made with.
//
// A handshake does not name its user, so secrets are tried until one fits. An event loop first asks
// its Searcher, which tries a few likely secrets. What that leaves open goes to Submit, to be scanned
// by the loop itself or by a worker. Hints and domains order the search: nobody is a Stranger until
// every secret has been tried, or one that is no longer in the table has fitted. The one exception
// is a user with a domain who comes under another name, and is tried only within a budget of CPU time.
package resolver

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/resolver/internal/kernel"
)

// The bounds that zero Options stand for.
const (
	DefaultHints = 1 << 18
	DefaultQueue = 4096
)

const (
	maxHints       = 1 << 26 // keeps a mistyped bound from taking all memory
	hintsPerSecret = 4       // the least that the default bound leaves to each
)

// Options configures a Resolver. The zero value is ready to use.
type Options struct {
	Kernel  string // one of Kernels; "" or "auto" picks the fastest
	Hints   int    // most hints kept, two for a client; 0 is DefaultHints, or more for a large table
	Queue   int    // most handshakes that wait for a scan
	Workers int    // scanning goroutines, fixed by New; 0 is one for each core

	// KnownDC tells which of several secrets that fit an opening is the real one.
	// It is called from any goroutine. If nil, the first fit is taken.
	KnownDC func(dc int16) bool `json:"-"`
}

// Kind says what a handshake's bytes are.
type Kind uint8

// The kinds of handshake.
const (
	Opening Kind = iota // the 64 bytes that open an obfuscated2 stream
	Hello               // a FakeTLS ClientHello in one record, with its header
)

// Handshake is a client's first bytes. The resolver neither changes nor keeps Bytes.
type Handshake struct {
	Kind  Kind
	Bytes []byte
	From  netip.Addr // the zero Addr if unknown
}

// Verdict is how a search ended.
type Verdict uint8

// The verdicts.
const (
	NeedsScan Verdict = iota // no likely secret fits: Submit the handshake
	Found                    // Result.Secret fits
	Stranger                 // no secret in the table fits
	Busy                     // shed from a full queue, or the resolver is closed; it may well be a user's
)

// Result is the answer to a search.
type Result struct {
	Verdict Verdict
	Secret  mtproto.Secret // if Found
	Tried   int            // secrets tried by this call alone

	// ByDomain says that the hello's name led straight to the secret, so a hint would only displace a useful one.
	ByDomain bool
}

// Stats is a reading of the resolver's gauges and counters.
type Stats struct {
	Kernel  string // one name, or "opening's/hello's"
	Secrets int    // in the table
	Hints   int    // held
	Queued  int    // handshakes that wait for a worker
	Scans   uint64 // submitted handshakes that a scan has answered
	Shed    uint64 // submitted handshakes answered with Busy
	Skipped uint64 // scans that left out the users with a domain, for lack of budget
}

// Resolver holds the secrets, the hints and the scan queue. It is safe for concurrent use.
type Resolver struct {
	settings atomic.Pointer[settings]
	changing sync.Mutex // held to replace settings
	secrets  *secretSet
	recent   recentSecrets
	queue    *queue
	workers  sync.WaitGroup
	scans    atomic.Uint64
	budget   *budget
	skipped  atomic.Uint64
	finders  sync.Pool // of *Searcher, for Find

	workersUntil atomic.Int64 // since epoch; see floodPause
}

// settings is what a reload can change.
type settings struct {
	kernels   kernel.Set
	knownDC   func(int16) bool
	hintLimit int // Options.Hints
	hints     *hintTable
}

// Kernels lists the names that Options.Kernel can take on this CPU, besides "auto".
func Kernels() []string { return kernel.Names() }

// ChooseKernel returns the name that Stats would give with Options.Kernel set to name.
func ChooseKernel(name string) (string, error) {
	set, err := kernel.Choose(name)
	if err != nil {
		return "", err
	}
	return set.String(), nil
}

// New returns a Resolver with no secrets, and starts its workers. Close stops them.
func New(opts Options) (*Resolver, error) {
	workers := cmp.Or(opts.Workers, min(runtime.NumCPU(), runtime.GOMAXPROCS(0)))
	r := &Resolver{secrets: newSecretSet(), queue: newQueue(workers), budget: newBudget(workers, time.Now())}
	r.finders.New = func() any { return r.NewSearcher() }
	r.settings.Store(new(settings))
	commit, err := r.Prepare(opts)
	if err != nil {
		return nil, err
	}
	commit()
	for range workers {
		r.workers.Go(r.work)
	}
	return r, nil
}

// Prepare checks new options and changes nothing. Calling commit applies them, keeping secrets,
// hints and waiting handshakes.
func (r *Resolver) Prepare(opts Options) (commit func(), err error) {
	if opts.Hints < 0 || opts.Hints > maxHints {
		return nil, fmt.Errorf("cannot keep %d hints: use 1 to %d, or 0 for the default", opts.Hints, maxHints)
	}
	if opts.Queue < 0 || opts.Workers < 0 {
		return nil, fmt.Errorf("cannot scan with a queue of %d and %d workers: use 0 for the default", opts.Queue, opts.Workers)
	}
	kernels, err := kernel.Choose(opts.Kernel)
	if err != nil {
		return nil, err
	}
	return func() {
		r.changing.Lock()
		defer r.changing.Unlock()
		r.publish(settings{kernels, opts.KnownDC, opts.Hints, r.settings.Load().hints})
		r.queue.setLimit(cmp.Or(opts.Queue, DefaultQueue))
	}, nil
}

// publish gives next a hint table of the right size, and puts it in force. The caller holds r.changing.
func (r *Resolver) publish(next settings) {
	size := DefaultHints
	for size < min(hintsPerSecret*r.secrets.current.Load().hinted, maxHints) {
		size *= 2
	}
	next.hints = next.hints.resized(cmp.Or(next.hintLimit, size))
	r.settings.Store(&next)
}

// fitHints follows a change in the number of secrets.
func (r *Resolver) fitHints() {
	r.changing.Lock()
	defer r.changing.Unlock()
	r.publish(*r.settings.Load())
}

// Close answers every unfinished job with Busy, and returns when the workers have stopped.
func (r *Resolver) Close() {
	r.queue.close()
	r.workers.Wait()
}

// Load makes all the whole table: each secret, with its domain in lower case or "". It takes time in
// proportion to their number, and searches go on meanwhile.
func (r *Resolver) Load(all iter.Seq2[mtproto.Secret, string]) {
	r.secrets.load(all)
	r.fitHints()
}

// Set puts a secret in the table, or changes its domain.
func (r *Resolver) Set(secret mtproto.Secret, domain string) {
	r.secrets.set(secret, domain)
	r.fitHints()
}

// Remove takes a secret out of the table, if it is there.
func (r *Resolver) Remove(secret mtproto.Secret) { r.secrets.remove(secret) }

// Remember notes that secret was accepted from an address. Call it only after the replay check,
// or anyone could plant hints with a recorded handshake. It does not allocate.
func (r *Resolver) Remember(from netip.Addr, secret mtproto.Secret) {
	r.settings.Load().hints.remember(from, secret)
	r.recent.add(secret)
}

// Find searches as a loop would and waits for the scan, if one is needed. No budget cuts it short.
// The verdict is Busy if ctx ends first.
func (r *Resolver) Find(ctx context.Context, h Handshake) Result {
	s := r.finders.Get().(*Searcher)
	quick := s.Try(h)
	r.finders.Put(s)
	if quick.Verdict != NeedsScan {
		return quick
	}
	answer := make(chan Result, 1)
	job := r.newJob(h, func(res Result) { answer <- res })
	job.exhaustive = true
	r.queue.put(job)
	select {
	case res := <-answer:
		res.Tried += quick.Tried
		return res
	case <-ctx.Done():
		job.Cancel()
		return Result{Verdict: Busy, Tried: quick.Tried}
	}
}

// Stats returns the present figures.
func (r *Resolver) Stats() Stats {
	now := r.settings.Load()
	queued, shed := r.queue.stats()
	return Stats{
		Kernel:  now.kernels.String(),
		Secrets: r.secrets.current.Load().secrets,
		Hints:   int(now.hints.held.Load()),
		Queued:  queued,
		Scans:   r.scans.Load(),
		Shed:    shed,
		Skipped: r.skipped.Load(),
	}
}
