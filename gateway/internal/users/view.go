package users

import (
	"cmp"
	"context"
	"iter"
	"net/netip"
	"slices"
	"time"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// View is a user at one moment. Its figures cover all processes and edges, and
// include what this process has yet to flush.
type View struct {
	record.User
	Shared bool          // the fleet's, so every edge serves them
	Status reason.Reason // None, or what keeps them out: Disabled, Expired or Quota

	Conns int
	Addrs []netip.Addr // those elsewhere are known only for a user with an address limit

	Total store.Traffic // ever
	Box   store.Traffic // this box's part of Total, for metrics that are summed over edges
	Used  int64         // bytes that count against the quota
	Since time.Time     // when the quota last started afresh; zero if it never has

	LocalConns int     // in this process
	Rate       float64 // bytes a second in this process, over the last few seconds
}

// View returns one user, or ErrNotFound.
func (d *Directory) View(name string) (View, error) {
	if d.partial.Load() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if err := d.fetch(name); err != nil {
			return View{}, err
		}
	}
	if a := d.lookup(name); a != nil {
		if v, ok := a.view(d.now()); ok {
			return v, nil
		}
	}
	return View{}, notFound(name)
}

// All yields every user, by name.
func (d *Directory) All() iter.Seq[View] {
	return func(yield func(View) bool) {
		all, now := d.accounts(), d.now()
		slices.SortFunc(all, func(a, b *Account) int { return cmp.Compare(a.name, b.name) })
		for _, a := range all {
			if v, ok := a.view(now); ok && !yield(v) {
				return
			}
		}
	}
}

// Online returns the number of users with a connection in this process.
func (d *Directory) Online() int { return int(d.connected.Load()) }

// Busiest returns up to n online users of this process, the fastest first.
func (d *Directory) Busiest(n int) []View {
	type rated struct {
		account *Account
		rate    float64
		conns   int
	}
	var all []rated
	d.online.each(func(a *Account) { all = append(all, rated{a, a.live.rate(), a.live.conns}) })
	slices.SortFunc(all, func(a, b rated) int {
		return cmp.Or(cmp.Compare(b.rate, a.rate), cmp.Compare(b.conns, a.conns), cmp.Compare(a.account.name, b.account.name))
	})
	var views []View
	now := d.now()
	for _, r := range all[:min(max(n, 0), len(all))] {
		if v, ok := r.account.view(now); ok {
			views = append(views, v)
		}
	}
	return views
}

// Usage reports this box's history, up to this moment.
func (d *Directory) Usage(ctx context.Context, q store.Query) ([]store.Usage, error) {
	_ = d.flushUsage() // a failure has been reported, and the rest can still be read
	rows, err := d.store.Usage(ctx, q)
	if err != nil {
		return nil, &Error{Kind: ErrStore, cause: err}
	}
	return rows, nil
}

func (a *Account) view(now time.Time) (View, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	u := a.user.Load()
	if u == nil {
		return View{}, false
	}
	s := a.sum(now)
	v := View{
		User: u.User, Shared: u.Layer == store.Shared, Status: a.standing(u, now),
		Conns: a.conns(), Addrs: a.addrs(), Total: s.Traffic, Used: a.used(now),
	}
	if s.since != 0 {
		v.Since = time.UnixMicro(s.since)
	}
	for _, row := range a.totals {
		if row.Mine && a.owns(row.Tag, true) {
			v.Box = v.Box.Plus(row.Traffic)
		}
	}
	if lv := a.live; lv != nil {
		v.LocalConns, v.Rate = lv.conns, lv.rate()
		for _, b := range lv.bills {
			t := b.unsaved()
			v.Total, v.Box = v.Total.Plus(t), v.Box.Plus(t)
		}
	}
	return v, true
}

func (lv *live) rate() float64 {
	now, from := monotonic(), lv.marks[0]
	if now-lv.marks[1].at > 2*flushEvery { // idle since the last flush, until lately
		from = mark{now - flushEvery, lv.marks[1].spent}
	} else if lv.marks[1].at-from.at > 2*flushEvery {
		from.at = lv.marks[1].at - flushEvery
	}
	return float64(max(lv.spent.Load()-from.spent, 0)) / max(now-from.at, time.Second).Seconds()
}
