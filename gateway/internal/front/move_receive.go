package front

import (
	"context"
	"fmt"
	"slices"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/limit"
	"mmgate/gateway/internal/metrics"
	"mmgate/gateway/internal/routing"
	"mmgate/gateway/internal/telegram/tagged"
	"mmgate/gateway/internal/transfer"
)

// Receiver takes over a predecessor's connections. The config must not change while it runs.
type Receiver struct {
	srv     *Server
	stream  *transfer.Conn
	routing *routing.Manager
	links   *tagged.Receiver

	listeners []*Listener // by the predecessor's numbers
	// Equal ones are shared, so that they do not pile up over many upgrades. The keys are printed values.
	known     map[string]*Listener
	snapshots map[string]*Snapshot
	resumed   []int // connections, by loop
}

// NewReceiver greets the predecessor, which must not hear that we serve before that. The caller closes stream.
func (srv *Server) NewReceiver(stream *transfer.Conn, routes *routing.Manager) *Receiver {
	// If the predecessor has died, Run finds out.
	_ = stream.Send(greeting{Versions: []int{stateVersion}, TaggedVersions: []int{tagged.StateVersion}}, nil)
	return &Receiver{
		srv: srv, stream: stream, routing: routes, links: srv.Carrier.NewReceiver(),
		known: map[string]*Listener{}, snapshots: map[string]*Snapshot{}, resumed: make([]int, len(srv.shards)),
	}
}

// Run resumes connections until the predecessor has no more. It calls flushed when the predecessor
// has saved its usage. After an error the connections that have arrived are served all the same.
func (r *Receiver) Run(ctx context.Context, flushed func()) error {
	defer context.AfterFunc(ctx, r.stream.Close)()
	defer r.close()
	for {
		var b batch
		r.stream.SetTimeout(moveTimeout)
		files, err := r.stream.Receive(&b)
		if err != nil {
			return err
		}
		a, err := r.resume(&b, files)
		files.Close()
		if err != nil {
			return err
		}
		if b.Last {
			flushed()
		}
		if err := r.stream.Send(a, nil); err != nil || b.Last {
			return err
		}
	}
}

func (r *Receiver) close() {
	r.links.Close()
	for _, s := range r.snapshots {
		s.release()
	}
}

func (r *Receiver) resume(b *batch, files *transfer.Files) (ack, error) {
	if b.Expected > 0 {
		r.stream.Reserve(2*b.Expected + r.srv.OtherDescriptors)
	}
	for _, saved := range b.Listeners {
		r.listeners = append(r.listeners, r.restoreListener(saved))
	}
	if b.Tagged != nil {
		return r.resumeTagged(b, files)
	}
	if len(b.Conns) == 0 {
		return ack{}, nil
	}
	// This process may have another number of loops, so the emptiest takes the batch.
	emptiest := slices.Index(r.resumed, slices.Min(r.resumed))
	r.resumed[emptiest] += len(b.Conns)
	sh := r.srv.shards[emptiest]
	sh.loop.Do(func() {
		for i := range b.Conns {
			saved := &b.Conns[i]
			if l := r.listeners[saved.Listener]; saved.Relay != nil {
				sh.resumeRelay(l, saved, files)
			} else {
				sh.resumeWaiting(l, saved, files)
			}
		}
	})
	return ack{}, nil
}

// restoreListener returns a listener that accepts nobody. It shares the counters, the limiter and
// the access log of the one in force on its port, if there is one.
func (r *Receiver) restoreListener(saved savedListener) *Listener {
	key := fmt.Sprint(saved)
	if l := r.known[key]; l != nil {
		return l
	}
	l := &Listener{Name: saved.Addr.String(), snapshot: r.restoreSnapshot(saved.Routing), Listener: &config.Listener{
		Addr: saved.Addr, Protocol: saved.Protocol, RateUp: saved.RateUp, RateDown: saved.RateDown,
		MaxConnsPerIP: saved.MaxConnsPerIP, AccessLog: saved.AccessLog,
	}}
	if current := r.srv.Snapshot().sameListener(l.Listener); current != nil {
		l.Metrics, l.limiter, l.access = current.Metrics, current.limiter, current.access
	} else {
		l.Metrics, l.limiter = metrics.NewListener(len(r.srv.Loops)), limit.NewLimiter()
	}
	for _, other := range r.srv.Snapshot().Listeners {
		if l.access == nil && other.AccessLog == saved.AccessLog {
			l.access = other.access
		}
	}
	if saved.Outside {
		l.Metrics.Outside.Store(true)
	}
	r.known[key] = l
	return l
}

// restoreSnapshot returns the config in force, with the routing of an earlier one.
func (r *Receiver) restoreSnapshot(saved routing.Saved) *Snapshot {
	key := fmt.Sprint(saved)
	if s := r.snapshots[key]; s != nil {
		return s
	}
	now := r.srv.Snapshot()
	s := &Snapshot{Config: now.Config, routes: now.routes, verifier: now.verifier, verbosity: now.verbosity}
	var err error
	if s.routing, err = r.routing.Restore(saved); err != nil {
		r.srv.Log.Error("the routing of the old config could not be kept, so connections that need it will stall", "error", err)
	}
	s.refs.Store(1)
	r.snapshots[key] = s
	return s
}
