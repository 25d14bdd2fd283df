package doctor

import (
	"fmt"
	"log/slog"
	"net/netip"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/hostaddr"
	"mmgate/gateway/internal/routing"
	"mmgate/netsetup"
	"mmgate/transparent"
)

// firstOwnRule is the lowest priority that package netsetup uses.
const firstOwnRule = 100

// routingState says whether backends can be dialled from clients' addresses.
type routingState struct {
	needed, ready bool
	found         []Finding
}

// checkRouting checks the routing. Where a gateway would install it and none runs, it is installed
// until release, so that the backends can be tried.
func (e *exam) checkRouting() (s routingState, release func()) {
	release = func() {}
	backends, clamps := routing.Backends(e.Config), routing.Clamps(e.Config)
	if s.needed = len(backends) > 0; !s.needed && len(clamps) == 0 {
		s.found = []Finding{OK.say("this config needs none")}
		return s, release
	}
	plan, err := netsetup.NewPlan(backends, e.Config.Mark)
	if err != nil {
		s.found = Failure.explain(err.Error(), "correct the config")
		return s, release
	}
	plan = plan.WithClamps(clamps...)
	s.ready = transparent.Check() == nil
	managed := e.Config.Routing == config.RoutingAuto
	if managed && !e.portsHeld {
		if !s.ready {
			s.found = []Finding{Skipped.say("it cannot be installed without CAP_NET_ADMIN").withFix("fix the capabilities first")}
			return s, release
		}
		keeper := netsetup.NewKeeper(slog.New(slog.DiscardHandler))
		release = keeper.Close
		if _, err := keeper.Hold(plan); err != nil {
			s.ready, s.found = false, Failure.explain(err.Error(), `install what "mmgate net plan" prints by hand, and set routing = "off"`)
			return s, release
		}
	}
	s.found = comparePlan(plan, managed)
	if f := &s.found[0]; managed && !e.portsHeld && f.Status == OK {
		f.Detail = "it can be installed, and was for the time of these checks"
	}
	return s, release
}

// comparePlan compares the plan with the system. managed says that the gateway installs it by itself.
func comparePlan(plan netsetup.Plan, managed bool) []Finding {
	states, err := plan.Status()
	if err != nil {
		return Skipped.explain(err.Error(), "run this as root")
	}
	var needed int
	var missing []string
	for _, s := range states {
		if s.Needed {
			needed++
		}
		if s.Needed && !s.Installed {
			missing = append(missing, s.Entry)
		}
	}
	if len(missing) == 0 {
		return []Finding{OK.say("all %d rules, routes and tables are in place", needed)}
	}
	gap := fmt.Sprintf("%d of %d entries are missing: %s", len(missing), needed, strings.Join(missing, ", "))
	if managed {
		return []Finding{Failure.say("%s", gap).withFix("the gateway's log says why they cannot be installed; stop whatever deletes them, then run mmgate reload")}
	}
	// The dials to the backends decide: hand-made rules may do the same job.
	return []Finding{Warning.say(`routing is "off", and %s`, gap).
		withFix(`unless rules of your own do their job, run ` + "`sudo mmgate net up`" + `, or set routing = "auto"`)}
}

// lostReplies gives the likeliest fix for a backend whose replies to a client's address do not reach us.
func lostReplies(backend netip.Addr) string {
	if rule, ok := ruleAhead(backend); ok {
		return fmt.Sprintf("the rule with priority %d sends its replies to table %d before mmgate's rules see them; give it a priority above 112 (`ip rule` lists them)",
			rule.Priority, rule.Table)
	}
	const inPlace = "see that `mmgate net status` finds nothing missing (`mmgate net up` installs it)"
	const keepsMarks = ", and that no firewall rule overwrites the marks of packets or connections"
	switch {
	case backend.IsLoopback():
		return inPlace + ", and that no firewall drops foreign addresses on lo"
	case hostaddr.IsOwn(backend):
		return inPlace + ", that this host has a default route" + keepsMarks
	}
	return `make this host the default route of the backend's host, on a network that carries foreign addresses, or set source = "proxy-v2"; ` + inPlace + keepsMarks
}

// ruleAhead finds a policy rule that takes a reply from backend to a client before ours can.
func ruleAhead(backend netip.Addr) (netlink.Rule, bool) {
	family, client := netlink.FAMILY_V6, testClient(backend).AsSlice()
	if backend.Is4() {
		family = netlink.FAMILY_V4
	}
	rules, _ := netlink.RuleList(family) // on an error the general advice is given
	for _, r := range rules {
		selects := (r.Src == nil || r.Src.Contains(backend.AsSlice())) && (r.Dst == nil || r.Dst.Contains(client)) &&
			r.Mark == 0 && r.OifName == "" && r.Sport == nil && r.Dport == nil
		if r.Priority < firstOwnRule && r.Table != unix.RT_TABLE_LOCAL && r.SuppressPrefixlen < 0 && selects != r.Invert {
			return r, true
		}
	}
	return netlink.Rule{}, false
}

// These stand for the internet in route lookups. No packet is sent to them.
var internet4, internet6 = netip.MustParseAddr("11.22.33.44"), netip.MustParseAddr("2a00:1122::3344")

// sourceTowards returns the address from which this host would talk to peer, or none without a route.
func sourceTowards(peer netip.Addr) netip.Addr {
	routes, err := netlink.RouteGet(peer.AsSlice())
	if err != nil || len(routes) == 0 {
		return netip.Addr{}
	}
	source, _ := netip.AddrFromSlice(routes[0].Src)
	return source.Unmap()
}
