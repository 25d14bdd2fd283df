package route_test

import (
	"errors"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"mmgate/balancer"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/route"
	"mmgate/gateway/internal/upstream"
)

var client = route.Client{Addr: netip.MustParseAddr("192.0.2.1")}

// chain builds transparent pools from text such as "a4 b6! > c4 > telegram". A backend's name is a
// letter and its address family, and "!" marks it unhealthy. A pool that starts with "rekey" has that key.
func chain(t *testing.T, text string) (first *route.Route, names map[*balancer.Backend]string) {
	t.Helper()
	names = map[*balancer.Backend]string{}
	link := &first
	for pool := range strings.SplitSeq(text, " > ") {
		r := &route.Route{Name: pool}
		*link, link = r, &r.Fallback
		if pool == config.ToTelegram {
			continue
		}
		r.Settings = &config.Pool{Source: config.SourceTransparent}
		if rest, ok := strings.CutPrefix(pool, "rekey "); ok {
			r.Settings.Rekey, pool = new(config.Secret), rest
		}
		spec := upstream.Spec{Name: "pool", Policy: balancer.RoundRobin}
		for name := range strings.FieldsSeq(pool) {
			ip := map[byte]string{'4': "198.51.100.1", '6': "2001:db8::1"}[name[1]]
			addr := netip.AddrPortFrom(netip.MustParseAddr(ip), uint16(name[0]))
			spec.Backends = append(spec.Backends, upstream.Entry{Endpoint: upstream.Endpoint{Addr: addr}, MaxFails: 1, FailTimeout: time.Hour})
		}
		set := upstream.New(upstream.Options{})
		t.Cleanup(set.Close)
		plan, err := set.Prepare(t.Context(), []upstream.Spec{spec})
		if err != nil {
			t.Fatal(err)
		}
		plan.Commit()
		r.Pool = plan.Pool("pool")
		for i, name := range strings.Fields(pool) {
			b := r.Pool.Take(balancer.Target{Addr: spec.Backends[i].Addr})
			b.SetHealthy(!strings.HasSuffix(name, "!"))
			b.Release()
			names[b] = name[:2]
		}
	}
	return first, names
}

func order(w *route.Walk, names map[*balancer.Backend]string) string {
	var tried []string
	for b, ok := w.Next(); ok; b, ok = w.Next() {
		if b == nil {
			tried = append(tried, config.ToTelegram)
			continue
		}
		tried = append(tried, names[b])
		b.Release()
	}
	return strings.Join(tried, " ")
}

func TestOrder(t *testing.T) {
	mmproxy := route.Client{Addr: client.Addr, OnlyFamily: true}
	anonymous := route.Client{Addr: client.Addr, Anonymous: true}
	answered := func(first *route.Route, c route.Client) route.Walk {
		w := route.TCP(first, c)
		w.OnlyRekey = true
		return w
	}
	for _, test := range []struct {
		name        string
		start       func(*route.Route, route.Client) route.Walk
		client      route.Client
		chain, want string
		fellBack    bool
	}{
		{"one pool is walked once", route.TCP, client, "a4! b4", "b4 a4", false},
		{"unhealthy backends follow the fallbacks", route.TCP, client, "a4! > b4", "b4 a4 b4", true},
		{"Telegram is tried once", route.TCP, client, "a4! > b4! > telegram", "telegram a4 b4", true},
		{"Telegram alone", route.TCP, client, "telegram", "telegram", false},
		{"the client's family comes first", route.TCP, client, "a6 b4", "b4 a6", false},
		{"go-mmproxy keeps to the family", route.TCP, mmproxy, "a6 b4", "b4", false},
		{"an answered hello needs rekey", answered, client, "a4 > rekey b4 > telegram", "b4 telegram b4", true},
		{"UDP tries the other family last", route.UDP, client, "a6 b4!", "b4 a6 b4", false},
		{"UDP prefers a healthy fallback", route.UDP, client, "a4! > b4", "b4 a4 b4 a4 b4", true},
		{"a health check has no family", route.UDP, anonymous, "a6", "a6 a6 a6", false},
		{"go-mmproxy keeps to the family in UDP", route.UDP, mmproxy, "a6", "", false},
	} {
		t.Run(test.name, func(t *testing.T) {
			first, names := chain(t, test.chain)
			w := test.start(first, test.client)
			if got := order(&w, names); got != test.want || w.FellBack != test.fellBack {
				t.Errorf("tried %q (fell back: %v), want %q (%v)", got, w.FellBack, test.want, test.fellBack)
			}
			if !errors.Is(w.Err(), route.ErrNoBackend) {
				t.Errorf("Err is %v", w.Err())
			}
		})
	}
}

func TestAFlowMovesOnlyToAnotherHealthyBackend(t *testing.T) {
	for _, test := range []struct{ chain, from, want string }{
		{"a4 b4! c6 > d4", "a4", "d4"},
		{"a4 b4!", "a4", ""},
		{"a6 b6", "a6", "b6"}, // the flow is in the other family already
	} {
		first, names := chain(t, test.chain)
		for b, name := range names {
			if name != test.from {
				continue
			}
			w := route.MoveUDP(first, client, b)
			if got := order(&w, names); got != test.want {
				t.Errorf("%s: from %s tried %q, want %q", test.chain, name, got, test.want)
			}
		}
	}
}

func TestWhatAFailureMeans(t *testing.T) {
	for _, test := range []struct {
		name          string
		start         func(*route.Route, route.Client) route.Walk
		err           error
		goesOn, fault bool
	}{
		{"refused", route.TCP, syscall.ECONNREFUSED, true, true},
		{"refused in UDP", route.UDP, syscall.ECONNREFUSED, true, true},
		{"timed out", route.TCP, syscall.ETIMEDOUT, true, true},
		{"our own firewall", route.TCP, syscall.EPERM, true, false},
		{"our own firewall in UDP", route.UDP, syscall.EPERM, true, false},
		{"out of descriptors", route.TCP, syscall.EMFILE, false, false},
		{"out of UDP ports", route.UDP, syscall.EAGAIN, false, false},
	} {
		t.Run(test.name, func(t *testing.T) {
			first, _ := chain(t, "a4 > b4")
			w := test.start(first, client)
			b, _ := w.Next()
			w.Failed(b, test.err, false)
			_, goesOn := w.Next()
			fault := first.Pool.Pick(&balancer.Request{}) == nil
			if goesOn != test.goesOn || fault != test.fault || !errors.Is(w.Err(), test.err) {
				t.Errorf("goes on: %v, backend taken out: %v, error: %v", goesOn, fault, w.Err())
			}
		})
	}
}

func TestRewindOffersTheSameRouteAgain(t *testing.T) {
	first, names := chain(t, "a4! > telegram")
	w := route.TCP(first, client)
	w.Next()
	w.Rewind()
	if got := order(&w, names); got != "telegram a4" {
		t.Errorf("tried %q", got)
	}
}

func TestNoRoute(t *testing.T) {
	for _, w := range []route.Walk{route.TCP(nil, client), route.UDP(nil, client)} {
		if _, ok := w.Next(); ok || !errors.Is(w.Err(), route.ErrNoRoute) {
			t.Errorf("ok: %v, error: %v", ok, w.Err())
		}
	}
}

func TestAWalkDoesNotAllocate(t *testing.T) {
	first, _ := chain(t, "a4! > b4")
	allocs := testing.AllocsPerRun(100, func() {
		w := route.UDP(first, client)
		b, _ := w.Next()
		b.Release()
	})
	if allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}
