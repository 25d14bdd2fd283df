package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"mmgate/cmd/mmgate/internal/display"
	"mmgate/gateway/api"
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
				rows = append(rows, []string{"networks", describeNetworks(*why.Networks)})
			}
			if err := display.Table(cmd.OutOrStdout(), nil, rows); err != nil {
				return err
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), describeProblems(why.Problems), describeRefusals(why))
			return err
		})
	}
	return cmd
}

func describeNetworks(n api.Networks) string {
	count := func(networks int) string {
		if networks >= n.Max {
			return strconv.Itoa(n.Max) + " or more"
		}
		return strconv.Itoa(networks)
	}
	return fmt.Sprintf("%s in the last day, %s in the last week", count(n.Day), count(n.Week))
}

func describeRefusals(why api.Why) string {
	switch u := why.User; {
	case len(why.Refusals) > 0:
	case len(why.Problems) > 0:
		return "" // the cause is at the gateway, so the customer's link is not in doubt
	case u.Conns == 0 && u.Status == statusOK:
		return "\nNo connection of this user has been refused. A link with a wrong secret cannot be\n" +
			"told from a stranger, and a blocked address leaves no trace: compare theirs with\nmmgate user link.\n"
	default:
		return "\nNo connection of this user has been refused.\n"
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
