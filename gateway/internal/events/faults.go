package events

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/health"
)

// settleTime is how long a new process takes to find the faults that the last one had found.
// Until then it reports no end of one: a backend counts as up until it has been probed.
const settleTime = time.Minute

// part is the state of one thing that can fail.
type part struct {
	subject      string
	onFail, onOK string // types of events
	failing      bool
	unknown      bool // it stays as it was
	data         any
}

// observe lists the parts that status judges.
func observe(f *health.Facts, now time.Time) []part {
	store := part{subject: "store", onFail: api.EventStoreFailing, onOK: api.EventStoreOK, data: api.PartEvent{}}
	if f.Store != nil {
		store.failing, store.data = true, api.PartEvent{Error: f.Store.Error()}
	}
	parts := append(observeBackends(f.Backends), store)
	if f.Tag.State != api.TagUnused {
		parts = append(parts, part{
			subject: "tag", onFail: api.EventTagOff, onOK: api.EventTagOn, failing: f.Tag.State == api.TagOff, unknown: f.Tag.State == api.TagStarting,
			data: api.PartEvent{DCs: f.Tag.DCs, Error: f.Tag.Error},
		})
	}
	for _, way := range f.Egress {
		parts = append(parts, part{
			subject: "egress " + way.Name, onFail: api.EventEgressDown, onOK: api.EventEgressUp, failing: len(way.Down) > 0, unknown: way.State == api.EgressUnknown,
			data: api.PartEvent{Name: way.Name, DCs: way.Down, Error: way.Error},
		})
	}
	for _, b := range f.Blocks {
		parts = append(parts, part{
			subject: fmt.Sprint("block ", b.Network, " ", b.Mode, " ", b.Stage, " ", b.Since.Unix()),
			onFail:  api.EventBlockStarted, onOK: api.EventBlockEnded, failing: b.Alarm, data: b,
		})
	}
	for _, cert := range f.Certificates {
		problem := cert.Problem(now)
		parts = append(parts, part{
			subject: "certificate " + cert.ID, onFail: api.EventCertificateFailing, onOK: api.EventCertificateOK, failing: problem != "",
			unknown: cert.NotAfter.IsZero() && cert.Err == nil, // its first order is under way
			data:    api.PartEvent{Name: cert.ID, Error: problem},
		})
	}
	return parts
}

func observeBackends(backends []api.Backend) (parts []part) {
	backend := func(pool, name string, failing bool, cause string) part {
		return part{
			subject: fmt.Sprintf("backend %q %s", pool, name), onFail: api.EventBackendDown, onOK: api.EventBackendUp, failing: failing,
			data: api.PartEvent{Name: name, Pool: pool, Error: cause},
		}
	}
	for _, b := range backends {
		if !b.Healthy {
			parts = append(parts, backend(b.Pool, b.Addr, true, b.Error))
			continue
		}
		parts = append(parts, backend(b.Pool, b.Addr, false, ""))
		if b.Entry != b.Addr { // while a host name did not resolve, it was down under that name
			parts = append(parts, backend(b.Pool, b.Entry, false, ""))
		}
	}
	return parts
}

// faults reports each part when it starts to fail, and when it works again.
type faults struct {
	publish func(event)
	settled time.Time

	mu       sync.Mutex
	reported map[string]bool // the failing parts by subject; false for those that only an earlier process has seen fail
	unsaved  bool
}

func newFaults(publish func(event), started time.Time) *faults {
	return &faults{publish: publish, settled: started.Add(settleTime), reported: map[string]bool{}}
}

func (f *faults) update(parts []part, now time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	// Two parts may have one subject, as a backend that a pool lists twice does. It fails if either does.
	failing := make(map[string]bool, len(parts))
	for _, p := range parts {
		failing[p.subject] = failing[p.subject] || p.failing
	}
	for _, p := range parts {
		_, reported := f.reported[p.subject]
		switch {
		case p.unknown:
		case p.failing:
			f.reported[p.subject] = true
			if !reported {
				f.report(p.onFail, p, now)
			}
		case reported && !failing[p.subject] && f.canEnd(p.subject, now):
			delete(f.reported, p.subject)
			f.report(p.onOK, p, now)
		}
	}
	for subject := range f.reported {
		if _, exists := failing[subject]; !exists && f.canEnd(subject, now) { // it has left the config
			delete(f.reported, subject)
			f.unsaved = true
		}
	}
}

func (f *faults) canEnd(subject string, now time.Time) bool {
	return f.reported[subject] || now.After(f.settled)
}

func (f *faults) report(kind string, p part, now time.Time) {
	f.publish(event{id: randomID(), kind: kind, subject: p.subject, time: now, data: p.data})
	f.unsaved = true
}

// snapshot returns the subjects for restore, and whether they have changed since the last call.
func (f *faults) snapshot() (subjects []string, changed bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	changed, f.unsaved = f.unsaved, false
	return slices.Sorted(maps.Keys(f.reported)), changed
}

func (f *faults) restore(subjects []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, subject := range subjects {
		f.reported[subject] = false
	}
}
