package telegram

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// A network is a table for DC 2 whose probes get the verdicts that the test sets.
type network struct {
	*Table
	t *testing.T

	mu       sync.Mutex
	verdicts map[netip.AddrPort]health
	probes   int
}

var first, second = addrs("192.0.2.1:443")[0], addrs("192.0.2.2:443")[0]

func inNetwork(t *testing.T, test func(*network)) {
	synctest.Test(t, func(t *testing.T) {
		n := &network{Table: NewTable(Options{Overrides: map[int][]netip.AddrPort{2: {first, second}}}), t: t}
		n.probe = func(_ context.Context, _ DialFunc, _ int16, addr netip.AddrPort) health {
			n.mu.Lock()
			defer n.mu.Unlock()
			n.probes++
			return n.verdicts[addr]
		}
		test(n)
	})
}

func (n *network) set(a, b health) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.verdicts = map[netip.AddrPort]health{first: a, second: b}
}

func (n *network) wantAfter(d time.Duration, want ...netip.AddrPort) {
	n.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	if got := *n.find(2).order.Load(); !slices.Equal(got, want) {
		n.t.Fatalf("the order is %v, want %v", got, want)
	}
}

func TestAnAddressGoesFirstWhenItHasAnsweredNotWhenItHasAccepted(t *testing.T) {
	inNetwork(t, func(n *network) {
		a := n.Route(2).Connected(second)
		n.wantAfter(0, first, second)
		a.Answered()
		n.Configure(*n.opts.Load())
		n.wantAfter(time.Minute, second, first)
		if n.probes != 0 {
			t.Errorf("an address that answers its clients was probed %d times", n.probes)
		}
	})
}

func TestAnAddressThatIgnoresItsClientsIsLeftOutUntilItAnswers(t *testing.T) {
	inNetwork(t, func(n *network) {
		n.set(ignoring, answers)
		n.Route(2).Connected(first)
		n.wantAfter(answerWait, second)

		for _, c := range []struct {
			verdict health
			want    []netip.AddrPort
		}{{ignoring, []netip.AddrPort{second}}, {answers, []netip.AddrPort{first, second}}} {
			n.set(c.verdict, answers)
			time.Sleep(reviewAfter + time.Second)
			n.Route(2).Connected(second).Answered()
			n.wantAfter(time.Minute, c.want...)
		}
	})
}

func TestClientsThatGetNoAnswerCannotTakeAnAddressOut(t *testing.T) {
	inNetwork(t, func(n *network) {
		n.set(answers, answers)
		for range 1000 {
			n.Route(2).Connected(first)
			n.wantAfter(answerWait/100, first, second)
		}
		if n.probes == 0 || n.probes > 10 {
			t.Errorf("%d probes in ten times answerWait", n.probes)
		}
	})
}

func TestAddressesComeBackWhenTheOneInUseFails(t *testing.T) {
	inNetwork(t, func(n *network) {
		n.set(ignoring, answers)
		n.Route(2).Connected(first)
		n.wantAfter(answerWait, second)
		n.set(ignoring, unknown)
		n.Route(2) // and the connection is refused
		n.wantAfter(answerWait, first, second)
	})
}

func TestRouteDoesNotAllocate(t *testing.T) {
	table := NewTable(Options{})
	table.answerWait = time.Hour
	if n := testing.AllocsPerRun(100, func() { r := table.Route(-2); r.Connected(r.Addrs[0]).Answered() }); n != 0 {
		t.Errorf("a route allocates %v times", n)
	}
}
