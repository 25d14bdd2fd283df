package netsetup

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// model stands for the kernel: a rule is there once for each tag, a table has
// one tag, and a route has none.
type model []found

func (m model) take(s step) model {
	_, isRule := s.entry.(rule)
	_, isRoute := s.entry.(route)
	m = slices.DeleteFunc(slices.Clone(m), func(f found) bool {
		return f.String() == s.String() && (!isRule || f.kept == s.kept)
	})
	if s.delete {
		return m
	}
	return append(m, found{entry: s.entry, kept: s.kept && !isRoute})
}

func (m model) copies(e entry) (n int) {
	for _, f := range m {
		if f.String() == e.String() {
			n++
		}
	}
	return n
}

var sampleBackends = []Backend{
	tcpAt("127.0.0.1:9000"), tcpAt("[::1]:9000"), udpAt("127.0.0.1:53"), udpAt("127.0.0.1:54"), tcpAt("10.0.0.2:80"), udpAt("[2001:db8::2]:53"),
}

func randomSet(r *rand.Rand) set {
	return setOf(planFor(slices.DeleteFunc(slices.Clone(sampleBackends), func(Backend) bool { return r.IntN(3) > 0 })...).entries)
}

func randomCase(r *rand.Rand) (m model, g goal) {
	for _, e := range planFor(sampleBackends...).entries {
		for range r.IntN(3) {
			m = m.take(step{entry: e, kept: r.IntN(3) == 0})
			m[len(m)-1].damaged = isTable(e) && r.IntN(3) == 0
		}
	}
	g.claimed = map[string]bool{}
	for _, e := range randomSet(r) {
		g.claimed[claimKey(e)] = true
	}
	if r.IntN(3) == 0 {
		g.release = randomSet(r)
	} else {
		g.want, g.keep = randomSet(r), r.IntN(2) == 0
	}
	return m, g
}

func TestStepsConvergeFromAnyCrash(t *testing.T) {
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 0))
		start, g := randomCase(r)
		m, steps := start, g.steps(start)
		for _, s := range steps[:r.IntN(len(steps)+1)] {
			m = m.take(s)
			wantNoGap(t, seed, g, start, m)
		}
		for _, s := range g.steps(m) {
			m = m.take(s)
			wantNoGap(t, seed, g, start, m)
		}
		if rest := g.steps(m); len(rest) > 0 {
			t.Fatalf("seed %d: still to do: %v", seed, rest)
		}
		wantGoalMet(t, seed, g, m)
	}
}

// wantNoGap checks that nothing in use is ever absent.
func wantNoGap(t *testing.T, seed uint64, g goal, start, now model) {
	t.Helper()
	for _, f := range start {
		needed := g.want.has(f.entry) || g.claimed[claimKey(f.entry)] || f.kept && !g.release.has(f.entry)
		if needed && now.copies(f.entry) == 0 {
			t.Fatalf("seed %d: %v was removed", seed, f.entry)
		}
	}
}

func wantGoalMet(t *testing.T, seed uint64, g goal, m model) {
	t.Helper()
	for _, e := range g.want {
		if m.copies(e) != 1 {
			t.Fatalf("seed %d: %v is there %d times", seed, e, m.copies(e))
		}
	}
	kept := goal{}.kept(m)
	for _, f := range m {
		switch wanted := g.want.has(f.entry); {
		case wanted && f.damaged:
			t.Fatalf("seed %d: %v is still damaged", seed, f.entry)
		case wanted && g.keep && !kept.has(f.entry):
			t.Fatalf("seed %d: %v is not kept", seed, f.entry)
		case !wanted && !kept.has(f.entry) && !g.claimed[claimKey(f.entry)]:
			t.Fatalf("seed %d: %v stays for nobody", seed, f.entry)
		}
	}
}
