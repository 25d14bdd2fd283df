package netsetup

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// dumpTries bounds how often a listing starts over because the list changed.
const dumpTries = 5

// Changes reports what a call did, entry by entry.
type Changes struct {
	Added   []string `json:"added"`
	Removed []string `json:"removed"`
	// Skipped holds the errors for entries that this kernel cannot take, and that
	// other backends can do without: IPv6, and the table for wildcard UDP backends.
	Skipped []string `json:"skipped"`
}

// Up installs p until Down removes it. A Keeper uses such entries, and leaves
// them in place. Like every change, Up also clears what a killed process left.
func (p Plan) Up() (Changes, error) {
	if len(p.entries) == 0 {
		return noChanges(), nil
	}
	return goal{want: setOf(p.entries), keep: true}.apply("")
}

// Down undoes Up. An entry that a running process holds goes when it lets go.
func (p Plan) Down() (Changes, error) {
	return goal{release: setOf(p.entries)}.apply("")
}

// Installed returns the plan of everything of ours that is installed. It serves
// for Down and Status only.
func Installed() (Plan, error) {
	installed, err := inspect(nil)
	all := set{}
	for _, f := range installed {
		all.add(f.entry)
	}
	return Plan{all.ordered()}, err
}

// State describes one entry.
type State struct {
	Entry     string `json:"entry"`
	Needed    bool   `json:"needed"`    // it is in the plan, and of a family that the host has
	Installed bool   `json:"installed"` // and undamaged
	Kept      bool   `json:"kept"`      // by Up
	InUse     bool   `json:"in_use"`    // by a running process
}

// Status compares p with the system. It lists p's entries and any others of ours.
func (p Plan) Status() ([]State, error) {
	needed := setOf(p.entries)
	installed, err := inspect(needed)
	if err != nil {
		return nil, err
	}
	claimed, err := claimsOfOthers("")
	if err != nil {
		return nil, err
	}
	all, sound, kept := setOf(p.entries), set{}, goal{}.kept(installed)
	for _, f := range installed {
		all.add(f.entry)
		if !f.damaged {
			sound.add(f.entry)
		}
	}
	states, hasIPv6 := []State{}, ipv6IsOn()
	for _, e := range all.ordered() {
		states = append(states, State{
			Entry: e.String(), Needed: needed.has(e) && (hasIPv6 || !routesIPv6(e)), InUse: claimed[claimKey(e)],
			Installed: sound.has(e), Kept: sound.has(e) && kept.has(e),
		})
	}
	return states, nil
}

func noChanges() Changes { return Changes{Added: []string{}, Removed: []string{}, Skipped: []string{}} }

// apply changes the system until it meets g. The claims of self do not count.
func (g goal) apply(self string) (Changes, error) {
	defer lock()()
	changes := noChanges()
	installed, err := inspect(g.want)
	if err != nil {
		return changes, err
	}
	// Reading the claims is the costly part, and only matters for a removal.
	steps := g.steps(installed)
	if slices.ContainsFunc(steps, func(s step) bool { return s.delete }) {
		if g.claimed, err = claimsOfOthers(self); err != nil {
			return changes, err
		}
		steps = g.steps(installed)
	}
	var first error
	for _, s := range steps {
		if err := s.take(&changes); first == nil {
			first = err
		}
	}
	// An entry that only changed its tag is still there.
	changes.Removed = slices.DeleteFunc(changes.Removed, func(name string) bool { return slices.Contains(changes.Added, name) })
	return changes, first
}

func (s step) take(changes *Changes) error {
	verb, do, done := "add", s.add, &changes.Added
	if s.delete {
		verb, do, done = "remove", s.remove, &changes.Removed
	}
	err := do(s.kept)
	if err == nil {
		*done = append(*done, s.String())
		return nil
	}
	err = explain(fmt.Errorf("%s %v: %w", verb, s.entry, err))
	if s.delete || !mayBeSkipped(s.entry, err) {
		return err
	}
	if routesIPv6(s.entry) {
		err = fmt.Errorf("add %v: IPv6 is off on this host", s.entry)
	}
	changes.Skipped = append(changes.Skipped, err.Error())
	return nil
}

// mayBeSkipped reports whether the gateway should serve although adding e failed.
func mayBeSkipped(e entry, err error) bool {
	// EACCES is disable_ipv6. A missing capability is EPERM.
	noIPv6 := errors.Is(err, unix.EAFNOSUPPORT) || errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EACCES)
	if t, ok := e.(table); ok {
		return t.optional // without the capability, inspect has failed already
	}
	return routesIPv6(e) && noIPv6
}

// routesIPv6 reports whether e is a route or a rule of IPv6.
func routesIPv6(e entry) bool {
	switch e := e.(type) {
	case route:
		return e.v6
	case rule:
		return e.v6
	}
	return false
}

// ipv6IsOn asks about lo, where our routes lead. A kernel without IPv6 has no such setting.
func ipv6IsOn() bool {
	disabled, err := os.ReadFile("/proc/sys/net/ipv6/conf/lo/disable_ipv6")
	return err == nil && string(disabled) == "0\n"
}

// inspect lists our entries, each after those that it relies on.
func inspect(wanted set) ([]found, error) {
	var all []found
	for _, find := range []func() ([]found, error){findRoutes, findRules} {
		some, err := find()
		for try := 1; errors.Is(err, netlink.ErrDumpInterrupted) && try < dumpTries; try++ {
			some, err = find()
		}
		if err != nil {
			return nil, err
		}
		all = append(all, some...)
	}
	// Even listing tables needs the capability, and a kernel with nftables. A plan
	// without tables needs neither.
	tables, err := findTables(wanted)
	if errors.Is(err, unix.EPERM) && slices.ContainsFunc(wanted.ordered(), isTable) {
		return nil, explain(err)
	}
	return append(all, tables...), nil
}

func isTable(e entry) bool {
	_, ok := e.(table)
	return ok
}

// explain adds the fix to the errors that have one.
func explain(err error) error {
	switch {
	case errors.Is(err, unix.EPERM):
		program, _ := os.Executable()
		return fmt.Errorf("%w; routing needs CAP_NET_ADMIN: run as root, or run `sudo setcap cap_net_admin,cap_net_bind_service=+ep %s`", err, program)
	case errors.Is(err, unix.ENETDOWN):
		return fmt.Errorf("%w; run `ip link set lo up`", err)
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.EPROTONOSUPPORT):
		return fmt.Errorf("%w; the kernel needs the modules nf_tables and nft_ct", err)
	}
	return err
}
