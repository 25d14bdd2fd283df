package telemt

import (
	"mmgate/gateway/api"
	"mmgate/gateway/internal/telegram/egress"
)

// Upstreams answers /v1/stats/upstreams and /v1/runtime/upstream_quality with the ways out, and then the
// backends. As in telemt, a way is healthy until it is seen to fail.
func Upstreams(ways []egress.Status, backends []api.Backend) Object {
	rows, healthy, proxied := []Object{}, 0, 0
	add := func(row Object, up bool) {
		row["upstream_id"], row["healthy"] = len(rows), up
		rows = append(rows, row)
		if up {
			healthy++
		}
	}
	for _, way := range ways {
		kind := "direct"
		if way.Way.IsProxied() {
			kind = "socks5"
			proxied++
		}
		add(Object{"route_kind": kind, "address": way.Way.String(), "dc": probedDCs(way)}, len(way.Up) > 0 || len(way.Down) == 0)
	}
	for _, b := range backends {
		add(Object{"route_kind": "direct", "address": b.Addr, "weight": b.Weight, "dc": []Object{}}, b.State == "up")
	}
	return stamped(Object{"enabled": true, "upstreams": rows, "summary": Object{
		"configured_total": len(rows), "healthy_total": healthy, "unhealthy_total": len(rows) - healthy,
		"direct_total": len(rows) - proxied, "socks5_total": proxied, "socks4_total": 0, "shadowsocks_total": 0,
	}})
}

func probedDCs(way egress.Status) []Object {
	rows := []Object{}
	for _, dc := range way.Up {
		rows = append(rows, Object{"dc": dc, "ip_preference": "unknown"})
	}
	for _, dc := range way.Down {
		rows = append(rows, Object{"dc": dc, "ip_preference": "unavailable"})
	}
	return rows
}
