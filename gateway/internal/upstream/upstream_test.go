package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"mmgate/balancer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newSet(t *testing.T, opts Options, specs ...Spec) *Set {
	s := New(opts)
	t.Cleanup(s.Close)
	apply(t, s, specs...)
	return s
}

func apply(t *testing.T, s *Set, specs ...Spec) {
	t.Helper()
	plan, err := s.Prepare(t.Context(), specs)
	if err != nil {
		t.Fatal(err)
	}
	plan.Commit()
}

// specOf takes addresses, and host names, which get port 80.
func specOf(name string, backends ...string) Spec {
	spec := Spec{Name: name, ResolveInterval: 30 * time.Second}
	for _, text := range backends {
		e := Entry{Endpoint: Endpoint{Host: text, Port: 80}, MaxFails: 1, FailTimeout: time.Hour}
		if addr, err := netip.ParseAddrPort(text); err == nil {
			e.Endpoint = Endpoint{Addr: addr}
		}
		spec.Backends = append(spec.Backends, e)
	}
	return spec
}

func wantStates(t *testing.T, s *Set, want string) {
	t.Helper()
	var states []string
	for _, b := range s.Snapshot() {
		states = append(states, b.Addr+" "+b.State)
	}
	if got := strings.Join(states, ", "); got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

// zone is a DNS that tests edit.
type zone struct{ names sync.Map }

func (z *zone) lookup(ctx context.Context, host string) (addrs []netip.Addr, err error) {
	answer, ok := z.names.Load(host)
	if !ok {
		return nil, errors.New("no such host")
	}
	if answer == "silence" {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	for text := range strings.FieldsSeq(answer.(string)) {
		addrs = append(addrs, netip.MustParseAddr(text))
	}
	return addrs, nil
}

func TestNamesAreResolvedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var z zone
		var s *Set
		told := make(chan string, 10)
		s = newSet(t, Options{Lookup: z.lookup, Resolved: func(pool string, addrs []netip.AddrPort) {
			told <- fmt.Sprint(pool, addrs, " while at ", s.Snapshot()[0].Addr)
		}}, specOf("p", "web"))
		wantStates(t, s, "web:80 unresolved")

		for _, step := range []struct {
			answer       string
			wait         time.Duration
			states, told string
		}{
			{"192.0.2.1", 3 * time.Second, "192.0.2.1:80 up", "p[192.0.2.1:80] while at web:80"},
			{"silence", time.Minute, "192.0.2.1:80 up", ""},
			{"0.0.0.0 ::", time.Minute, "192.0.2.1:80 up", ""},
			{"2001:db8::2 ::ffff:192.0.2.2", time.Minute, "192.0.2.2:80 up, [2001:db8::2]:80 up", "p[192.0.2.2:80 [2001:db8::2]:80] while at 192.0.2.1:80"},
			{"192.0.2.2 2001:db8::2 192.0.2.2", time.Minute, "192.0.2.2:80 up, [2001:db8::2]:80 up", ""},
		} {
			z.names.Store("web", step.answer)
			time.Sleep(step.wait)
			synctest.Wait()
			wantStates(t, s, step.states)
			got := ""
			for len(told) > 0 {
				got += <-told
			}
			if got != step.told {
				t.Errorf("after %q, told %q, want %q", step.answer, got, step.told)
			}
		}
	})
}

func TestReloadWithANameThatDoesNotResolve(t *testing.T) {
	var z zone
	z.names.Store("web", "192.0.2.1")
	s := newSet(t, Options{Lookup: z.lookup}, specOf("p", "web"), specOf("q", "late"))
	if _, err := s.Prepare(t.Context(), []Spec{specOf("p", "wbe")}); err == nil || !strings.Contains(err.Error(), "wbe") {
		t.Errorf("a misspelt name: %v", err)
	}
	z.names.Clear()
	apply(t, s, specOf("p", "web", "new"), specOf("q", "late"))
	wantStates(t, s, "192.0.2.1:80 up, new:80 unresolved, late:80 unresolved")
}

func TestReloadKeepsWhatSurvives(t *testing.T) {
	s := newSet(t, Options{}, specOf("p", "192.0.2.1:1", "192.0.2.2:1", "192.0.2.3:1"), specOf("q", "192.0.2.9:1"))
	p, q := s.Pool("p"), s.Pool("q")
	open, failed := p.Pick(&balancer.Request{}), p.Pick(&balancer.Request{})
	open.AddBytes(5, 7)
	p.DialFailed(failed, Failure{Err: errors.New("refused")})
	failed.Release()
	if _, err := s.Drain("", "192.0.2.1:1", true); err != nil {
		t.Fatal(err)
	}

	plan, err := s.Prepare(t.Context(), []Spec{specOf("p", "192.0.2.4:1", "192.0.2.2:1", "192.0.2.1:1")})
	if err != nil || plan.Pool("p") != p || len(plan.Addrs("p")) != 3 || plan.Addrs("p")[0].String() != "192.0.2.4:1" {
		t.Fatalf("%+v, %v", plan, err)
	}
	wantStates(t, s, "192.0.2.1:1 draining, 192.0.2.2:1 down, 192.0.2.3:1 up, 192.0.2.9:1 up")
	plan.Commit()
	open.Release()
	wantStates(t, s, "192.0.2.4:1 up, 192.0.2.2:1 down, 192.0.2.1:1 drained")
	if now := s.Snapshot(); now[1].Error != "refused" || now[1].Failures != 1 || now[2].Total != 1 || now[2].BytesUp != 5 || now[2].BytesDown != 7 {
		t.Errorf("%+v", now)
	}
	if s.Pool("q") != nil || q.Pick(&balancer.Request{}) == nil {
		t.Error("a removed pool must be gone, yet serve those who hold it")
	}
}

func TestDrainingANameCoversItsNewAddresses(t *testing.T) {
	var z zone
	z.names.Store("web", "192.0.2.1")
	specs := []Spec{specOf("p", "web"), specOf("q", "web")}
	s := newSet(t, Options{Lookup: z.lookup}, specs...)
	if touched, err := s.Drain("p", "web:80", true); err != nil || len(touched) != 1 || !touched[0].Drained {
		t.Fatalf("%+v, %v", touched, err)
	}
	z.names.Store("web", "192.0.2.2")
	apply(t, s, specs...)
	wantStates(t, s, "192.0.2.2:80 drained, 192.0.2.2:80 up")
	if touched, err := s.Drain("", "web:80", false); err != nil || len(touched) != 2 {
		t.Fatalf("%+v, %v", touched, err)
	}
	wantStates(t, s, "192.0.2.2:80 up, 192.0.2.2:80 up")
	for pool, backend := range map[string]string{"": "web:81", "r": "web:80"} {
		if _, err := s.Drain(pool, backend, true); !errors.Is(err, ErrNotFound) {
			t.Errorf("%s in %q: %v", backend, pool, err)
		}
	}
}
