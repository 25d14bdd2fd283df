package doctor

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"mmgate/netsetup"
)

// firstOwnRule is the lowest priority that package netsetup uses.
const firstOwnRule = 100

// Routing compares the plan with the system. managed says that the gateway installs it by itself.
func Routing(plan netsetup.Plan, managed bool) []Finding {
	states, err := plan.Status()
	if err != nil {
		return Skipped.Explain(err.Error(), "run this as root")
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
		return []Finding{OK.Say("all %d rules, routes and tables are in place", needed)}
	}
	gap := fmt.Sprintf("%d of %d entries are missing: %s", len(missing), needed, strings.Join(missing, ", "))
	if managed {
		return []Finding{Failure.Say("%s", gap).Fix("the gateway's log says why they cannot be installed; stop whatever deletes them, then run mmgate reload")}
	}
	// The dials to the backends decide: hand-made rules may do the same job.
	return []Finding{Warning.Say(`routing is "off", and %s`, gap).
		Fix(`unless rules of your own do their job, run ` + "`sudo mmgate net up`" + `, or set routing = "auto"`)}
}

// lostReplies gives the likeliest cure for a backend whose replies to a client's address do not reach us.
func (e *Exam) lostReplies(backend netip.Addr) string {
	if rule, ok := ruleAhead(backend); ok {
		return fmt.Sprintf("the rule with priority %d sends its replies to table %d before mmgate's rules see them; give it a priority above 112 (`ip rule` lists them)",
			rule.Priority, rule.Table)
	}
	if rules, err := e.firewall(); err == nil && !backend.IsLoopback() {
		if chain := rules.SetsEveryMark("mmgate_"); chain != "" {
			return chain + " overwrites the mark of every packet or connection; make it leave those with a mark other than 0 alone"
		}
	}
	const inPlace = "see that `mmgate net status` finds nothing missing (`mmgate net up` installs it)"
	switch {
	case backend.IsLoopback():
		return inPlace + ", and that no firewall drops foreign addresses on lo"
	case isLocal(backend):
		return inPlace + ", and that this host has a default route"
	}
	return `make this host the default route of the backend's host, on a network that carries foreign addresses, or set source = "proxy-v2"; ` + inPlace
}

// ruleAhead finds a policy rule that takes a reply from backend to a client before ours can.
func ruleAhead(backend netip.Addr) (netlink.Rule, bool) {
	family, client := netlink.FAMILY_V6, standIn(backend).AsSlice()
	if backend.Is4() {
		family = netlink.FAMILY_V4
	}
	rules, _ := netlink.RuleList(family) // without the list, there is no suspect
	for _, r := range rules {
		selects := (r.Src == nil || r.Src.Contains(backend.AsSlice())) && (r.Dst == nil || r.Dst.Contains(client)) &&
			r.Mark == 0 && r.OifName == "" && r.Sport == nil && r.Dport == nil
		if r.Priority < firstOwnRule && r.Table != unix.RT_TABLE_LOCAL && r.SuppressPrefixlen < 0 && selects != r.Invert {
			return r, true
		}
	}
	return netlink.Rule{}, false
}
