package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"mmgate/cmd/mmgate/internal/client"
	"mmgate/cmd/mmgate/internal/display"
	"mmgate/cmd/mmgate/internal/units"
	"mmgate/gateway/api"
)

const statusOK = "ok"

func newUserListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls [TEXT]",
		Aliases: []string{"list"},
		Short:   "List the users, or those with TEXT in their name",
		Args:    cobra.MaximumNArgs(1),
	}
	online, asJSON := cmd.Flags().Bool("online", false, "list only users with a connection"), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		part := strings.ToLower(strings.Join(args, ""))
		return withUsers(cmd, func(c *client.Client) error {
			all, err := client.Get[[]api.User](cmd.Context(), c, usersPath)
			if err != nil {
				return err
			}
			all = slices.DeleteFunc(all, func(u api.User) bool {
				return *online && u.Conns == 0 || !strings.Contains(strings.ToLower(u.Name), part)
			})
			if *asJSON {
				return printJSON(cmd, all)
			}
			return display.Table(cmd.OutOrStdout(), []string{"NAME", "STATUS", "CONNS", "IPS", "USED", "QUOTA", "EXPIRES"}, userRows(all))
		})
	}
	return cmd
}

func userRows(all []api.User) (rows [][]string) {
	for _, u := range all {
		quota, expires := "-", "-"
		if u.Quota != nil {
			quota = units.Size(*u.Quota)
		}
		if u.Expires != nil {
			expires = units.Moment(*u.Expires)
		}
		rows = append(rows, []string{u.Name, u.Status, outOf(u.Conns, u.MaxConns, "/"), outOf(u.AddrCount, u.MaxAddrs, "/"), units.Size(u.Used), quota, expires})
	}
	return rows
}

func outOf(n int, limit *int64, between string) string {
	if limit == nil {
		return strconv.Itoa(n)
	}
	return fmt.Sprint(n, between, *limit)
}

// standing says what keeps a user out, with the cure.
func standing(u api.User) string {
	cure := func(flag string) string {
		if strings.HasPrefix(u.Source, "/") {
			return "change that in " + u.Source
		}
		return "use mmgate user set " + flag
	}
	switch u.Status {
	case "disabled":
		return "disabled; " + cure("--enable")
	case "expired":
		return "expired; " + cure("--renew 30d")
	case "quota":
		return "the quota is spent; raise it, or use mmgate user set --reset-quota"
	}
	return u.Status
}

// userDetails returns a user as rows of a name and a value.
func userDetails(u api.User) [][]string {
	expires, used := "never", units.Size(u.Used)+", no quota"
	if u.Expires != nil {
		expires = units.Moment(*u.Expires) + u.Expires.Local().Format(" MST")
	}
	if u.Quota != nil {
		used = units.Size(u.Used) + " of " + units.Size(*u.Quota)
	}
	if u.QuotaPeriod != "never" {
		used += ", reset " + u.QuotaPeriod
	}
	addrs := outOf(u.AddrCount, u.MaxAddrs, " of ")
	if len(u.Addrs) > 0 {
		addrs += " " + fmt.Sprint(u.Addrs)
	}
	rows := [][]string{
		{"user", u.Name}, {"status", standing(u)}, {"source", u.Source}, {"expires", expires}, {"used", used},
		{"connections", outOf(u.Conns, u.MaxConns, " of ")}, {"addresses", addrs},
	}
	if u.RateUp != nil {
		rows = append(rows, []string{"rate up", units.Rate(float64(*u.RateUp))})
	}
	if u.RateDown != nil {
		rows = append(rows, []string{"rate down", units.Rate(float64(*u.RateDown))})
	}
	if u.AdTag != nil {
		rows = append(rows, []string{"ad tag", *u.AdTag})
	}
	return rows
}

func newUserWhyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "why NAME",
		Short: "Explain why a user cannot connect",
		Long:  "Show a user's state, and their latest refusals and cuts at this gateway since it started.",
		Args:  cobra.ExactArgs(1),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return withUsers(cmd, func(c *client.Client) error {
			u, err := client.Get[api.User](cmd.Context(), c, client.Path(usersPath, args[0]))
			refusals := []api.Refusal{}
			if err == nil && c.Running() {
				refusals, err = client.Get[[]api.Refusal](cmd.Context(), c, client.Path(usersPath, args[0], "refusals"))
			}
			if err != nil {
				return err
			}
			if *asJSON {
				return printJSON(cmd, map[string]any{"user": u, "refusals": refusals})
			}
			if err := display.Table(cmd.OutOrStdout(), nil, userDetails(u)); err != nil {
				return err
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), "\n", explainRefusals(u, refusals, c.Running()))
			return err
		})
	}
	return cmd
}

func explainRefusals(u api.User, refusals []api.Refusal, running bool) string {
	switch {
	case !running:
		return "Nobody can connect, since the gateway is not running.\n"
	case len(refusals) == 0 && u.Conns == 0 && u.Status == statusOK:
		return "No connection of this user has been refused. A link with a wrong secret cannot be\n" +
			"told from a stranger, and a blocked address leaves no trace: compare theirs with\nmmgate user link.\n"
	case len(refusals) == 0:
		return "No connection of this user has been refused.\n"
	}
	var text strings.Builder
	for _, r := range refusals {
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
