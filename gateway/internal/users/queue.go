package users

import "sync"

// The queues of online accounts that need attention. They are why idle users cost nothing.
const (
	dirty  = iota // to be flushed in the usual time
	urgent        // to be flushed at once, since others need to know
	news          // its connections have changed, and the fleet has not heard
	queueCount
)

type queue struct {
	mu    sync.Mutex
	items []*live
}

// enqueue puts lv in a queue unless it is there, which costs one atomic load.
func (lv *live) enqueue(which int) {
	bit := uint32(1) << which
	if lv.queued.Load()&bit != 0 || lv.queued.Or(bit)&bit != 0 {
		return
	}
	q := &lv.account.dir.queues[which]
	q.mu.Lock()
	q.items = append(q.items, lv)
	q.mu.Unlock()
}

// dequeued lets lv be queued again. Call it before reading what was the cause.
func (lv *live) dequeued(which int) { lv.queued.And(^(uint32(1) << which)) }

func (q *queue) take() []*live {
	q.mu.Lock()
	defer q.mu.Unlock()
	items := q.items
	q.items = nil
	return items
}
