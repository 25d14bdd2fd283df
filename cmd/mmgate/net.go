package main

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"mmgate/cmd/mmgate/internal/display"
	"mmgate/gateway/ops"
	"mmgate/netsetup"
)

const noRoutingNeeded = "this config needs no routing"

func newNetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "net",
		Short: "Show, install or remove the routing that transparent backends need",
		Long: `A backend that is dialled from a client's address sends its replies to that
address. A few rules, routes and marks bring them back to the gateway.

"mmgate run" looks after these by itself, unless the config says routing = "off".`,
	}
	cmd.AddCommand(
		netCommand("plan", "Print the routing as ip and nft commands, and change nothing", netPlan),
		netCommand("up", "Install the routing, and leave it in place", netUp),
		newNetDownCommand(),
		netCommand("status", "Compare the routing with the config; exit 1 if any is missing", netStatus),
	)
	return cmd
}

// A netAction does the work of one subcommand on the config's plan.
type netAction func(cmd *cobra.Command, plan netsetup.Plan, asJSON bool) error

func netCommand(name, short string, act netAction) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		plan, err := planOf(cmd)
		if err != nil {
			return err
		}
		return act(cmd, plan, *asJSON)
	}
	return cmd
}

func newNetDownCommand() *cobra.Command {
	cmd := netCommand("down", "Remove the routing, except what a running gateway uses", netDown)
	cmd.Flags().Bool("all", false, "remove the routing of every config; reads no config")
	return cmd
}

// planOf returns the config's plan, or with --all that of everything installed.
func planOf(cmd *cobra.Command) (netsetup.Plan, error) {
	if all, _ := cmd.Flags().GetBool("all"); all {
		return netsetup.Installed()
	}
	cfg, err := loadConfig(cmd)
	if err != nil {
		return netsetup.Plan{}, err
	}
	return ops.RoutingPlan(cfg)
}

func netPlan(cmd *cobra.Command, plan netsetup.Plan, asJSON bool) error {
	lines := plan.Commands()
	if asJSON {
		return display.JSON(cmd.OutOrStdout(), map[string][]string{"commands": lines})
	}
	if len(lines) == 0 {
		lines = []string{"# " + noRoutingNeeded}
	}
	printEach(cmd.OutOrStdout(), "", lines)
	return nil
}

func netUp(cmd *cobra.Command, plan netsetup.Plan, asJSON bool) error {
	changes, err := plan.Up()
	if err != nil {
		printChanges(cmd, changes)
		return err
	}
	warn(cmd, changes.Skipped)
	if asJSON {
		return display.JSON(cmd.OutOrStdout(), changes)
	}
	printChanges(cmd, changes)
	if len(changes.Added)+len(changes.Removed) == 0 {
		fmt.Fprintln(cmd.OutOrStdout(), "nothing to add")
	}
	return nil
}

func netDown(cmd *cobra.Command, plan netsetup.Plan, asJSON bool) error {
	changes, err := plan.Down()
	changes.Added = []string{} // what a running gateway uses has only changed its tag
	if err != nil {
		printChanges(cmd, changes)
		return err
	}
	if states, err := (netsetup.Plan{}).Status(); err == nil && len(states) > 0 {
		warn(cmd, []string{fmt.Sprintf("%d entries stay, for a running gateway or another config; `mmgate net status` lists them", len(states))})
	}
	if asJSON {
		return display.JSON(cmd.OutOrStdout(), changes)
	}
	printChanges(cmd, changes)
	if len(changes.Added)+len(changes.Removed) == 0 {
		fmt.Fprintln(cmd.OutOrStdout(), "nothing to remove")
	}
	return nil
}

func printChanges(cmd *cobra.Command, changes netsetup.Changes) {
	printEach(cmd.OutOrStdout(), "added    ", changes.Added)
	printEach(cmd.OutOrStdout(), "removed  ", changes.Removed)
}

func printEach(w io.Writer, prefix string, lines []string) {
	for _, line := range lines {
		fmt.Fprintln(w, prefix+line)
	}
}

func netStatus(cmd *cobra.Command, plan netsetup.Plan, asJSON bool) error {
	states, err := plan.Status()
	if err != nil {
		return err
	}
	complete := !slices.ContainsFunc(states, func(s netsetup.State) bool { return s.Needed && !s.Installed })
	switch {
	case asJSON:
		err = display.JSON(cmd.OutOrStdout(), map[string]any{"ok": complete, "entries": states})
	case len(states) == 0:
		fmt.Fprintln(cmd.OutOrStdout(), noRoutingNeeded)
	default:
		rows := make([][]string, len(states))
		for i, s := range states {
			rows[i] = []string{stateWord(s), holderWord(s), s.Entry}
		}
		err = display.Table(cmd.OutOrStdout(), []string{"STATE", "HELD BY", "ENTRY"}, rows)
	}
	if err == nil && !complete {
		return errors.New("routing is missing; `mmgate run` installs it while it serves, and `mmgate net up` for good")
	}
	return err
}

func stateWord(s netsetup.State) string {
	switch {
	case !s.Needed:
		return "other"
	case s.Installed:
		return "ok"
	}
	return "missing"
}

func holderWord(s netsetup.State) string {
	switch {
	case s.Kept:
		return "net up"
	case s.InUse:
		return "gateway"
	}
	return "-"
}
