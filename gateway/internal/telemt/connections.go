package telemt

import (
	"cmp"
	"iter"
	"slices"

	"mmgate/gateway/internal/users"
)

// topUsers is the length of each ranking, as it is by default in telemt.
const topUsers = 10

type rankedUser struct {
	Name  string `json:"username"`
	Conns int    `json:"current_connections"`
	Total int64  `json:"total_octets"`
}

// Connections answers /v1/runtime/connections/summary. It counts users' connections in this process, of which tagged are on middle proxies.
func Connections(all iter.Seq[users.View], tagged int) Object {
	conns, online := 0, 0
	byConns, byTotal := []rankedUser{}, []rankedUser{}
	for v := range all {
		u := rankedUser{v.Name, v.LocalConns, v.Total.Bytes()}
		if u.Conns > 0 {
			conns, online = conns+u.Conns, online+1
			byConns = rank(byConns, u, func(u rankedUser) int64 { return int64(u.Conns) })
		}
		if u.Total > 0 {
			byTotal = rank(byTotal, u, func(u rankedUser) int64 { return u.Total })
		}
	}
	tagged = min(tagged, conns) // they were counted at different moments
	return Available(Object{
		"totals": Object{
			"current_connections": conns, "current_connections_me": tagged, "current_connections_direct": conns - tagged, "active_users": online,
		},
		"top":       Object{"limit": topUsers, "by_connections": byConns, "by_throughput": byTotal},
		"telemetry": Object{"user_enabled": true, "throughput_is_cumulative": true},
	})
}

// rank puts u into its place in top, which has the highest score first.
func rank(top []rankedUser, u rankedUser, score func(rankedUser) int64) []rankedUser {
	place, _ := slices.BinarySearchFunc(top, u, func(a, b rankedUser) int {
		return cmp.Or(cmp.Compare(score(b), score(a)), cmp.Compare(a.Name, b.Name))
	})
	top = slices.Insert(top, place, u)
	return top[:min(len(top), topUsers)]
}
