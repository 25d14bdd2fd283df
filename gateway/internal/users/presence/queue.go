package presence

import (
	"sync"
)

// Queue names a list of online accounts that need attention. Idle users are in none, and so cost nothing.
type Queue int

// The queues.
const (
	Dirty   Queue = iota // to be flushed in the usual time
	Urgent               // to be flushed at once, since others need to know
	changed              // its connections have changed, and the fleet has not been told
	queueCount
)

type queue struct {
	mu    sync.Mutex
	items []*live
}

// enqueue puts lv in a queue unless it is there, which costs one atomic load.
func (lv *live) enqueue(which Queue) {
	bit := uint32(1) << which
	if lv.queued.Load()&bit != 0 {
		return
	}
	before := lv.queued.Or(bit)
	if before&bit != 0 { // another loop was first
		return
	}
	q := &lv.account.tracker.queues[which]
	q.mu.Lock()
	q.items = append(q.items, lv)
	q.mu.Unlock()
}

// dequeued lets lv be queued again. Call it before reading what was the cause.
func (lv *live) dequeued(which Queue) { lv.queued.And(^(uint32(1) << which)) }

func (q *queue) take() []*live {
	q.mu.Lock()
	defer q.mu.Unlock()
	items := q.items
	q.items = nil
	return items
}
