package resolver

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// pacer gives a worker's core away between slices, to other goroutines and to other threads.
//
// A low thread priority would do that for free, but a thread that seldom runs would then hold its P,
// the queue's lock and every stop of the garbage collector for as long as any process wants the core.
// Yielding has a price too: a thread that never sleeps keeps the core for milliseconds. So after a
// long wait the worker earns a share of it to run without yielding, and cannot be starved.
type pacer struct {
	keepUntil time.Time
}

const (
	longWait  = time.Millisecond
	waitShare = 4 // the worker runs for a quarter of a long wait
	maxKeep   = 2 * time.Millisecond
)

func (p *pacer) pause() {
	before := time.Now()
	if before.Before(p.keepUntil) {
		return
	}
	runtime.Gosched()
	_, _ = unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0)
	if waited := time.Since(before); waited > longWait {
		p.keepUntil = before.Add(waited + min(waited/waitShare, maxKeep))
	}
}
