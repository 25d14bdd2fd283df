package publicip

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func addrs(text string) (all []netip.Addr) {
	for word := range strings.FieldsSeq(text) {
		ip, _ := netip.ParseAddr(word) // "*" is the invalid address
		all = append(all, ip)
	}
	return all
}

func TestBestAddress(t *testing.T) {
	for _, c := range []struct{ bound, own, want string }{
		{"*", "127.0.0.1 fe80::1 172.17.0.1 2001:db8::1 192.0.2.1", "192.0.2.1"},
		{"*", "100.64.0.1 198.18.0.1 192.0.0.2 192.0.2.1", "192.0.2.1"},
		{"*", "2001:db8::1 172.31.0.5", "172.31.0.5"},
		{"*", "127.0.0.1 169.254.7.7 fd7a:115c:a1e0::1 2001:db8::1", "2001:db8::1"},
		{"::", "192.0.2.1 2001:db8::1", "2001:db8::1"},
		{":: 0.0.0.0", "2001:db8::1 192.0.2.1", "192.0.2.1"},
		{"10.0.0.5", "192.0.2.1", "10.0.0.5"},
		{"0.0.0.0", "127.0.0.1 2001:db8::1", "invalid IP"},
		{"127.0.0.1", "192.0.2.1", "invalid IP"},
	} {
		if got, _ := Listening(addrs(c.bound)).best(addrs(c.own)); got.String() != c.want {
			t.Errorf("bound to %s among %s: got %v, want %s", c.bound, c.own, got, c.want)
		}
	}
}

func TestAMappingFollowsChangesAndOutlastsOutages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := &mapping{err: errPending}
		asked := 0
		// step lets time pass, and then has the servers answer with an address, or time out for "".
		step := func(after time.Duration, answer, want string, wantAsked int, wantWait time.Duration) {
			t.Helper()
			time.Sleep(after)
			began := time.Now()
			got, _ := m.get(context.Background(), func() (netip.Addr, error) {
				if answer == "" {
					time.Sleep(queryTimeout)
					asked++
					return netip.Addr{}, errors.New("no answer")
				}
				asked++
				return netip.MustParseAddr(answer), nil
			})
			waited := time.Since(began)
			time.Sleep(queryTimeout - waited)
			synctest.Wait()
			if got.String() != want || asked != wantAsked || waited != wantWait {
				t.Fatalf("got %v after %d queries and %v; want %s, %d and %v", got, asked, waited, want, wantAsked, wantWait)
			}
		}
		step(0, "", "invalid IP", 1, queryTimeout)
		step(0, "192.0.2.1", "invalid IP", 1, 0)
		step(0, "192.0.2.1", "192.0.2.1", 2, 0)
		step(time.Minute, "192.0.2.2", "192.0.2.1", 2, 0)
		step(maxAge, "", "192.0.2.1", 3, refreshWait)
		step(firstRetry, "192.0.2.2", "192.0.2.2", 4, 0)
	})
}
