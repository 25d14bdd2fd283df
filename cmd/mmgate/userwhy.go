package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"mmgate/cmd/mmgate/internal/display"
	"mmgate/gateway/api"
	"mmgate/gateway/describe"
)

func newUserWhyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "why NAME",
		Short: "Explain why a user cannot connect",
		Long: `Show a user's state, any outage of the gateway that they would notice, and their
latest refusals and cuts at this gateway since it started. Many networks in a day
are a sign that the link is shared.`,
		Args: cobra.ExactArgs(1),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return withUsers(cmd, func(c *api.Client) error {
			why, err := api.Get[api.Why](cmd.Context(), c, api.Path(usersPath, args[0], "why"))
			if err != nil {
				return err
			}
			if *asJSON {
				return printJSON(cmd, why)
			}
			rows := userDetails(why.User)
			if why.WebSessions > 0 {
				rows = append(rows, []string{"WEB sessions", strconv.Itoa(why.WebSessions)})
			}
			if why.Networks != nil {
				rows = append(rows, []string{"networks", describe.Networks(*why.Networks)})
			}
			if err := display.Table(cmd.OutOrStdout(), nil, rows); err != nil {
				return err
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), describeProblems(why.Problems), describeHints(why.Blocks), describeRefusals(why))
			return err
		})
	}
	return cmd
}

func describeRefusals(why api.Why) string {
	switch text, linkInDoubt := describe.NoRefusals(why); {
	case linkInDoubt:
		return "\n" + text + ": compare theirs with\nmmgate user link.\n"
	case text != "":
		return "\n" + text + "\n"
	case len(why.Refusals) == 0:
		return ""
	}
	var text strings.Builder
	text.WriteString("\n")
	for _, r := range why.Refusals {
		fmt.Fprintf(&text, "%s  %s", r.Time.Local().Format(time.DateTime), r.Reason)
		if r.Client.IsValid() {
			fmt.Fprint(&text, "  from ", r.Client)
		}
		if r.Count > 1 {
			fmt.Fprintf(&text, "  (%d times)", r.Count)
		}
		text.WriteString("\n")
		report(&text, "  ", r.Explanation)
		report(&text, "  ", display.Safe(r.Detail))
	}
	return text.String()
}
