package users

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"mmgate/gateway/internal/users/store"
)

// proposalSize is the most records that go to the fleet in one step.
const proposalSize = 2000

// ErrStale is a Fleet's answer when another edge changed a user first.
var ErrStale = errors.New("another edge made a change first")

// Fleet is the authority on shared users.
type Fleet interface {
	// CatchUp hands every change so far to Merge, and returns a mark for Propose.
	CatchUp(ctx context.Context) (mark int64, err error)

	// Propose stores the rows and returns the next mark, or ErrStale if any user has changed since mark.
	Propose(ctx context.Context, mark int64, rows []store.User) (int64, error)
}

// SetFleet makes changes go through f from now on. With nil, the box runs alone again.
func (d *Directory) SetFleet(f Fleet) {
	d.changing.Lock()
	defer d.changing.Unlock()
	d.fleet = f
	d.inFleet.Store(f != nil)
	d.unjoined.Store(true)
	if f == nil {
		d.ForgetEdges(func(string) bool { return true })
		d.TakeNews(false)
	}
	now := d.now()
	d.online.each(func(a *Account) { a.enforce(now) })
}

// changeFleet makes one attempt at a change. Redis is never awaited under mu.
func (d *Directory) changeFleet(ctx context.Context, draft func() (*plan, error)) error {
	mark, err := d.fleet.CatchUp(ctx)
	if err != nil {
		return refuse(ErrFleet, "nothing was changed, since the fleet's Redis cannot be reached; try again when mmgate fleet status works: %w", err)
	}
	if err := d.StoreError(); err != nil {
		return &Error{Kind: ErrStore, cause: err}
	}
	p, err := d.draftNow(draft)
	if err != nil {
		return err
	}
	shared := slices.DeleteFunc(slices.Clone(p.rows), func(u store.User) bool { return u.Layer != store.Shared })
	for rows := range slices.Chunk(shared, proposalSize) {
		if mark, err = d.fleet.Propose(ctx, mark, rows); errors.Is(err, ErrStale) {
			return err
		} else if err != nil {
			return refuse(ErrFleet, "the fleet's Redis did not confirm the change; look whether it was made once mmgate fleet status works: %w", err)
		}
	}
	if len(p.rows) == 0 && p.reset == nil {
		return nil
	}
	return d.carryOut(func() (*plan, error) { return p, nil })
}

func (d *Directory) draftNow(draft func() (*plan, error)) (*plan, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.follow(); err != nil {
		return nil, &Error{Kind: ErrStore, cause: err}
	}
	return draft()
}

// Join gives this box's own users to the fleet, with their usage. Those that
// clash with the fleet's stay this box's own. It is cheap when there is nothing to do.
func (d *Directory) Join(ctx context.Context) error {
	for d.unjoined.Swap(false) {
		var joined int
		err := d.change(ctx, "", func(p *plan) error {
			if p.layer != store.Shared {
				return nil
			}
			for _, a := range d.byName {
				if p.join(a); len(p.joined) == proposalSize {
					d.unjoined.Store(true)
					break
				}
			}
			joined = len(p.joined)
			return nil
		})
		if err != nil {
			d.unjoined.Store(true)
			return err
		}
		if joined > 0 {
			d.log.Info("this box's users joined the fleet", "users", joined)
		}
	}
	return nil
}

func (p *plan) join(a *Account) {
	own, shared := a.record(store.Own), a.record(store.Shared)
	if own == nil || a.user.Load() != own || shared != nil && shared.Secret != own.Secret || p.dir.secrets.twins[own.Secret] != nil {
		return
	}
	if shared == nil {
		p.rows = append(p.rows, p.stamp(store.User{User: own.User, Layer: store.Shared}))
	} else if shared.User != own.User {
		p.dir.log.Warn("the fleet has this user with other settings, and the fleet's now apply", "user", a.name)
	}
	p.rows = append(p.rows, p.stamp(tombstone(a.name, store.Own)))
	p.joined = append(p.joined, a)
}

