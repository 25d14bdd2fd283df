package sniproxy

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func find(h *Hosts, name string) Answer {
	answers := make(chan Answer, 1)
	answer, ready := h.Find(name, func(a Answer) { answers <- a })
	if !ready {
		answer = <-answers
	}
	return answer
}

func answering(addrs ...string) Lookup {
	return func(context.Context, string) (found []netip.Addr, _ error) {
		for _, addr := range addrs {
			found = append(found, netip.MustParseAddr(addr))
		}
		return found, nil
	}
}

func TestOnlyAllowedAddressesAreGiven(t *testing.T) {
	lookup := answering("127.0.0.1", "::ffff:10.0.0.1", "169.254.0.9", "0.0.0.0", "fd00::1", "192.0.2.7")
	for _, c := range []struct{ allowed, name, want string }{
		{"", "a.example", "{[192.0.2.7] <nil>}"},
		{"10.0.0.0/8", "a.example", "{[10.0.0.1] <nil>}"},
		{"0.0.0.0/0", "a.example", "{[127.0.0.1 10.0.0.1 169.254.0.9 192.0.2.7] <nil>}"},
		{"", "10.0.0.1", fmt.Sprint(Answer{Err: ErrNotAllowed})},
		{"", "", fmt.Sprint(Answer{Err: ErrNoName})},
		{"", "a.example:22", fmt.Sprint(Answer{Err: ErrNoName})},
	} {
		var o Options
		if c.allowed != "" {
			o.Allowed = []netip.Prefix{netip.MustParsePrefix(c.allowed)}
		}
		if got := fmt.Sprint(find(New(&o, lookup, time.Minute), c.name)); got != c.want {
			t.Errorf("%q with %q allowed: got %s, want %s", c.name, c.allowed, got, c.want)
		}
	}
}

func TestClientsShareALookupUntilItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lookups atomic.Int64
		h := New(&Options{Allowed: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}}, func(ctx context.Context, name string) ([]netip.Addr, error) {
			lookups.Add(1)
			time.Sleep(time.Second)
			return answering("192.0.2.7")(ctx, name)
		}, time.Minute)
		for _, step := range []struct {
			after time.Duration
			want  int64
		}{{0, 1}, {30 * time.Second, 1}, {time.Minute, 2}} {
			time.Sleep(step.after)
			var clients sync.WaitGroup
			for range 10 {
				clients.Go(func() { find(h, "A.example") })
			}
			clients.Wait()
			if got := lookups.Load(); got != step.want {
				t.Errorf("%d lookups, want %d", got, step.want)
			}
		}
	})
}

func TestAFloodOfNamesIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lookups, answered atomic.Int64
		h := New(&Options{}, func(ctx context.Context, _ string) ([]netip.Addr, error) {
			lookups.Add(1)
			<-ctx.Done()
			return nil, ctx.Err()
		}, time.Minute)
		for i := range maxWaiting {
			h.Find(fmt.Sprintf("h%d.example", i), func(Answer) { answered.Add(1) })
		}
		synctest.Wait()
		if err := find(h, "late.example").Err; !errors.Is(err, ErrBusy) || lookups.Load() != maxLookups {
			t.Errorf("with %d lookups under way, one more client got %v", lookups.Load(), err)
		}
		time.Sleep(2 * lookupTimeout)
		find(h, "late.example")
		if answered.Load() != maxWaiting || len(h.answers) != maxNames {
			t.Errorf("%d clients were answered, and %d names are kept", answered.Load(), len(h.answers))
		}
	})
}

func TestALoopIsToldFromAHealthCheck(t *testing.T) {
	for gap, want := range map[time.Duration]bool{100 * time.Millisecond: true, 5 * time.Second: false} {
		var d LoopDetector
		now, repeated := time.Now(), false
		for i := range mostRepeats + 1 {
			repeated = d.Repeated([]byte("one hello"), now.Add(time.Duration(i)*gap))
		}
		if repeated != want {
			t.Errorf("a hello every %v is a loop: %v, want %v", gap, repeated, want)
		}
	}
}
