package datagram

import (
	"hash/maphash"
	"sync"
	"sync/atomic"

	"mmgate/gateway/internal/relay"
)

const shardCount = 64

// Table holds the flows of all listeners and loops, up to a limit.
type Table struct {
	limit, flows atomic.Int64
	listeners    atomic.Uint32
	seed         maphash.Seed

	// Each flow is in byOrigin. A flow behind a proxy is in bySender too, until
	// that sender names another client.
	byOrigin, bySender index

	batches sync.Map // *relay.Loop to a func() *batch that makes it once
}

type index [shardCount]shard

// A shard's lock is taken before a flow's, and never with another shard's.
type shard struct {
	sync.Mutex
	flows map[key]*flow
	idle  idleOrigins // in bySender only
	_     [8]byte     // a cache line each
}

// key is a hash of two addresses at a listener, and never 0. The addresses
// themselves would make the indexes a third of a flow's memory. The seed is
// secret, so among a million flows a new one meets another's key once in 10^13.
type key uint64

// NewTable returns a table for at most limit flows.
func NewTable(limit int) *Table {
	t := &Table{seed: maphash.MakeSeed()}
	t.SetLimit(limit)
	return t
}

// SetLimit changes the limit. Flows beyond a lowered one run to their end.
func (t *Table) SetLimit(limit int) { t.limit.Store(int64(limit)) }

// Len returns the number of flows.
func (t *Table) Len() int { return int(t.flows.Load()) }

// reserve takes one flow's place, if there is room.
func (t *Table) reserve() bool {
	if t.flows.Add(1) > t.limit.Load() {
		t.flows.Add(-1)
		return false
	}
	return true
}

func (x *index) shard(k key) *shard { return &x[k>>1%shardCount] }

func (t *Table) batchOf(loop *relay.Loop) *batch {
	b, ok := t.batches.Load(loop)
	if !ok {
		b, _ = t.batches.LoadOrStore(loop, sync.OnceValue(newBatch))
	}
	return b.(func() *batch)()
}

func (s *shard) get(k key) *flow {
	s.Lock()
	defer s.Unlock()
	return s.flows[k]
}

// put needs the lock.
func (s *shard) put(k key, f *flow) {
	if s.flows == nil {
		s.flows = map[key]*flow{}
	}
	s.flows[k] = f
}

// remove needs the lock. It leaves k alone if another flow has taken it.
func (s *shard) remove(k key, f *flow) {
	if s.flows[k] == f {
		delete(s.flows, k)
	}
	if len(s.flows) == 0 {
		s.flows = nil // a map never shrinks
	}
}

// Listener is one listening address, with a Socket on each loop.
type Listener struct {
	table  *Table
	id     uint32
	policy atomic.Pointer[Policy]
}

// NewListener returns a listener whose flows count towards t's limit.
// It needs a policy before any of its sockets reads.
func (t *Table) NewListener() *Listener { return &Listener{table: t, id: t.listeners.Add(1)} }

// SetPolicy replaces the policy. Flows keep their sessions and routes.
func (l *Listener) SetPolicy(p Policy) { l.policy.Store(&p) }

func (l *Listener) originKey(o Origin) key {
	// Holding neither pointer nor padding, this is hashed as plain memory.
	plain := struct {
		listener, form uint32
		ports          [2]uint16
		client, dest   [16]byte
	}{l.id, uint32(o.Form), [2]uint16{o.Client.Port(), o.Dest.Port()}, o.Client.Addr().As16(), o.Dest.Addr().As16()}
	return key(maphash.Comparable(l.table.seed, plain) | 1)
}

func (l *Listener) senderKey(p Path) key { return l.originKey(Origin{Client: p.Sender, Dest: p.Local}) }

// named returns the flow that the sender of path last named, or nil.
func (l *Listener) named(path Path) *flow {
	k := l.senderKey(path)
	return l.table.bySender.shard(k).get(k)
}

// name makes f the flow of path's sender, in place of the sender it had.
func (l *Listener) name(f *flow, path Path) {
	k := l.senderKey(path)
	if old := f.rename(k); old != k {
		l.unname(f, old)
	}
}

func (l *Listener) unname(f *flow, k key) {
	if k == 0 {
		return
	}
	s := l.table.bySender.shard(k)
	s.Lock()
	defer s.Unlock()
	s.remove(k, f)
}
