package middle

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"time"

	"mmgate/gateway/internal/telegram"
	"mmgate/gateway/internal/telegram/egress"
)

const (
	refreshURL  = 12 * time.Hour
	refreshFile = time.Minute

	// fetchHeadStart is how long one way out has to itself before the next is tried too.
	fetchHeadStart = 2 * time.Second

	// While a fetch fails, or links do, the pause between fetches doubles.
	firstRetry = time.Second
	lastRetry  = 10 * time.Minute
)

// A reading is the outcome of one attempt to load a document.
type reading struct {
	doc     *document
	err     error
	skew    time.Duration
	hasSkew bool
}

// load reads a document by the first way out that gives a valid one, since a block page may come sooner.
func load(ctx context.Context, o *Options, k kind) reading {
	source, ways := o.source(k), o.fetchWays()
	if !isURL(source) {
		ways = ways[:1]
	}
	r, _, err := telegram.First(ctx, ways, fetchHeadStart, func(ctx context.Context, way egress.Way) (r reading, err error) {
		raw, date, err := fetch(ctx, source, way)
		if err == nil {
			r.doc, err = parse(k, raw)
		}
		if err != nil && len(ways) > 1 {
			err = fmt.Errorf("%v: %w", way, err)
		}
		r.skew, r.hasSkew = time.Since(date), !date.IsZero()
		return r, err
	}, func(reading) {})
	if err != nil {
		r.err = fmt.Errorf("read the %s from %s: %w", about[k].name, public(source), egress.OneLine(err))
	}
	return r
}

func (s *sources) record(k kind, r reading) {
	s.errs[k] = r.err
	if r.doc != nil {
		s.docs[k] = r.doc
	}
	if r.hasSkew {
		s.skew, s.hasSkew = r.skew, true
	}
}

// A feed keeps one document fresh.
type feed struct {
	stop    context.CancelFunc
	recheck chan struct{} // a link failed, so the document may be out of date
}

// startFeeds replaces the feeds with those that the options call for.
func (p *Pool) startFeeds(wanted bool) {
	for k := range kinds {
		if f := p.feeds[k]; f != nil {
			f.stop()
		}
		p.feeds[k], p.sources.errs[k] = nil, nil
		if !wanted || p.opts.source(k) == "" {
			p.sources.docs[k] = nil
			continue
		}
		ctx, stop := context.WithCancel(p.ctx)
		f, opts := &feed{stop, make(chan struct{}, 1)}, p.opts
		p.feeds[k] = f
		p.running.Go(func() { p.follow(ctx, f, opts, k) })
	}
}

func (p *Pool) follow(ctx context.Context, f *feed, o *Options, k kind) {
	period, kept := refreshFile, cached(o.StateDir, k)
	if isURL(o.source(k)) {
		period = refreshURL
		p.take(ctx, k, reading{}, kept) // serves while the fetch runs
	}
	for pause := firstRetry; ctx.Err() == nil; {
		r := load(ctx, o, k)
		if r.doc != nil && o.StateDir != "" && (kept == nil || !bytes.Equal(kept.raw, r.doc.raw)) {
			if err := save(filepath.Join(o.StateDir, about[k].cache), r.doc.raw); err != nil {
				p.log.Warn("cannot keep a copy of the "+about[k].name, "error", err)
			} else {
				kept = r.doc
			}
		}
		p.take(ctx, k, r, kept)
		loaded := time.Now()
		sleep(ctx, pause, nil)
		if r.err == nil {
			sleep(ctx, period-pause, f.recheck)
		}
		pause = min(2*pause, lastRetry, period/2)
		if time.Since(loaded) > min(2*lastRetry, period) {
			pause = firstRetry
		}
	}
}

// take applies a reading, with fallback for a document that has never been read.
func (p *Pool) take(ctx context.Context, k kind, r reading, fallback *document) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if ctx.Err() != nil {
		return
	}
	if p.sources.docs[k] == nil {
		p.sources.docs[k] = fallback
	}
	if r.err != nil && p.sources.errs[k] == nil && p.sources.docs[k] != nil {
		p.log.Warn("using the last good copy of the "+about[k].name, "error", r.err)
	}
	p.sources.record(k, r)
	p.publish(p.wanted.Load())
	p.report()
}

// sleep waits for d, or less if ctx ends or wake is signalled.
func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(d):
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
