package telemt

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/telegram/egress"
	"mmgate/gateway/internal/telegram/middle"
	"mmgate/gateway/internal/users"
)

func wantParts(t *testing.T, answer any, parts ...string) {
	t.Helper()
	text, err := json.Marshal(answer)
	if err != nil {
		t.Fatal(err)
	}
	for _, part := range parts {
		if !strings.Contains(string(text), part) {
			t.Errorf("%s\nlacks %s", text, part)
		}
	}
}

func TestTheTagsStateIsShown(t *testing.T) {
	on := middle.Status{Wanted: true, LinksPerDC: 2, DCs: []middle.DCStatus{{DC: 1, Links: 2}, {DC: 2, Links: 1}}}
	wantParts(t, Gates(true, on), `"route_mode":"middle"`, `"me_runtime_ready":true`, `"reroute_active":false`, `"use_middle_proxy":true`)
	wantParts(t, Writers(on), `{"alive_writers":3,"configured_dc_groups":2,"coverage_pct":75,"required_writers":4}`)
	wantParts(t, DCs(on), `{"alive_writers":1,"coverage_pct":50,"dc":2,"required_writers":2}`)

	off := middle.Status{Wanted: true, LinksPerDC: 2, Fault: &middle.Fault{Cause: middle.NoList, Err: errors.New("no list")}}
	wantParts(t, Gates(false, off), `"accepting_new_connections":false`, `"route_mode":"direct"`, `"me_runtime_ready":false`, `"reroute_active":true`)
	wantParts(t, Initialization(time.Now(), off), `"degraded":true`, `"me":{"last_error":"no list","status":"failed"}`)
	wantParts(t, Writers(off), `"coverage_pct":0`)

	if summary, given := Writers(middle.Status{})["summary"]; given {
		t.Errorf("without a tag there is the summary %v", summary)
	}
}

func TestUpstreamsCountWhatFails(t *testing.T) {
	ways := []egress.Status{{Down: []int{1, 2}}, {Way: egress.Way{SOCKS5: egress.SOCKS5{Host: "proxy:1080"}}, Up: []int{1}, Down: []int{2}}}
	wantParts(t, Upstreams(ways, []api.Backend{{Addr: "a:1", State: "up"}, {Addr: "b:1", State: "drained"}}),
		`"configured_total":4,"direct_total":3,"healthy_total":2`, `"healthy":true,"route_kind":"socks5"`, `{"dc":2,"ip_preference":"unavailable"}`)
}

func TestRankingsKeepTheFirstTen(t *testing.T) {
	all := func(yield func(users.View) bool) {
		for i := range 30 {
			var v users.View
			n := i * 7 % 30 // each number once, out of order
			v.Name, v.LocalConns, v.Total.Up = fmt.Sprint("u", n), n, int64(100-n)
			yield(v)
		}
	}
	wantParts(t, Connections(all, 35),
		`{"active_users":29,"current_connections":435,"current_connections_direct":400,"current_connections_me":35}`,
		`"by_connections":[{"username":"u29"`, `{"username":"u20","current_connections":20,"total_octets":80}]`,
		`"by_throughput":[{"username":"u0"`, `{"username":"u9","current_connections":9,"total_octets":91}]`)
}
