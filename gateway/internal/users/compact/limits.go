package compact

import (
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// Limits returns the expiry and the quota in force, and a bound on the bytes that count against
// that quota. It is for looking through all users, so it allocates nothing.
func (r *Record) Limits() (expires int64, quota record.Limit, mostUsed int64) {
	in := reader{r.body, r.words}
	var top store.User
	found := false
	for layer := range store.Layers {
		if !r.HasRow(layer) {
			continue
		}
		u := in.settings(layer, r.Secret())
		in.skipText()
		in.skipText()
		switch {
		case u.Deleted:
		case !found:
			top, found = u, true
		case top.Layer == store.FromFile || top.Secret == u.Secret:
			top.User = top.Narrow(&u.User)
		}
	}
	for len(in.rest) > 0 {
		mostUsed += in.totals("").Used
	}
	return top.Expires, top.Quota, mostUsed
}

func (in *reader) skipText() { in.bytes(int(in.number())) }
