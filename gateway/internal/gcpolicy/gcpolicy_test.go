package gcpolicy

import (
	"runtime/debug"
	"testing"
)

func TestTheHeadroomOnlyFalls(t *testing.T) {
	few, many := func() { HoldingUsers(manyUsers - 1) }, func() { HoldingUsers(manyUsers) }
	for name, c := range map[string]struct {
		gogc  string
		calls []func()
		want  int
	}{
		"starting":                 {"", []func(){few}, 100},
		"serving":                  {"", []func(){few, Serving}, 25},
		"many users, then serving": {"", []func(){many, Serving}, 10},
		"serving, then many users": {"", []func(){Serving, many}, 10},
		"GOGC is set":              {"100", []func(){Serving, many}, 100},
	} {
		t.Setenv("GOGC", c.gogc)
		before := debug.SetGCPercent(100)
		for _, call := range c.calls {
			call()
		}
		if got := debug.SetGCPercent(before); got != c.want {
			t.Errorf("%s: the headroom is %d%%, want %d%%", name, got, c.want)
		}
	}
}
