package users

import (
	"context"
	"sync"
	"time"

	"mmgate/gateway/internal/reason"
)

// Kick cuts a user's connections in every process and at every edge, and changes nothing
// else. It returns how many were open. After ErrStore or ErrFleet, those here were still cut.
func (d *Directory) Kick(ctx context.Context, name string) (conns int, err error) {
	a := d.ByName(name)
	if a == nil {
		return 0, notFound(name)
	}
	k := &kick{account: a, unconfirmed: map[string]bool{}}
	d.box.kicks.Store(k, nil)
	defer d.box.kicks.Delete(k)
	conns = k.begin()

	d.mu.Lock()
	d.send(a.message(kindKick))
	err = d.writeMessages()
	d.mu.Unlock()
	if err != nil {
		return conns, refuse(ErrStore, "the connections in this process were cut, but the older process on this box could not be told: %w", err)
	}

	d.changing.Lock()
	fleet := d.fleet
	d.changing.Unlock()
	if fleet != nil {
		if _, err := fleet.CatchUp(ctx); err != nil {
			return conns, refuse(ErrFleet, "the connections on this box were cut, but the other edges could not be told; try again when mmgate fleet status works: %w", err)
		}
	}
	return conns, k.await(ctx)
}

// kick is one that other processes have yet to confirm. It is guarded by the account's lock.
type kick struct {
	account     *Account
	unconfirmed map[string]bool // members
}

// kicks is the set of those under way.
type kicks struct{ sync.Map }

// confirm notes that a member has cut the user's connections. The caller holds a.mu.
func (all *kicks) confirm(a *Account, member string) {
	for key := range all.Range {
		if k, ok := key.(*kick); ok && k.account == a {
			delete(k.unconfirmed, member)
		}
	}
}

// begin cuts the connections here, and returns the number of all.
func (k *kick) begin() int {
	a := k.account
	a.mu.Lock()
	defer a.mu.Unlock()
	for p := range a.others {
		k.unconfirmed[p.member] = true
	}
	if a.live != nil {
		a.live.cutAll(reason.Kicked, a.dir.now())
	}
	return a.conns()
}

// await returns once every process that held connections has confirmed, or has none left.
func (k *kick) await(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, reportWait)
	defer cancel()
	for {
		left := k.left()
		if left == 0 {
			return nil
		}
		select {
		case <-time.After(tick / 5):
		case <-ctx.Done():
			return refuse(ErrFleet, "%d of the connections may still be open, since an older process or another edge has not answered; "+
				"it may be down, or run a release that cannot kick. Disabling the user for a few seconds cuts them in any release", left)
		}
	}
}

func (k *kick) left() (conns int) {
	a := k.account
	a.mu.Lock()
	defer a.mu.Unlock()
	for p := range a.others {
		if k.unconfirmed[p.member] {
			conns += p.conns
		}
	}
	return conns
}
