package route_test

import (
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"mmgate/gateway/internal/route"
)

func TestRetryBounds(t *testing.T) {
	for _, test := range []struct {
		chain   string
		tries   int
		timeout time.Duration
		want    string
	}{
		{"a4 b4 c4", 1, 0, "a4"},
		{"a4 b4 c4", 2, 0, "a4 b4"},
		{"a4 b4 c4", 0, time.Second, "a4"},
		{"a4 b4 c4", 0, 1500 * time.Millisecond, "a4 b4"},
		{"a4! b4!", 1, 0, "a4"},
		{"a4 b4 > c4 d4", 1, 0, "a4 c4"},
		{"a4 b4 > c4 d4", 0, time.Second, "a4 c4"},
	} {
		for _, start := range []func(*route.Route, route.Client) route.Walk{route.TCP, route.UDP} {
			synctest.Test(t, func(t *testing.T) {
				first, names := chain(t, test.chain)
				for r := first; r != nil; r = r.Fallback {
					r.Settings.MaxTries, r.Settings.RetryTimeout = test.tries, test.timeout
				}
				var tried []string
				w := start(first, client)
				for b, ok := w.Next(); ok; b, ok = w.Next() {
					tried = append(tried, names[b])
					time.Sleep(time.Second)
					w.Failed(b, syscall.ETIMEDOUT, false)
					b.Release()
				}
				if got := strings.Join(tried, " "); got != test.want {
					t.Errorf("%+v: tried %q", test, got)
				}
			})
		}
	}
}
