// Package replay remembers the handshakes that were let in, so that each works once.
//
// Only a handshake that has matched a user is entered, so strangers take no
// room. Each user has a queue of their own, and gives up only their own entries:
//
//   - An entry is pinned until its clock window has closed.
//   - After that it stays for a week, as long as it is among its user's latest
//     Capacity/4/users handshakes, and never fewer than MinKept.
//   - Past MinKept a queue may grow only while it is smaller than the room left
//     in the cache, so one user takes at most half. A user who can neither grow
//     nor drop an entry is refused.
//
// The cache therefore holds at most Capacity + MinKept×users entries.
package replay

import (
	"crypto/sha256"
	"encoding/binary"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// DefaultCapacity is the capacity when none is set.
	DefaultCapacity = 4_000_000
	// MinKept is how many entries each user can count on, whatever the others do.
	MinKept = 128

	maxAge     = 7 * 24 * 60 * 60 // seconds
	shardCount = 64
)

// Verdict is the answer to Add.
type Verdict uint8

// The verdicts. Only Fresh lets a client in.
const (
	Fresh  Verdict = iota
	Replay         // seen before
	Full           // this user has too many handshakes inside the clock window to remember one more
)

func (v Verdict) String() string { return [...]string{"fresh", "replay", "full"}[v] }

// Entry stands for one handshake. It is the same in every process, and reveals no secret.
type Entry struct {
	User, ID uint64
	Until    uint32 // pinned before this Unix time
}

// NewEntry describes a handshake by its user's secret and its nonce. until is when its
// clock window closes; for a handshake that no window covers, pass the present.
func NewEntry(secret [16]byte, nonce []byte, until time.Time) Entry {
	return Entry{User: fingerprint(secret[:]), ID: fingerprint(nonce), Until: uint32(until.Unix())}
}

func fingerprint(b []byte) uint64 {
	sum := sha256.Sum256(b)
	return binary.LittleEndian.Uint64(sum[:])
}

// Cache is safe for concurrent use. It starts no goroutine, and takes memory only as it fills.
type Cache struct {
	shards [shardCount]shard // by user

	capacity, entries, users atomic.Int64

	sweptAt, sweeps atomic.Uint32
	follower        atomic.Pointer[follower]
	unsaved         unsaved
}

type shard struct {
	mu     sync.Mutex
	seen   map[uint64]struct{}
	queues map[uint64]*queue
	_      [40]byte // a cache line each
}

// queue is one user's entries, oldest first.
type queue struct{ items []item }

// item packs into 12 bytes.
type item struct {
	id    [8]byte
	until uint32
}

func (it item) key() uint64 { return binary.LittleEndian.Uint64(it.id[:]) }

// pinned distrusts a time far ahead, which a clock that was set back or a damaged snapshot leaves.
func (it item) pinned(now uint32) bool { return now < it.until && it.until-now <= maxAge }

func (it item) stale(now uint32) bool { return int64(now)-int64(it.until) > maxAge }

// New returns an empty cache. A capacity of 0 means DefaultCapacity.
func New(capacity int) *Cache {
	c := new(Cache)
	c.SetCapacity(capacity)
	return c
}

// SetCapacity takes effect as entries come and go. It drops nothing that is pinned.
func (c *Cache) SetCapacity(capacity int) {
	if capacity <= 0 {
		capacity = DefaultCapacity
	}
	c.capacity.Store(int64(capacity))
}

// Len returns the number of entries.
func (c *Cache) Len() int { return int(c.entries.Load()) }

// Add enters a handshake unless it is a replay. Of several calls with one handshake, exactly one gets Fresh.
func (c *Cache) Add(e Entry, now time.Time) Verdict {
	seconds := uint32(now.Unix())
	c.sweep(seconds)
	verdict := c.insert(e, seconds)
	if verdict != Fresh {
		return verdict
	}
	c.unsaved.add(e)
	if f := c.follower.Load(); f != nil {
		f.offer(e)
	}
	return verdict
}

func (c *Cache) insert(e Entry, now uint32) Verdict {
	s := &c.shards[e.User%shardCount]
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.seen[e.ID]; ok {
		return Replay
	}
	q := s.queues[e.User]
	if q == nil {
		if s.queues == nil {
			s.queues, s.seen = map[uint64]*queue{}, map[uint64]struct{}{}
		}
		q = new(queue)
		s.queues[e.User] = q
		c.users.Add(1)
	}
	if !c.makeRoom(s, q, now) {
		return Full
	}
	it := item{until: e.Until}
	binary.LittleEndian.PutUint64(it.id[:], e.ID)
	q.items = append(q.items, it)
	s.seen[e.ID] = struct{}{}
	c.entries.Add(1)
	return Fresh
}

func (c *Cache) makeRoom(s *shard, q *queue, now uint32) bool {
	n := len(q.items)
	if n < MinKept {
		return true
	}
	canGrow := int64(n) < c.capacity.Load()-c.entries.Load()
	if q.items[0].pinned(now) {
		return canGrow
	}
	share := c.share()
	if n >= share || !canGrow {
		c.dropOldest(s, q)
	}
	// A second drop shrinks a queue after a burst, at the pace at which it grew.
	if n > share && !q.items[0].pinned(now) {
		c.dropOldest(s, q)
	}
	return true
}

// share is how many entries a user keeps once they are no longer pinned.
func (c *Cache) share() int {
	return max(MinKept, int(c.capacity.Load()/4/max(c.users.Load(), 1)))
}

func (c *Cache) dropOldest(s *shard, q *queue) {
	delete(s.seen, q.items[0].key())
	q.items = q.items[1:]
	c.entries.Add(-1)
}

// sweep takes back the room of users who have gone quiet. It rides on handshakes,
// one shard a second, so that an idle gateway does no work.
func (c *Cache) sweep(now uint32) {
	const maxDrops = 8192 // keeps the caller's pause near a millisecond
	last := c.sweptAt.Load()
	if last == now {
		return
	}
	if ourTurn := c.sweptAt.CompareAndSwap(last, now); !ourTurn {
		return
	}
	s := &c.shards[c.sweeps.Load()%shardCount]
	s.mu.Lock()
	defer s.mu.Unlock()
	share, drops := c.share(), 0
	for user, q := range s.queues {
		before := len(q.items)
		for len(q.items) > 0 && (q.items[0].stale(now) || len(q.items) > share && !q.items[0].pinned(now)) {
			if drops++; drops > maxDrops {
				return // the next sweep goes on with this shard
			}
			c.dropOldest(s, q)
		}
		if len(q.items) == 0 {
			delete(s.queues, user)
			c.users.Add(-1)
		} else if len(q.items) < before/2 {
			q.items = append([]item(nil), q.items...) // frees the dropped part of the array
		}
	}
	c.sweeps.Add(1)
}
