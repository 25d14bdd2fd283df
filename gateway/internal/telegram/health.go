package telegram

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// An address that accepts a connection may still ignore what it is sent, as a middle proxy or a
// censor's filter does. So an address is healthy only once it has answered. A client may get no answer
// because it sent nonsense, so that does not mark the address down; it starts a probe.

const (
	// answerWait is how long an address may go without answering any client before it is probed.
	answerWait = 2 * time.Second
	// reviewAfter is how long the learnt order stands before the preferred addresses get another chance.
	reviewAfter = 10 * time.Minute
)

// health is what is known of an address.
type health uint8

const (
	unknown  health = iota // not tried, or it refused the connection, in which case Race moves on anyway
	answers                // to a client or to a probe
	ignoring               // it accepted a probe, and gave no answer
)

// The states of Address.watch.
const (
	unwatched = iota
	awaited   // the timer runs, and no answer has come since it started
	heard     // the timer runs, and an answer has come
)

var epoch = time.Now()

// An Address is one of a DC's addresses.
type Address struct {
	entry  *entry
	addr   netip.AddrPort
	health health // guarded by entry.mu

	watch atomic.Uint32
	timer *time.Timer
}

// An entry is one DC.
type entry struct {
	table     *Table
	dc        int
	preferred []netip.AddrPort
	addrs     []*Address // in the same order

	order   atomic.Pointer[[]netip.AddrPort] // what clients try
	until   atomic.Int64                     // when order is reviewed, as a duration since epoch; 0 if it is the preferred one
	probing atomic.Bool

	mu sync.Mutex // guards the addresses' health, and the writing of order
}

func newEntry(t *Table, dc int, preferred []netip.AddrPort) *entry {
	e := &entry{table: t, dc: dc, preferred: preferred}
	for _, addr := range preferred {
		a := &Address{entry: e, addr: addr}
		a.timer = time.AfterFunc(time.Hour, a.expire)
		a.timer.Stop()
		e.addrs = append(e.addrs, a)
	}
	e.order.Store(&preferred)
	return e
}

func (e *entry) find(addr netip.AddrPort) *Address {
	if i := slices.Index(e.preferred, addr); i >= 0 {
		return e.addrs[i]
	}
	return nil
}

// current returns the order in which to try the addresses for one client.
func (e *entry) current() []netip.AddrPort {
	if until := e.until.Load(); until != 0 && int64(time.Since(epoch)) > until {
		e.until.Store(int64(time.Since(epoch) + reviewAfter))
		go e.review()
	}
	order := *e.order.Load()
	if len(order) < len(e.addrs) {
		// If the addresses in use stop accepting, nothing else would bring the others back.
		e.find(order[0]).expectAnswer()
	}
	return order
}

func (a *Address) expectAnswer() {
	if a.watch.CompareAndSwap(unwatched, awaited) {
		a.timer.Reset(a.entry.table.answerWait)
	}
}

func (a *Address) expire() {
	if a.watch.Swap(unwatched) == awaited {
		a.entry.check(a)
	}
}

// Answered records that the address has sent a client its first bytes. It then goes first.
func (a *Address) Answered() {
	a.watch.CompareAndSwap(awaited, heard)
	if e := a.entry; (*e.order.Load())[0] != a.addr {
		e.mu.Lock()
		defer e.mu.Unlock()
		a.health = answers
		e.arrange(a)
	}
}

// check probes a, and the other addresses too if it does not answer. One check runs at a time.
func (e *entry) check(a *Address) {
	if e.probing.Swap(true) {
		return
	}
	defer e.probing.Store(false)
	verdict := e.probe(a)
	if verdict == answers {
		a.Answered()
		return
	}
	e.record(e.probeAll(a, verdict))
}

// review gives every address another chance.
func (e *entry) review() { e.record(e.probeAll(nil, unknown)) }

func (e *entry) probe(a *Address) health {
	return e.table.probe(context.Background(), e.table.opts.Load().Dial, int16(abs(e.dc)), a.addr)
}

// probeAll probes the addresses side by side, except for one that has just been probed.
func (e *entry) probeAll(done *Address, verdict health) []health {
	found := make([]health, len(e.addrs))
	var probes sync.WaitGroup
	for i, a := range e.addrs {
		if a == done {
			found[i] = verdict
		} else {
			probes.Go(func() { found[i] = e.probe(a) })
		}
	}
	probes.Wait()
	return found
}

// record takes the results of probing every address.
func (e *entry) record(found []health) {
	e.mu.Lock()
	defer e.mu.Unlock()
	best := slices.Index(found, answers)
	if best < 0 { // the fault is this host's or its network's, and says nothing about the addresses
		clear(found)
		best = 0
	}
	for i, a := range e.addrs {
		if found[i] == ignoring && a.health != ignoring {
			e.table.opts.Load().Log.Warn("an address of a DC accepts connections and does not answer, so clients use another",
				"dc", e.dc, "address", a.addr.String(), "using", e.preferred[best].String())
		}
		a.health = found[i]
	}
	e.arrange(e.addrs[best])
}

// arrange puts first ahead of the others. Those that ignore their clients are left out, and not
// merely put last, since they would win any race in which the first takes over Stagger.
// The caller holds mu.
func (e *entry) arrange(first *Address) {
	order := []netip.AddrPort{first.addr}
	for _, a := range e.addrs {
		if a.health != ignoring {
			order = append(order, a.addr)
		}
	}
	order = Auto.Order(order)
	e.order.Store(&order)
	if first == e.addrs[0] && len(order) == len(e.addrs) {
		e.until.Store(0)
	} else {
		e.until.CompareAndSwap(0, int64(time.Since(epoch)+reviewAfter))
	}
}
