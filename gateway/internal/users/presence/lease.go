package presence

import (
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users/store"
)

// Directions, as array indexes.
const (
	down = iota
	up
)

// quotaRetry is how long a connection waits when the rest of the quota is reserved by others.
const quotaRetry = 5 * time.Millisecond

// Lease is one admitted connection's hold on its user's limits. It belongs to
// the connection's goroutine, and must not be copied after Admit. A zero or
// released Lease allows everything and counts nothing.
type Lease struct {
	live     *live
	counter  *counter
	extra    *leaseExtra // nil until needExtra
	reserved [2]int32    // quota set aside by Allow until Spend
	held     int32       // quota set aside by Hold until Bill

	// Guarded by the account's lock.
	halfClosed bool // and silent, as the latest round found
	prev, next *Lease
	cutter     Cutter // nil once cut
	client     [16]byte
}

// leaseExtra is the state that most leases never need.
type leaseExtra struct {
	waitsAt *Account // set in place of live while the connection waits for a place
	turns   [2]turn  // for a user with a rate
}

var spareExtras = sync.Pool{New: func() any { return new(leaseExtra) }}

func (l *Lease) needExtra() *leaseExtra {
	if l.extra == nil {
		l.extra = spareExtras.Get().(*leaseExtra)
	}
	return l.extra
}

func (l *Lease) freeExtra() {
	if l.extra != nil {
		*l.extra = leaseExtra{}
		spareExtras.Put(l.extra)
		l.extra = nil
	}
}

func (l *Lease) waitsAt() *Account {
	if l.extra == nil {
		return nil
	}
	return l.extra.waitsAt
}

// hasRate reports whether the user has a rate in this direction, or may have had one.
func (l *Lease) hasRate(dir int) bool { return l.extra != nil || l.live.limiter[dir].rate.Load() != 0 }

// counter counts one user's traffic through one worker.
type counter struct {
	worker   string
	bytes    [2]atomic.Int64
	connects int64         // guarded by the account's lock, as is saved
	saved    store.Traffic // the part that is in the store
}

func (b *counter) unsaved() store.Traffic {
	return store.Traffic{Up: b.bytes[up].Load(), Down: b.bytes[down].Load(), Connects: b.connects}.Minus(b.saved)
}

func direction(isUp bool) int {
	if isUp {
		return up
	}
	return down
}

// Account returns the lease's user, or nil if it holds nothing.
func (l *Lease) Account() *Account {
	if l.live == nil {
		return nil
	}
	return l.live.account
}

// Allow reserves up to want bytes in one direction. If it gives none, ask again
// after wait. Otherwise Spend must follow, even with 0.
func (l *Lease) Allow(isUp bool, want int) (n int, wait time.Duration) {
	lv := l.live
	if lv == nil || !lv.metered.Load() {
		return want, 0
	}
	dir := direction(isUp)
	l.unreserve(dir)
	want = min(want, maxTurn)
	if l.hasRate(dir) {
		want, wait = lv.limiter[dir].take(&l.needExtra().turns[dir], want, monotonic)
	}
	if want == 0 {
		return 0, wait
	}
	if n = lv.reserve(want); n == 0 {
		return 0, quotaRetry
	}
	l.reserved[dir] = int32(n) // at most maxTurn
	return n, 0
}

// Spend bills n bytes and gives back the rest of what Allow reserved. Bytes that
// were not asked for are billed too, and slow down those that follow.
func (l *Lease) Spend(isUp bool, n int) {
	if l.live != nil {
		l.count(direction(isUp), n)
		l.endTurn(direction(isUp), n)
	}
}

// Hold is Spend for bytes that have yet to leave the gateway. They count against
// the rate and stay reserved in the quota, but only Bill bills them.
func (l *Lease) Hold(isUp bool, n int) {
	if lv := l.live; lv != nil {
		n = max(n, 0)
		l.held += int32(n)
		lv.reserved.Add(int64(n))
		l.endTurn(direction(isUp), n)
	}
}

// Bill bills n of the bytes that Hold set aside. Release gives back the others.
func (l *Lease) Bill(isUp bool, n int) {
	if lv := l.live; lv != nil && n > 0 {
		l.count(direction(isUp), n)
		freed := min(int32(n), l.held)
		l.held -= freed
		lv.reserved.Add(-int64(freed))
	}
}

// count adds n bytes to the counter and to the quota's use.
func (l *Lease) count(dir, n int) {
	if n <= 0 {
		return
	}
	if l.counter == nil {
		l.BillTo("")
	}
	lv := l.live
	l.counter.bytes[dir].Add(int64(n))
	if lv.spent.Add(int64(n)) >= lv.alarm.Load() {
		lv.onAlarm()
	}
	lv.enqueue(Dirty)
	if lv.limiter[dir].rate.Load() != 0 && lv.elsewhere.Load() {
		lv.enqueue(changed)
	}
}

// endTurn gives back what Allow reserved, and counts n bytes against the rate.
func (l *Lease) endTurn(dir, n int) {
	l.unreserve(dir)
	if l.hasRate(dir) {
		l.live.limiter[dir].settle(&l.needExtra().turns[dir], n, monotonic)
	}
}

func (l *Lease) unreserve(dir int) {
	if n := l.reserved[dir]; n != 0 {
		l.live.reserved.Add(-int64(n))
		l.reserved[dir] = 0
	}
}

// BillTo names the worker or other destination that the connection's bytes go
// through from now on. The connection itself is counted for the first one named.
func (l *Lease) BillTo(worker string) {
	if lv := l.live; lv != nil {
		lv.account.mu.Lock()
		defer lv.account.mu.Unlock()
		l.billTo(worker)
	}
}

func (l *Lease) billTo(worker string) {
	first := l.counter == nil
	l.counter = l.live.counterFor(worker)
	if first {
		l.counter.connects++
		l.live.enqueue(Dirty)
	}
}

// Release ends the lease. It may be called again, and on a lease that was never admitted.
func (l *Lease) Release() {
	if a := l.waitsAt(); a != nil {
		a.mu.Lock()
		a.stopWaiting(l)
		a.mu.Unlock()
	}
	lv := l.live
	if lv == nil {
		return
	}
	l.endTurn(up, 0)
	l.endTurn(down, 0)
	l.freeExtra()
	lv.reserved.Add(-int64(l.held))
	lv.account.mu.Lock()
	defer lv.account.mu.Unlock()
	if l.counter == nil {
		l.billTo("")
	}
	lv.unlink(l)
	*l = Lease{}
}

func (l *Lease) addr() netip.Addr { return netip.AddrFrom16(l.client).Unmap() }

// address is what the client counts as under an address limit.
func (l *Lease) address() netip.Addr { return AddressOf(l.addr()) }

// wasCut is the detail of a Refusal that ended a connection.
const wasCut = "an open connection was cut"

// cut ends the connection, unless that was done. The caller holds the account's lock.
func (l *Lease) cut(why reason.Reason, now time.Time) {
	if cutter := l.cutter; cutter != nil {
		l.cutter = nil
		l.live.account.remember(now, why, l.addr(), wasCut)
		cutter.Cut(why)
	}
}
