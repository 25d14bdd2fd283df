package balancer

import (
	"sync/atomic"
	"time"
)

// Backend is one member of a pool. It stays usable after Set has removed it,
// for the connections that it still has.
type Backend struct {
	pool   *Pool
	target Target
	id     int // unique among the pool's present backends

	// The pool's lock guards these.
	settings  Settings
	credit    int // for rotate
	rank      int // during a Pick
	drained   bool
	suspected int       // failures that may not be its fault
	down      bool      // the verdict of an active check
	failedAt  time.Time // the latest failure
	triedAt   time.Time // that, or the start of the latest trial after it
	total     uint64
	failures  uint64

	fails  atomic.Int64 // towards MaxFails; written under the lock
	active atomic.Int64 // raised under the lock

	bytesUp, bytesDown atomic.Uint64
}

// Status is a backend's state at one moment.
type Status struct {
	Settings
	Drained bool
	Down    bool // an active check found it dead
	Failing bool // it reached MaxFails, and no client has got through since

	Active             int
	Total, Failures    uint64 // times picked; times Failed
	BytesUp, BytesDown uint64
}

// Target returns where the backend listens.
func (b *Backend) Target() Target { return b.target }

// Release ends the connection that a Pick began. Call it once for each, whether
// or not the dial worked.
func (b *Backend) Release() { b.active.Add(-1) }

// AddBytes counts bytes that went to the backend (up) and came from it (down).
func (b *Backend) AddBytes(up, down uint64) {
	if up > 0 {
		b.bytesUp.Add(up)
	}
	if down > 0 {
		b.bytesDown.Add(down)
	}
}

// Failed records that a client did not get through, and reports whether that
// took the backend out.
func (b *Backend) Failed() (out bool) {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	b.failures++
	if b.settings.MaxFails <= 0 {
		return false
	}
	was := b.failing()
	b.fails.Add(1)
	b.failedAt = time.Now()
	b.triedAt = b.failedAt
	return !was && b.failing()
}

// SetSuspected sets how many failures are still being looked into. Meanwhile
// Pick counts them as failures, but Status does not.
func (b *Backend) SetSuspected(failures int) {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	b.suspected = failures
}

// Succeeded records that a client got through, and reports whether that brought
// the backend back. It never undoes SetHealthy(false): the kernel completes
// connections for a frozen process too.
func (b *Backend) Succeeded() (back bool) {
	if b.fails.Load() == 0 {
		return false
	}
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	// Only a trial counts. Any other client may have been picked before the failure.
	if !b.triedAt.After(b.failedAt) {
		return false
	}
	back = b.failing() && !b.down
	b.fails.Store(0)
	return back
}

// SetHealthy records the verdict of an active check, and reports whether it
// differs from the last. A backend that comes back starts with no failures.
func (b *Backend) SetHealthy(healthy bool) (changed bool) {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	changed, b.down = b.down == healthy, !healthy
	if changed && healthy {
		b.fails.Store(0)
	}
	return changed
}

// SetDrained stops or resumes sending new clients. Open connections go on.
func (b *Backend) SetDrained(drained bool) {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	b.drained = drained
}

// Status returns the backend's settings, health and counters.
func (b *Backend) Status() Status {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	return Status{
		Settings: b.settings, Drained: b.drained, Down: b.down, Failing: b.failing(),
		Active: int(b.active.Load()), Total: b.total, Failures: b.failures,
		BytesUp: b.bytesUp.Load(), BytesDown: b.bytesDown.Load(),
	}
}

func (b *Backend) failing() bool {
	return b.settings.MaxFails > 0 && b.fails.Load() >= int64(b.settings.MaxFails)
}

func (b *Backend) looksDead() bool {
	if limit := b.settings.MaxFails; b.suspected > 0 && limit > 0 && int(b.fails.Load())+b.suspected >= limit {
		return true
	}
	return b.down || b.failing() && time.Since(b.triedAt) <= b.settings.FailTimeout
}

func (b *Backend) full() bool {
	return b.settings.MaxConns > 0 && b.active.Load() >= int64(b.settings.MaxConns)
}

// take counts a new connection. It is a trial if FailTimeout has passed since
// the last failure or trial, or if the backend was picked in spite of its failures.
func (b *Backend) take() {
	b.active.Add(1)
	b.total++
	if b.fails.Load() == 0 {
		return
	}
	if now := time.Now(); b.failing() || now.Sub(b.triedAt) > b.settings.FailTimeout {
		b.triedAt = now
	}
}
