package presence

import (
	"context"
	"sync"
	"time"

	"mmgate/gateway/internal/reason"
)

// Kick is one that other edges have yet to confirm. It is guarded by the account's lock.
type Kick struct {
	account     *Account
	unconfirmed map[string]bool // members
}

// kicks is the set of those under way.
type kicks struct{ sync.Map }

// confirm notes that a member has cut the user's connections. The caller holds a.mu.
func (all *kicks) confirm(a *Account, member string) {
	for key := range all.Range {
		if k, ok := key.(*Kick); ok && k.account == a {
			delete(k.unconfirmed, member)
		}
	}
}

// Kick cuts the user's connections here and asks all other edges to do the same.
// It returns how many were open anywhere. The caller must Close the Kick.
func (a *Account) Kick() (*Kick, int) {
	k := &Kick{account: a, unconfirmed: map[string]bool{}}
	a.tracker.kicks.Store(k, nil)
	a.mu.Lock()
	defer a.mu.Unlock()
	for p := range a.others {
		k.unconfirmed[p.member] = true
	}
	a.tracker.upgrade.noteKick(a)
	if a.live != nil {
		a.live.cutAll(reason.Kicked, a.tracker.now())
	}
	a.tracker.send(a.message(kindKick))
	return k, a.conns()
}

// Close stops collecting confirmations.
func (k *Kick) Close() { k.account.tracker.kicks.Delete(k) }

// Wait waits until every edge that held connections has confirmed, or has none left.
// If it gives up, it returns how many connections may still be open.
func (k *Kick) Wait(ctx context.Context) (left int) {
	ctx, cancel := context.WithTimeout(ctx, reportWait)
	defer cancel()
	for left = k.left(); left > 0; left = k.left() {
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return left
		}
	}
	return 0
}

func (k *Kick) left() (conns int) {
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
