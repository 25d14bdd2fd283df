package route

import (
	"slices"
	"time"
)

// retries holds a walk to each pool's max_tries and retry_timeout. It allocates only after a failure
// in a pool that has such a bound.
type retries struct {
	dialled time.Time // when the latest backend was offered, if its pool has a retry_timeout
	pools   []poolTries
}

// poolTries is the failed dials of one client in one pool.
type poolTries struct {
	route *Route
	count int
	since time.Time
}

func (r *retries) find(route *Route) int {
	return slices.IndexFunc(r.pools, func(p poolTries) bool { return p.route == route })
}

// allow reports whether another backend of route may be dialled now.
func (r *retries) allow(route *Route) bool {
	most, timeout := route.Settings.MaxTries, route.Settings.RetryTimeout
	if timeout > 0 {
		r.dialled = time.Now()
	}
	i := r.find(route)
	if i < 0 {
		return true
	}
	tries := r.pools[i]
	return (most == 0 || tries.count < most) && (timeout == 0 || r.dialled.Sub(tries.since) < timeout)
}

// failed records that the latest backend of route did not take the client.
func (r *retries) failed(route *Route) {
	if i := r.find(route); i >= 0 {
		r.pools[i].count++
	} else if route.Settings.MaxTries > 0 || route.Settings.RetryTimeout > 0 {
		r.pools = append(r.pools, poolTries{route: route, count: 1, since: r.dialled})
	}
}
