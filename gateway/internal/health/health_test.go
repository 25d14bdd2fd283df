package health

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"mmgate/gateway/api"
)

func TestProblems(t *testing.T) {
	up := func(pool string) api.Backend { return api.Backend{Pool: pool, Healthy: true} }
	down := api.Backend{Pool: "a", Addr: "10.0.0.1:80", Error: "refused"}
	drained := api.Backend{Pool: "a", Healthy: true, Drained: true}
	alone := []Pool{{Name: "a", HasUsers: true}}
	for _, c := range []struct {
		name    string
		facts   Facts
		serving bool
		kinds   string // with ! for an outage, and * if users notice
		words   string
	}{
		{"one drained of two", Facts{Pools: alone, Backends: []api.Backend{up("a"), drained}}, true, "", ""},
		{"one down of two", Facts{Pools: alone, Backends: []api.Backend{up("a"), down}}, true, "backend_down", "1 of 2 backends down (10.0.0.1:80: refused)"},
		{"all down", Facts{Pools: alone, Backends: []api.Backend{down}}, false, "pool_down!*", "not served"},
		{"all drained", Facts{Pools: alone, Backends: []api.Backend{drained}}, false, "pool_down!*", "backend resume"},
		{"down and drained", Facts{Pools: alone, Backends: []api.Backend{drained, down}}, false, "pool_down!*", "down or drained"},
		{
			"a pool that has no users is down, beside one that is up",
			Facts{Pools: []Pool{{Name: "a"}, {Name: "b"}}, Backends: []api.Backend{down, up("b")}}, true, "pool_down!", "not served",
		},
		{
			"a fallback serves",
			Facts{Pools: []Pool{{Name: "a", Fallbacks: []string{"b"}}, {Name: "b"}}, Backends: []api.Backend{down, up("b")}}, true, "pool_down", `go to pool "b"`,
		},
		{"Telegram serves", Facts{Direct: true, Pools: []Pool{{Name: "a", Telegram: true}}, Backends: []api.Backend{down}}, true, "pool_down", "Telegram directly"},
		{"a tag that is starting", Facts{Tag: api.TagStatus{State: api.TagStarting}}, true, "", ""},
		{"a tag that is off in part", Facts{Tag: api.TagStatus{State: api.TagOff, DCs: []int{-2, 4}}, TagFix: "wait"}, true, "tag_off*", "for DC -2, 4"},
		{"a slow clock", Facts{ClockAhead: -15 * time.Minute}, true, "clock*", "15m0s behind"},
		{"no address", Facts{Address: &api.AddressStatus{Error: "no STUN server answers"}}, true, "address_unknown", "public_host"},
		{"a clash", Facts{Clashes: []api.Clash{{Name: "alice", Detail: "two secrets"}}}, true, "clash", `user "alice": two secrets`},
		{"storage", Facts{Store: errors.New("disk full"), Files: []error{errors.New("config.py:3")}}, true, "store user_file", "config.py:3"},
		{
			"outages come first",
			Facts{Pools: []Pool{{Name: "a"}, {Name: "b"}}, Backends: []api.Backend{down, up("a"), {Pool: "b"}}}, true, "pool_down! backend_down", "",
		},
	} {
		c.facts.Accepting = true
		var kinds []string
		problems := c.facts.Problems()
		for _, p := range problems {
			kinds = append(kinds, p.Kind+map[bool]string{true: "!"}[p.Outage]+map[bool]string{true: "*"}[p.AffectsUsers])
			if p.Fix == "" {
				t.Errorf("%s: %q has no fix", c.name, p.Message)
			}
		}
		if c.facts.Serving() != c.serving || strings.Join(kinds, " ") != c.kinds || !strings.Contains(fmt.Sprint(problems), c.words) {
			t.Errorf("%s: serving %v with %v, want %v with %q and %q", c.name, c.facts.Serving(), problems, c.serving, c.kinds, c.words)
		}
	}
}
