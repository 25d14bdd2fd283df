package egress

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/telegram"
	"mmgate/transparent"
)

var tunnel, direct = Way{Bind: transparent.Bind{Device: "wg0"}}, Way{}

// A network is a Set whose probes get the results that the test sets.
type network struct {
	*Set
	t *testing.T

	mu      sync.Mutex
	results map[Way]error
	probes  map[int]int // by DC
}

func inNetwork(t *testing.T, ways []Way, test func(*network)) {
	synctest.Test(t, func(t *testing.T) {
		n := &network{Set: NewSet(slog.New(slog.DiscardHandler), func() {}), t: t, results: map[Way]error{}, probes: map[int]int{}}
		n.probe = func(_ context.Context, p *Path) error {
			n.mu.Lock()
			defer n.mu.Unlock()
			n.probes[p.dc]++
			return n.results[p.Way]
		}
		n.Configure(ways, telegram.Options{}, true)
		defer n.Close()
		synctest.Wait()
		test(n)
	})
}

func (n *network) set(way Way, result error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.results[way] = result
}

func (n *network) probed(dc int) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.probes[dc]
}

func (n *network) best() *Path {
	paths, _ := n.Paths(2)
	return paths[Best(paths)]
}

func (n *network) wantAfter(d time.Duration, want Way) {
	n.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	if got := n.best().Way; got != want {
		n.t.Fatalf("clients take %v, want %v", got, want)
	}
}

func TestClientsCannotTakeAWayOutOrCauseManyProbes(t *testing.T) {
	inNetwork(t, []Way{tunnel, direct}, func(n *network) {
		before := n.probed(2)
		for range 1000 {
			n.best().Doubt(time.Now())
			n.wantAfter(minProbeGap/100, tunnel)
		}
		if got := n.probed(2) - before; got < 9 || got > 10 {
			t.Errorf("%d probes in ten times minProbeGap", got)
		}
		n.set(tunnel, unix.EMFILE)
		n.wantAfter(time.Hour, tunnel)
	})
}

func TestAWayGoesAndComesBackByProbesAlone(t *testing.T) {
	inNetwork(t, []Way{tunnel, direct}, func(n *network) {
		n.set(tunnel, errors.New("silent"))
		n.wantAfter(probeEvery, direct)
		n.Configure([]Way{tunnel, direct}, telegram.Options{}, true)
		if s := n.Status(); !slices.Contains(s[0].Down, 2) || !slices.Contains(s[1].InUse, 2) {
			t.Errorf("a reload forgot the state: %+v", s)
		}
		n.wantAfter(time.Hour, direct)
		n.set(tunnel, nil)
		n.wantAfter(retryEvery, tunnel)
	})
}

func TestOtherDCsAreProbedOnceAskedFor(t *testing.T) {
	inNetwork(t, []Way{tunnel, direct}, func(n *network) {
		if n.probed(5) != 2 || n.probed(telegram.CDN) != 0 {
			t.Errorf("DC 5 had %d probes, and the CDN %d", n.probed(5), n.probed(telegram.CDN))
		}
		n.Paths(-telegram.CDN)
		synctest.Wait()
		if got := n.probed(telegram.CDN); got != 2 {
			t.Errorf("the CDN had %d probes", got)
		}
	})
}

func TestASingleWayIsNeverProbed(t *testing.T) {
	inNetwork(t, []Way{tunnel}, func(n *network) {
		n.best().Doubt(time.Now())
		n.wantAfter(time.Hour, tunnel)
		if n.probed(2) != 0 || n.AnswerWait(2) != 0 {
			t.Errorf("%d probes, and clients wait %v", n.probed(2), n.AnswerWait(2))
		}
	})
}

func TestPathsDoesNotAllocate(t *testing.T) {
	s := NewSet(slog.New(slog.DiscardHandler), func() {})
	if n := testing.AllocsPerRun(100, func() { paths, _ := s.Paths(-2); paths[Best(paths)].Addresses() }); n != 0 {
		t.Errorf("finding a path allocates %v times", n)
	}
}
