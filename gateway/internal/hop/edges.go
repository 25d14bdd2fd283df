package hop

import (
	"maps"
	"net/netip"
	"sync"
	"time"
)

const (
	// rememberFor is far longer than the time between two health probes.
	rememberFor = 10 * time.Minute
	maxEdges    = 4096
)

// Edges holds the addresses that have proved a secret lately. The limits for strangers apply before
// a connection can prove anything, and would otherwise throttle all of an inner edge's customers.
// The zero value is ready, and any goroutine may use it.
type Edges struct {
	mu    sync.RWMutex
	until map[netip.Addr]time.Time
}

// Add notes a proof from addr.
func (e *Edges) Add(addr netip.Addr, now time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.until == nil {
		e.until = map[netip.Addr]time.Time{}
	}
	if _, known := e.until[addr]; !known && len(e.until) >= maxEdges {
		maps.DeleteFunc(e.until, func(_ netip.Addr, until time.Time) bool { return now.After(until) })
		if len(e.until) >= maxEdges {
			return
		}
	}
	e.until[addr] = now.Add(rememberFor)
}

// Has reports whether addr has proved a secret lately.
func (e *Edges) Has(addr netip.Addr, now time.Time) bool {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return now.Before(e.until[addr])
}
