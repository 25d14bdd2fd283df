package users

import (
	"net/netip"
	"slices"
	"strconv"
	"time"

	"mmgate/gateway/internal/users/store"
)

// greetWait is how long a new process waits to learn what older ones have open.
const greetWait = 3 * time.Second

// box is what this process knows of the others on its store. Guarded by Directory.mu.
type box struct {
	self    store.Process
	written store.Process   // self, as the store has it
	others  []store.Process // alive
	dead    []int64         // still in the store

	greeting  bool // what this process holds is queued, but not yet in the store
	loading   bool // the first reading of the store
	following bool // a newer process serves, and its sources decide the listed users

	peered map[*Account]struct{} // the accounts that have peers

	readTo int64 // the store's revision up to which messages have been read

	// These have locks of their own, which are leaves.
	toBox, toFleet outbox
	sightings      sightings
	kicks          kicks
}

// peer is what one user has open in another process or at another edge.
type peer struct {
	member string
	senior bool // its connections stay when the user is past a limit
	onBox  bool
	tag    int64
	conns  int
	addrs  []netip.Addr
	held   int64
}

// others yields the peers that hold connections of this very user. The caller holds mu.
func (a *Account) others(yield func(*peer) bool) {
	for i := range a.peers {
		if p := &a.peers[i]; (p.onBox || a.owns(p.tag, false)) && !yield(p) {
			return
		}
	}
}

// enter registers this process, and waits until older ones have told it what they hold.
func (d *Directory) enter() (err error) {
	if d.offline {
		return nil
	}
	id := time.Now().UnixMicro()
	for _, p := range d.box.others {
		id = max(id, p.ID+1)
	}
	if d.box.self.ID, err = d.store.Enter(id); err != nil {
		return err
	}
	d.box.readTo = d.cursor
	d.tendBox()
	unaware := func(p store.Process) bool { return p.Sees < d.box.self.ID }
	for deadline := time.Now().Add(greetWait); d.StoreError() == nil && slices.ContainsFunc(d.box.others, unaware); {
		if time.Now().After(deadline) {
			d.log.Warn("another process on the store does not answer; its connections count once it does")
			break
		}
		time.Sleep(tick / 10)
		if err := d.follow(); err != nil {
			return err
		}
		d.tendBox()
	}
	return nil
}

func (d *Directory) applyProcesses(all []store.Process) {
	b := &d.box
	before := b.others
	b.others, b.dead = nil, nil
	for _, p := range all {
		switch {
		case p.ID == b.self.ID:
		case d.store.Alive(p.ID):
			b.others = append(b.others, p)
		default:
			b.dead = append(b.dead, p.ID)
		}
	}
	for _, p := range before {
		if !b.has(p.ID) {
			member := memberOf(p.ID)
			d.dropPeers(func(p peer) bool { return p.member == member })
		}
	}
	following := !d.offline && b.self.ID != 0 &&
		slices.ContainsFunc(b.others, func(p store.Process) bool { return p.Serving && p.ID > b.self.ID })
	if b.following && !following {
		d.files.stale.Store(true)
	}
	b.following = following
}

func (b *box) has(id int64) bool {
	return slices.ContainsFunc(b.others, func(p store.Process) bool { return p.ID == id })
}

func memberOf(process int64) string { return strconv.FormatInt(process, 10) }

// tendBox notices processes that have come or gone, and keeps this one's row up to date.
func (d *Directory) tendBox() {
	b := &d.box
	if d.offline {
		return
	}
	if slices.ContainsFunc(b.others, func(p store.Process) bool { return !d.store.Alive(p.ID) }) {
		d.applyProcesses(append(slices.Clone(b.others), deadRows(b.dead)...))
	}
	if len(b.others) > 0 && !d.sharing.Load() {
		d.sharing.Store(true)
		d.online.each(func(a *Account) { a.live.enqueue(urgent) })
		d.setRationing()
		b.greeting = b.written.ID != 0
	}
	d.exchangeMessages()
	if len(b.others) > 0 && !b.greeting {
		b.self.Sees = b.others[len(b.others)-1].ID
	}
	alone := len(b.others) == 0 && d.sharing.Load()
	if b.self == b.written && len(b.dead) == 0 && !alone || d.StoreError() != nil && b.written.ID != 0 {
		return
	}
	err := d.write(func(tx *store.Tx) error {
		for _, id := range b.dead {
			tx.DropProcess(id)
		}
		if alone = alone && len(b.others) == 0; alone {
			tx.DropProcess(b.self.ID) // for its presence, which would go stale
			tx.DropMessages()
		}
		tx.PutProcess(b.self)
		return nil
	})
	if err != nil {
		return // reported; the next tick tries again
	}
	b.written, b.dead = b.self, nil
	if alone {
		d.sharing.Store(false)
		d.setRationing()
	}
}

func deadRows(ids []int64) (rows []store.Process) {
	for _, id := range ids {
		rows = append(rows, store.Process{ID: id})
	}
	return rows
}

// setRationing decides whether quota is handed out through the store. While the
// store fails, each process goes by what it knows rather than stall its users.
func (d *Directory) setRationing() {
	if on := d.sharing.Load() && d.StoreError() == nil; d.rationing.Swap(on) != on {
		now := d.now()
		d.online.each(func(a *Account) { a.enforce(now) })
	}
}

// shareRate counts what another process has just billed against the user's rates here.
func (d *Directory) shareRate(row *store.Totals) {
	a := d.byName[row.Name]
	if a == nil || !row.Mine {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if moved := row.Traffic; a.live != nil {
		if old := a.slot(row.Slot); old != nil {
			moved = moved.Minus(old.Traffic)
		}
		a.live.pace[up].charge(moved.Up)
		a.live.pace[down].charge(moved.Down)
	}
}

func (d *Directory) applyPresence(p *store.Presence, now time.Time) {
	if d.box.has(p.Process) {
		senior := d.box.self.ID == 0 || p.Process < d.box.self.ID
		d.putPeer(d.account(p.Name), peer{member: memberOf(p.Process), senior: senior, onBox: true, conns: p.Conns, addrs: p.Addrs, held: p.Held}, now)
	}
}

func (d *Directory) putPeer(a *Account, p peer, now time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.peers = slices.DeleteFunc(a.peers, func(old peer) bool { return old.member == p.member })
	if p.conns > 0 || p.held > 0 {
		a.peers = append(a.peers, p)
	}
	d.peersChanged(a, now)
}

func (d *Directory) dropPeers(gone func(peer) bool) {
	now := d.now()
	for a := range d.box.peered {
		a.mu.Lock()
		before := len(a.peers)
		if a.peers = slices.DeleteFunc(a.peers, gone); len(a.peers) != before {
			d.peersChanged(a, now)
		}
		a.mu.Unlock()
	}
}

func (d *Directory) peersChanged(a *Account, now time.Time) {
	if len(a.peers) == 0 {
		a.peers = nil
		delete(d.box.peered, a)
	} else {
		d.box.peered[a] = struct{}{}
	}
	a.enforce(now)
	if u := a.user.Load(); u != nil {
		a.trim(u, now)
	}
	a.wakeWaiters()
}
