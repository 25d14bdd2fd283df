package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"mmgate/cmd/mmgate/internal/display"
	"mmgate/gateway/api"
	"mmgate/gateway/describe/units"
)

func newBlocksCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "blocks",
		Short: "Show the client networks whose connections stall",
		Long: `Show the client networks whose connections stall: since when, for how many
customers, at which stage, and what to try. Blocks that have ended are listed for
a day. The exit status is 1 while a block lasts.`,
		Args: cobra.NoArgs,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := connect(cmd)
		if err != nil {
			return err
		}
		found, err := api.Get[api.Blocks](cmd.Context(), c, "/v1/blocks")
		if err != nil {
			return err
		}
		if *asJSON {
			err = printJSON(cmd, found)
		} else {
			err = printBlocks(cmd, found)
		}
		if err == nil && len(found.Blocks) > 0 && found.Blocks[0].Alarm {
			return errReported
		}
		return err
	}
	return cmd
}

func printBlocks(cmd *cobra.Command, found api.Blocks) error {
	var rows [][]string
	var advice strings.Builder
	for i := range found.Blocks {
		b := &found.Blocks[i]
		state, usual, others := "blocked", fmt.Sprint(b.UsualPercent, "%"), fmt.Sprint(b.OthersPercent, "%")
		if b.Stage == api.StageAbsent {
			state, usual, others = "hint", "-", "-"
		} else if b.Network == api.AllNetworks {
			others = "-"
		}
		if b.Ended != nil {
			state = "ended " + b.Ended.Local().Format(time.TimeOnly)
		} else {
			fmt.Fprintf(&advice, "\n%s.\n  Fix: %s\n", display.Safe(b.Message), display.Safe(b.Fix))
		}
		rows = append(rows, []string{
			display.Safe(b.Place()), cmp.Or(b.Mode, "-"), b.Stage, fmt.Sprintf("%d of %d", b.Customers, b.Active),
			usual, others, b.Since.Local().Format(time.DateTime), state,
		})
	}
	if advice.Len() == 0 {
		fmt.Fprintf(&advice, "No block is seen among %s in %s, active in the last 90 seconds.\n",
			units.Count(found.Customers, "customer"), units.Count(found.Networks, "network"))
	}
	if len(rows) > 0 {
		header := []string{"NETWORK", "MODE", "STAGE", "CUSTOMERS", "USUAL", "OTHERS", "SINCE", "STATE"}
		if err := display.Table(cmd.OutOrStdout(), header, rows); err != nil {
			return err
		}
	}
	_, err := fmt.Fprint(cmd.OutOrStdout(), advice.String())
	return err
}

// describeHints is for the blocks that raise no alarm, and so are not among the problems.
func describeHints(blocks []api.Block) string {
	var text strings.Builder
	for i := range blocks {
		if b := &blocks[i]; !b.Alarm {
			fmt.Fprintf(&text, "\nHint: %s\n  Fix: %s\n", display.Safe(b.Message), display.Safe(b.Fix))
		}
	}
	return text.String()
}
