package routing_test

import (
	"encoding/json"
	"strings"
	"testing"

	"mmgate/test/internal/lab"
)

const routingOff = "routing = \"off\"\n"

func TestPrintedPlanWorks(t *testing.T) {
	s := newRig(t)
	clean := s.routing()
	s.Configure(routingOff + s.everyRecipe())
	plan := s.Cmd("net", "plan")
	s.Start()
	s.wantRouting(clean)

	s.Edge.Sh(plan)
	s.proveEveryRecipe()
	s.Cmd("net", "status")
	s.Cmd("net", "down")
	s.wantRouting(clean)
}

func TestUpStatusDown(t *testing.T) {
	s := newRig(t)
	clean := s.routing()
	s.Configure(s.everyRecipe())
	wantStatus := func(code int, rows ...string) {
		t.Helper()
		result := s.Try("net", "status")
		table := strings.Join(strings.Fields(result.Stdout), " ")
		for _, row := range rows {
			if result.Code != code || !strings.Contains(table, row) {
				t.Fatalf("exit %d, want %d and %q:\n%s", result.Code, code, row, result.Output())
			}
		}
	}
	wantStatus(1, "missing - ip rule")
	s.Cmd("net", "up")
	installed := s.routing()
	if out := s.Cmd("net", "up"); out != "nothing to add\n" {
		t.Errorf("a second up prints %q", out)
	}
	s.Edge.Sh("nft flush table inet mmgate_marks_113")
	wantStatus(1, "ok net up ip rule", "missing - nft table inet mmgate_marks_113")
	s.Cmd("net", "up")

	stop(t, s.Start().Process)
	s.wantRouting(installed)

	s.Start()
	s.Cmd("net", "down")
	wantStatus(0, "ok gateway ip rule")
	s.proveEveryRecipe()
	stop(t, s.Process)
	s.wantRouting(clean)
}

func TestDownAllClearsWhatACrashLeft(t *testing.T) {
	s := newRig(t)
	clean := s.routing()
	s.Run(s.everyRecipe())
	s.Kill()
	s.Configure("not a config")
	var changes struct{ Added, Removed []string }
	lab.Check(t, json.Unmarshal([]byte(s.Cmd("net", "down", "--all", "--json")), &changes))
	if len(changes.Added) > 0 || len(changes.Removed) == 0 {
		t.Errorf("down reports %+v", changes)
	}
	s.wantRouting(clean)
}

func TestHeadersNeedNoRoutingAndNoCapability(t *testing.T) {
	s := newRig(t)
	clean := s.routing()
	s.Configure(front(publicPort, s.far) + `source = "proxy-v2"`)
	if plan := s.Cmd("net", "plan"); plan != "# this config needs no routing\n" {
		t.Errorf("the plan is %q", plan)
	}
	s.Wrap = []string{lab.Need(t, "setpriv"), "--bounding-set", "-all", "--inh-caps", "-all"}
	s.Start()
	s.wantRouting(clean)
}

func TestCommandsWithoutTheCapability(t *testing.T) {
	s := newRig(t)
	s.Configure(front(publicPort, s.far))
	plain := func(args ...string) lab.Result {
		return s.Edge.Run(lab.Need(t, "setpriv"), append([]string{"--bounding-set", "-all", "--inh-caps", "-all", s.Binary, "-c", s.Dir + "/mmgate.toml", "net"}, args...)...)
	}
	if result := plain("plan"); result.Code != 0 {
		t.Errorf("plan: exit %d\n%s", result.Code, result.Output())
	}
	s.Cmd("net", "up")
	installed := s.routing()
	for _, command := range []string{"up", "down", "status"} {
		if result := plain(command); result.Code != 1 || !strings.Contains(result.Stderr, "CAP_NET_ADMIN") {
			t.Errorf("%s: exit %d\n%s", command, result.Code, result.Output())
		}
	}
	s.wantRouting(installed)
}
