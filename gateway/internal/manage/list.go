package manage

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"strings"
	"time"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users"
)

// Filter matches the users who meet all of its conditions. The zero Filter matches everyone.
type Filter struct {
	Names    map[string]bool // any of these
	Text     string          // part of the name or the note, in any case
	Online   bool            // has a connection
	Statuses []reason.Reason // any of these

	// ExpiresWithin matches those whose access has yet to end, and will within this time.
	ExpiresWithin time.Duration

	// UsedOverBytes and UsedOverPercent judge what counts against the quota. The second needs a quota.
	UsedOverBytes   *int64
	UsedOverPercent *float64
}

// Statuses lists the states that a user can be in.
var Statuses = []reason.Reason{reason.None, reason.Disabled, reason.Expired, reason.Quota}

// IsZero reports whether the filter has no condition.
func (f Filter) IsZero() bool {
	return len(f.Names) == 0 && f.Text == "" && !f.Online && len(f.Statuses) == 0 && f.ExpiresWithin == 0 && f.UsedOverBytes == nil && f.UsedOverPercent == nil
}

// Apply yields those of all who match at the time now.
func (f Filter) Apply(all iter.Seq[users.View], now time.Time) iter.Seq[users.View] {
	f.Text = strings.ToLower(f.Text)
	return func(yield func(users.View) bool) {
		for v := range all {
			if f.matches(&v, now) && !yield(v) {
				return
			}
		}
	}
}

func (f *Filter) matches(v *users.View, now time.Time) bool {
	quota, hasQuota := v.Quota.Get()
	switch {
	case len(f.Names) > 0 && !f.Names[v.Name]:
		return false
	case f.Online && v.Conns == 0:
		return false
	case len(f.Statuses) > 0 && !slices.Contains(f.Statuses, Shown(*v).Status):
		return false
	case f.ExpiresWithin != 0 && (v.Expires <= now.Unix() || v.Expires > now.Add(f.ExpiresWithin).Unix()):
		return false
	case f.UsedOverBytes != nil && v.Used <= *f.UsedOverBytes:
		return false
	case f.UsedOverPercent != nil && (!hasQuota || float64(v.Used)*100 <= *f.UsedOverPercent*float64(quota)):
		return false
	}
	return f.Text == "" || strings.Contains(strings.ToLower(v.Name), f.Text) || strings.Contains(strings.ToLower(v.Note), f.Text)
}

// Order is how a list is sorted. Users who tie are in the order of their names.
type Order string

// The orders.
const (
	ByName        Order = "name"
	ByExpiry      Order = "expires"     // the earliest first, and those who never expire last
	ByUsed        Order = "used"        // the most first
	ByConnections Order = "connections" // the most first
)

// Orders lists every Order.
var Orders = []Order{ByName, ByExpiry, ByUsed, ByConnections}

// rank is lower for a user who comes earlier.
func (o Order) rank(v *users.View) int64 {
	switch o {
	case ByExpiry:
		return cmp.Or(v.Expires, math.MaxInt64)
	case ByUsed:
		return -v.Used
	case ByConnections:
		return -int64(v.Conns)
	default:
		return 0
	}
}

// Query asks for one page of a sorted list.
type Query struct {
	Filter
	Order   Order // "" is ByName
	Reverse bool
	Offset  int
	Limit   int // 0 is no limit
}

// List returns a page of users, and how many match in all. Each user is read as
// the page is walked, so that a list of a million is never in memory.
func (m Users) List(q Query) (page iter.Seq[users.View], total int) {
	names, total := q.page(m.candidates(q.Filter), time.Now())
	return func(yield func(users.View) bool) {
		for _, name := range names {
			v, err := m.Directory.View(name)
			if err == nil && !yield(v) { // one who has been removed meanwhile is left out
				return
			}
		}
	}, total
}

// candidates yields, in no order, all who may match the filter.
func (m Users) candidates(f Filter) iter.Seq[users.View] {
	if len(f.Names) == 0 {
		return m.Directory.Unsorted()
	}
	return func(yield func(users.View) bool) {
		for name := range f.Names {
			v, err := m.Directory.View(name)
			if err == nil && !yield(v) {
				return
			}
		}
	}
}

func (q Query) page(all iter.Seq[users.View], now time.Time) (names []string, total int) {
	type ranked struct {
		rank int64
		name string
	}
	compare := func(a, b ranked) int {
		if q.Reverse {
			a, b = b, a
		}
		if a.rank != b.rank {
			return cmp.Compare(a.rank, b.rank)
		}
		return strings.Compare(a.name, b.name)
	}
	// Only those up to the page's end need sorting, so the rest are dropped as they come.
	var found []ranked
	var last *ranked // nobody after this one can be on the page
	end := q.Offset + q.Limit
	for v := range q.Apply(all, now) {
		total++
		u := ranked{q.Order.rank(&v), v.Name}
		if last != nil && compare(u, *last) > 0 {
			continue
		}
		found = append(found, u)
		if q.Limit > 0 && len(found) == 2*end {
			slices.SortFunc(found, compare)
			found, last = found[:end], new(found[end-1])
		}
	}
	slices.SortFunc(found, compare)
	page := found[min(q.Offset, len(found)):]
	if q.Limit > 0 {
		page = page[:min(q.Limit, len(page))]
	}
	for _, u := range page {
		names = append(names, u.name)
	}
	return names, total
}
