package users

import (
	"cmp"
	"slices"

	"mmgate/gateway/internal/mtproto"
)

// replaceAbove is the most changes at once that the feed gets one by one. Past it, it gets the whole table.
const replaceAbove = 4096

// index knows who holds each secret, and tells the feed. It is guarded by db.mu.
type index struct {
	accounts   *accounts
	duplicates map[mtproto.Secret][]*account // all holders of a secret that has several, the billed one first
	feed       SecretFeed
	touched    []mtproto.Secret // since publish
}

func (x *index) find(secret mtproto.Secret) *account { return x.accounts.withSecret(secret) }

func (x *index) holders(secret mtproto.Secret) []*account {
	if duplicates := x.duplicates[secret]; duplicates != nil {
		return duplicates
	}
	if a := x.find(secret); a != nil {
		return []*account{a}
	}
	return nil
}

func (x *index) add(secret mtproto.Secret, a *account) {
	holders := x.holders(secret)
	if !slices.Contains(holders, a) {
		holders = append(holders, a)
	}
	slices.SortFunc(holders, func(a, b *account) int {
		return cmp.Or(cmp.Compare(a.billingRank(), b.billingRank()), cmp.Compare(a.Name(), b.Name()))
	})
	x.set(secret, holders)
}

// admitFirst makes a new secret work before its user is shown, so that whoever sees the user can connect.
// In a change of more than replaceAbove secrets, the rest wait for publish.
func (x *index) admitFirst(secret mtproto.Secret, domain string, a *account) {
	if x.feed != nil && len(x.touched) < replaceAbove && x.find(secret) == nil {
		x.accounts.bill(secret, a)
		x.feed.Set(secret, domain)
	}
}

func (x *index) remove(secret mtproto.Secret, a *account) {
	x.set(secret, slices.DeleteFunc(x.holders(secret), func(b *account) bool { return a == b }))
}

func (x *index) set(secret mtproto.Secret, holders []*account) {
	delete(x.duplicates, secret)
	if len(holders) > 1 {
		if x.duplicates == nil {
			x.duplicates = map[mtproto.Secret][]*account{}
		}
		x.duplicates[secret] = holders
	}
	if x.feed != nil {
		x.touched = append(x.touched, secret)
	}
	if len(holders) == 0 {
		x.accounts.bill(secret, nil)
	} else {
		x.accounts.bill(secret, holders[0])
	}
}

func (x *index) attach(feed SecretFeed) {
	if x.feed = feed; feed != nil {
		feed.Load(x.all)
	}
}

// all yields each secret with its domain.
func (x *index) all(yield func(mtproto.Secret, string) bool) {
	active, packed := x.accounts.snapshot()
	for r := range packed {
		if !yield(r.Secret(), r.Domain()) {
			return
		}
	}
	for _, a := range active {
		if u := a.User(); u != nil && x.billedInstead(a) == nil && !yield(u.Secret, u.Domain) {
			return
		}
	}
}

// billedInstead returns the other account that is billed for a user's secret, or nil.
func (x *index) billedInstead(a *account) *account {
	if holders := x.duplicates[a.User().Secret]; holders != nil && holders[0] != a {
		return holders[0]
	}
	return nil
}

// publish tells the feed what has changed.
func (x *index) publish() {
	touched := x.touched
	x.touched = nil
	if len(touched) > replaceAbove {
		x.feed.Load(x.all)
		return
	}
	for _, secret := range touched {
		if a := x.find(secret); a != nil {
			x.feed.Set(secret, a.User().Domain)
		} else {
			x.feed.Remove(secret)
		}
	}
}
