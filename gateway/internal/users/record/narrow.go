package record

import "cmp"

// Narrow returns u with the stricter of each of its limits and other's, so that
// it allows nothing that either forbids. The name, secret, domain and source stay u's.
func (u User) Narrow(other *User) User {
	u.Disabled = u.Disabled || other.Disabled
	u.Expires = lowerOrSet(u.Expires, other.Expires)
	u.RateUp = lowerOrSet(u.RateUp, other.RateUp)
	u.RateDown = lowerOrSet(u.RateDown, other.RateDown)
	u.MaxConns.plusOne = lowerOrSet(u.MaxConns.plusOne, other.MaxConns.plusOne)
	u.MaxAddrs.plusOne = lowerOrSet(u.MaxAddrs.plusOne, other.MaxAddrs.plusOne)
	switch {
	case other.Quota.IsZero():
	case u.Quota.IsZero(), u.Period == Daily, other.Period == Never: // the longer period is the stricter
		u.Period = other.Period
	}
	u.Quota.plusOne = lowerOrSet(u.Quota.plusOne, other.Quota.plusOne)
	u.AdTag = cmp.Or(u.AdTag, other.AdTag)
	u.Note = cmp.Or(u.Note, other.Note)
	return u
}

// lowerOrSet returns the lower of two bounds, of which zero means none.
func lowerOrSet[T int64 | uint64](a, b T) T {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}
