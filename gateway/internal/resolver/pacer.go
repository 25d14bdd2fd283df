package resolver

import (
	"time"

	"golang.org/x/sys/unix"
)

// pacer gives a worker's core away between slices. It keeps its P, of which the gateway has one for
// each worker: giving that up too would wake an idle thread each time.
//
// A low thread priority would do that for free, but a thread that seldom runs would then hold its P,
// the queue's lock and every stop of the garbage collector for as long as any process wants the core.
// Yielding has a price too: a thread that never sleeps keeps the core for milliseconds. So after a
// long wait the worker earns a share of it to run without yielding, and cannot be starved.
type pacer struct {
	keepUntil time.Time
}

const (
	minSlice  = 40 * time.Microsecond
	maxSlice  = 2 * time.Millisecond
	waitShare = 4 // a slice is a quarter of the wait before it
)

// pause yields if the slice is over.
func (p *pacer) pause() {
	before := time.Now()
	if before.Before(p.keepUntil) {
		return
	}
	_, _ = unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0)
	waited := time.Since(before)
	p.keepUntil = before.Add(waited + min(max(minSlice, waited/waitShare), maxSlice))
}