// Merge takes in rows from the fleet, where they are newer than those here. They
// apply even if the store fails; merging them again then saves them.
func (d *Directory) Merge(users []store.User, totals []store.Totals, again bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	sift := func() {
		users = slices.DeleteFunc(users, func(row store.User) bool {
			old := d.account(row.Name).layers[store.Shared]
			return old != nil && (old.Version > row.Version || old.Version == row.Version && !again)
		})
		totals = slices.DeleteFunc(totals, func(row store.Totals) bool {
			old := d.account(row.Name).slot(row.Slot)
			return old != nil && (old.Version > row.Version || old.Version == row.Version && !again)
		})
		for i := range totals {
			old := d.byName[totals[i].Name].slot(totals[i].Slot)
			totals[i].Mine = old != nil && old.Mine
		}
	}
	if sift(); len(users)+len(totals) == 0 {
		return nil
	}
	err := d.write(func(tx *store.Tx) error {
		sift() // another process of this box may have been first
		for i := range users {
			tx.PutUser(&users[i])
		}
		for i := range totals {
			tx.PutTotals(&totals[i])
		}
		return nil
	})
	now := d.now()
	for _, row := range totals {
		d.applyTotals(row, now)
	}
	for _, row := range users {
		d.applyUser(row, now)
	}
	d.secrets.publish()
	return err
}

// News is what one user has open at one edge.
type News struct {
	Name  string
	Tag   int64
	Conns int
	Addrs []netip.Addr // only for a user with an address limit
}

// TakeNews returns the users whose connections have changed since the last call, or all who are online.
func (d *Directory) TakeNews(all bool) (list []News) {
	if all {
		d.online.each(func(a *Account) { a.live.enqueue(news) })
	}
	for _, lv := range d.queues[news].take() {
		a := lv.account
		a.mu.Lock()
		lv.dequeued(news)
		n := News{Name: a.name}
		if u := a.user.Load(); u != nil {
			n.Tag, n.Conns, n.Addrs = tagOf(u), lv.conns, lv.limitedClients()
		}
		list = append(list, n)
		a.retire()
		a.mu.Unlock()
	}
	return list
}

// Hear takes in another edge's news. When a user is past a limit, the connections of a senior edge stay.
func (d *Directory) Hear(member string, senior bool, list []News) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.now()
	for _, n := range list {
		d.putPeer(d.account(n.Name), peer{member: member, senior: senior, tag: n.Tag, conns: n.Conns, addrs: n.Addrs}, now)
	}
}

// ForgetEdges stops counting the connections of the members that are gone.
func (d *Directory) ForgetEdges(gone func(member string) bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.dropPeers(func(p peer) bool { return !p.onBox && gone(p.member) })
}

// Foreign reports whether the usage in a slot belongs to another user than the one who has the name here.
func (d *Directory) Foreign(name, slot string) bool {
	a := d.ByName(name)
	if a == nil {
		return false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	row := a.slot(slot)
	return row != nil && !a.owns(row.Tag, row.Mine)
}

// Clash is a name or a secret that two different users have.
type Clash struct {
	Name   string
	Detail string // what is served, and the cure
}

// Clashes lists the clashes, by name.
func (d *Directory) Clashes() (list []Clash) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, a := range d.byName {
		if detail := a.clash(); detail != "" {
			list = append(list, Clash{a.name, detail})
		}
	}
	slices.SortFunc(list, func(a, b Clash) int { return cmp.Compare(a.Name, b.Name) })
	return list
}

func (a *Account) clash() string {
	u := a.user.Load()
	if u == nil {
		return ""
	}
	if hidden := a.hidden(); hidden != nil {
		return fmt.Sprintf("%s and %s give this name different secrets, and this box serves the first; "+
			"remove one of them, and add it again under another name with its secret", describe(u), describe(hidden))
	}
	if billed := a.dir.secrets.find(u.Secret); billed != a {
		return fmt.Sprintf("has the secret of user %q from %s, who is billed for it on this box; remove one of them", billed.name, describe(billed.user.Load()))
	}
	if u.Layer == store.Listed && slices.ContainsFunc(a.totals, func(row store.Totals) bool { return !row.Mine && !a.owns(row.Tag, false) }) {
		return "another edge has billed this name under another secret, and that is counted apart from " + u.Source
	}
	return ""
}
