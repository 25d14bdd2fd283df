package presence

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users/store"
)

// State is one user's connections and usage at one moment. Its figures cover all
// edges, and include what this process has yet to flush.
type State struct {
	Status reason.Reason // None, or what keeps them out: Disabled, Expired or Quota

	Conns int
	Addrs []netip.Addr // those elsewhere are known only for a user with an address limit

	Total store.Traffic // ever
	Edge  store.Traffic // this edge's part of Total, for metrics that are summed over edges
	Used  int64         // bytes that count against the quota
	Since time.Time     // when the quota last started afresh; zero if it never has

	LocalConns int     // in this process
	Rate       float64 // bytes a second in this process, over the last few seconds
}

// State returns the record in force and the state under it, or nil if the name has no user.
func (a *Account) State(now time.Time) (*store.User, State) {
	a.mu.Lock()
	defer a.mu.Unlock()
	u := a.user.Load()
	if u == nil {
		return nil, State{}
	}
	s := a.sum(now)
	v := State{
		Status: a.status(u, now),
		Conns:  a.conns(), Addrs: a.addrs(), Total: s.Traffic, Used: a.used(now),
	}
	if s.since != 0 {
		v.Since = time.UnixMicro(s.since)
	}
	for _, row := range a.totals {
		if row.Mine && a.Owns(row.Tag, true) {
			v.Edge = v.Edge.Plus(row.Traffic)
		}
	}
	if lv := a.live; lv != nil {
		v.LocalConns, v.Rate = lv.conns, lv.rate()
		for _, b := range lv.counters {
			t := b.unsaved()
			v.Total, v.Edge = v.Total.Plus(t), v.Edge.Plus(t)
		}
	}
	return u, v
}

func (lv *live) rate() float64 {
	now, from := monotonic(), lv.marks[0]
	if now-lv.marks[1].at > 2*FlushEvery { // idle since the last flush, until lately
		from = mark{now - FlushEvery, lv.marks[1].spent}
	} else if lv.marks[1].at-from.at > 2*FlushEvery {
		from.at = lv.marks[1].at - FlushEvery
	}
	return float64(max(lv.spent.Load()-from.spent, 0)) / max(now-from.at, time.Second).Seconds()
}

// Busiest returns up to n online users of this process, the fastest first.
func (t *Tracker) Busiest(n int) []*Account {
	type rated struct {
		account *Account
		rate    float64
		conns   int
	}
	var all []rated
	t.online.each(func(a *Account) { all = append(all, rated{a, a.live.rate(), a.live.conns}) })
	slices.SortFunc(all, func(a, b rated) int {
		return cmp.Or(cmp.Compare(b.rate, a.rate), cmp.Compare(b.conns, a.conns), cmp.Compare(a.account.name, b.account.name))
	})
	var busiest []*Account
	for _, r := range all[:min(max(n, 0), len(all))] {
		busiest = append(busiest, r.account)
	}
	return busiest
}
