package users

import (
	"cmp"
	"math"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users/record"
)

// The names of the model. Each keeps one quota period, and one of them can be in both sources.
var (
	modelPeriods = map[string]record.Period{"both": record.Never, "daily": record.Daily, "monthly": record.Monthly, "listed": record.Never}
	modelNames   = []string{"both", "daily", "listed", "monthly"}
	storedNames  = []string{"both", "daily", "monthly"}
	listedNames  = []string{"both", "listed"}
)

// modelAccount is the invariants of test/model/doc.go for one name, with no thought for speed or storage.
type modelAccount struct {
	listed, stored *record.User
	lastSecret     mtproto.Secret // of the latest user who had the name

	used       int64 // against the quota
	sinceReset int64 // what used would be if no period had ended
	billed     int64
	conns      int
}

// user returns the record in force: the file's secret, and the stricter of each limit.
func (a *modelAccount) user() *record.User {
	if a.listed == nil || a.stored == nil {
		return cmp.Or(a.listed, a.stored)
	}
	u := *a.listed
	u.Disabled = u.Disabled || a.stored.Disabled
	if u.Expires == 0 || a.stored.Expires != 0 && a.stored.Expires < u.Expires {
		u.Expires = a.stored.Expires
	}
	u.Quota, u.MaxConns = stricterLimit(u.Quota, a.stored.Quota), stricterLimit(u.MaxConns, a.stored.MaxConns)
	return &u
}

func stricterLimit(a, b record.Limit) record.Limit {
	m, hasA := a.Get()
	n, hasB := b.Get()
	if !hasA || hasB && n < m {
		return b
	}
	return a
}

// status is why the user is kept out, whatever their connections.
func (a *modelAccount) status(now time.Time) reason.Reason {
	switch u := a.user(); {
	case u == nil:
		return reason.Removed
	case u.Disabled:
		return reason.Disabled
	case u.Expires != 0 && now.Unix() >= u.Expires:
		return reason.Expired
	case a.room() <= 0:
		return reason.Quota
	}
	return reason.None
}

func (a *modelAccount) admits(now time.Time) bool {
	return a.status(now) == reason.None && a.conns < a.maxConns()
}

func (a *modelAccount) maxConns() int {
	if n, ok := a.user().MaxConns.Get(); ok {
		return int(n)
	}
	return math.MaxInt64
}

// room is how many more bytes may move.
func (a *modelAccount) room() int64 {
	if quota, ok := a.user().Quota.Get(); ok {
		return quota - a.used
	}
	return math.MaxInt64
}

func (a *modelAccount) setUsed(used int64) { a.used, a.sinceReset = used, used }

func (a *modelAccount) bill(bytes int64) {
	a.used += bytes
	a.sinceReset += bytes
	a.billed += bytes
}

// list puts u in the file, or with nil takes the name out. A name that comes back with another secret is a new customer's.
func (a *modelAccount) list(u *record.User) {
	if u != nil && a.user() == nil && u.Secret != a.lastSecret {
		a.setUsed(0)
	}
	a.listed = u
}
