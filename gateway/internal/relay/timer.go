package relay

import (
	"container/heap"
	"time"
)

// Expirer is told that its timer ran out. If it panics and is an Aborter, it is aborted.
type Expirer interface{ Expire() }

// Timer is one pending call on a loop. The zero value is idle. It must not be copied while it is scheduled.
type Timer struct {
	when   time.Duration
	target Expirer // nil while idle
	index  int
}

// Scheduled reports whether the call is still to come.
func (t *Timer) Scheduled() bool { return t.target != nil }

// Schedule calls target.Expire after the given time, in place of whatever t stood for.
func (l *Loop) Schedule(t *Timer, after time.Duration, target Expirer) {
	queued := t.Scheduled()
	t.when, t.target = l.now+max(after, 1), target
	if queued {
		heap.Fix(&l.timers, t.index)
	} else {
		heap.Push(&l.timers, t)
	}
}

// Cancel makes t idle.
func (l *Loop) Cancel(t *Timer) {
	if t.Scheduled() {
		heap.Remove(&l.timers, t.index)
		t.target = nil
	}
}

func (l *Loop) expire() {
	for len(l.timers) > 0 && l.timers[0].when <= l.now {
		target := l.timers[0].target
		l.Cancel(l.timers[0])
		l.fire(target)
	}
}

func (l *Loop) fire(target Expirer) {
	defer l.contain(target)
	target.Expire()
}

type timerHeap []*Timer

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].when < h[j].when }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *timerHeap) Push(x any) {
	t := x.(*Timer)
	t.index = len(*h)
	*h = append(*h, t)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return t
}
