package presence

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"
)

// Holder is a user's connections from one address, once they have been checked and the
// dead ones cut. The JSON names are the fleet's format.
type Holder struct {
	Address    netip.Addr    `json:"address"`              // from AddressOf
	Kept       bool          `json:"kept,omitzero"`        // one of them is, or may be, in use
	HalfClosed int           `json:"half_closed,omitzero"` // how many are half closed and silent
	Silence    time.Duration `json:"silence,omitzero"`     // the shortest among those behind a balancer; zero if there are none
}

// Holders adds up a user's connections by address, over all edges.
type Holders map[netip.Addr]Holder

// Add counts h's connections too.
func (all Holders) Add(h Holder) {
	old := all[h.Address]
	h.Kept, h.HalfClosed = h.Kept || old.Kept, h.HalfClosed+old.HalfClosed
	if h.Silence == 0 || old.Silence != 0 && old.Silence < h.Silence {
		h.Silence = old.Silence
	}
	all[h.Address] = h
}

// Ranked lists the holders in the order in which they yield: those that are only
// half closed, then the silent with the longest silence first, then those in use.
func (all Holders) Ranked() []Holder {
	rank := func(h Holder) int {
		switch {
		case !h.Kept && h.Silence == 0:
			return 0
		case !h.Kept:
			return 1
		case h.HalfClosed > 0:
			return 2
		}
		return 3
	}
	return slices.SortedFunc(maps.Values(all), func(a, b Holder) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(b.Silence, a.Silence), a.Address.Compare(b.Address))
	})
}

// Need is what the waiting newcomers lack.
type Need struct {
	Address    netip.Addr // of the first, from AddressOf
	NewAddress bool       // it is one address too many; otherwise it lacks only a connection
	Conns      int        // how many wait
}

// Yield names the connections that give up their places.
type Yield struct {
	Address    netip.Addr `json:"address"`
	HalfClosed int        `json:"half_closed,omitzero"` // this many half-closed ones; zero for all of any kind
}

// Choose says who yields, if that would meet the need.
func (all Holders) Choose(need Need) (Yield, bool) {
	ranked := all.Ranked()
	if !need.NewAddress {
		if i := slices.IndexFunc(ranked, func(h Holder) bool { return h.HalfClosed > 0 }); i >= 0 {
			return Yield{Address: ranked[i].Address, HalfClosed: need.Conns}, true
		}
	}
	// Silence says nothing against the newcomer's own address, which has just spoken.
	if i := slices.IndexFunc(ranked, func(h Holder) bool { return !h.Kept && h.Address != need.Address }); i >= 0 {
		return Yield{Address: ranked[i].Address}, true
	}
	return Yield{}, false
}
