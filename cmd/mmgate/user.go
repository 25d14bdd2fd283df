package main

import (
	"errors"
	"fmt"
	"net/http"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"mmgate/cmd/mmgate/internal/display"
	"mmgate/gateway/api"
	"mmgate/gateway/describe"
	"mmgate/gateway/describe/units"
)

const usersPath = "/v1/users"

func newUserCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "user",
		Short: "Manage users",
		Long: `Manage users. A change applies at once. When the gateway is not running, these
commands work on its store.`,
	}
	cmd.AddCommand(newUserAddCommand(), newUserSetCommand(), newUserRemoveCommand(), newUserListCommand(),
		newUserLinkCommand(), newUserWhyCommand(), newUserKickCommand(), newUserImportCommand(), newUserExportCommand(), newUserAdoptCommand(),
		newUserLogCommand())
	return cmd
}

func newUserAddCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "add NAME",
		Short:   "Add a user and print their link",
		Example: "  mmgate user add alice --quota 50GB --expires 30d --max-ips 3",
		Args:    cobra.ExactArgs(1),
	}
	body, asJSON := settingFlags(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !utf8.ValidString(args[0]) { // JSON would quietly change it
			return usagef("the name is not UTF-8; check the terminal's encoding")
		}
		body["username"] = args[0]
		return withUsers(cmd, func(c *api.Client) error {
			added, err := api.Call[api.Credentials](cmd.Context(), c, http.MethodPost, usersPath, body)
			if err != nil {
				return err
			}
			return printChanged(cmd, added.User, *asJSON, added, true)
		})
	}
	return cmd
}

func newUserSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set [NAME]",
		Short: "Change or renew a user, or all that match a filter",
		Long: `Change or renew a user, all at once or not at all. Settings that are not named stay
as they are. With a filter in place of NAME it counts the users who match, and with
--yes it changes them.`,
		Example: `  mmgate user set alice --renew 30d
  mmgate user set alice --quota none --rate-down 20Mbit
  mmgate user set alice --disable --note "asked for a refund"
  mmgate user set --status ok --extend 2d --yes`,
		Args: cobra.MaximumNArgs(1),
	}
	body, selected, asJSON := changeFlags(cmd), selectionFlags(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := selected.check(args); err != nil {
			return err
		}
		switch {
		case len(body) == 0:
			return usagef("name something to change, such as --renew 30d or --quota 50GB")
		case len(args) == 0 && body["secret"] != nil:
			return usagef("a secret belongs to one user; name them in place of the filter")
		case len(args) == 0:
			return selected.apply(cmd, http.MethodPatch, body, "changed", *asJSON)
		}
		return withUsers(cmd, func(c *api.Client) error {
			path := api.Path(usersPath, args[0])
			if body["extend_secs"] != nil {
				if err := checkExpires(cmd, c, path); err != nil {
					return err
				}
			}
			u, err := api.Call[api.User](cmd.Context(), c, http.MethodPatch, path, body)
			if err != nil {
				return err
			}
			return printChanged(cmd, u, *asJSON, u, body["secret"] != nil)
		})
	}
	return cmd
}

// checkExpires refuses to extend a user who never expires. The API would start a plan for them, which ends their access.
func checkExpires(cmd *cobra.Command, c *api.Client, path string) error {
	u, err := api.Get[api.User](cmd.Context(), c, path)
	if err == nil && u.Expires == nil {
		return fmt.Errorf("user %q never expires, so there is nothing to extend, and nothing was changed; "+
			"--expires 30d gives them an expiry, and --reset-quota a fresh quota", u.Name)
	}
	return err
}

// printChanged prints the answer as JSON, or else the user, and warns if they cannot connect.
func printChanged(cmd *cobra.Command, u api.User, asJSON bool, answer any, withLinks bool) error {
	if u.Status != statusOK && u.Enabled {
		warn(cmd, []string{"the user cannot connect: " + describeStatus(u)})
	}
	if asJSON {
		return printJSON(cmd, answer)
	}
	rows := userDetails(u)
	if withLinks {
		for _, link := range describe.Links(u.Links) {
			rows = append(rows, []string{"link", link})
		}
		if u.Page != "" {
			rows = append(rows, []string{"page", u.Page})
		}
	}
	return display.Table(cmd.OutOrStdout(), nil, rows)
}

func newUserRemoveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "rm [NAME...]",
		Aliases: []string{"remove"},
		Short:   "Remove users and cut their connections",
		Long: `Remove users and cut their connections. Their history stays in mmgate stats. With a
filter in place of names it counts the users who match, and with --yes it removes them.`,
		Example: `  mmgate user rm alice bob
  mmgate user rm --status expired --yes`,
	}
	selected := selectionFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		if err := selected.check(names); err != nil {
			return err
		}
		if len(names) == 0 {
			return selected.apply(cmd, http.MethodDelete, nil, "removed", false)
		}
		return withUsers(cmd, func(c *api.Client) (failures error) {
			for _, name := range names {
				_, err := api.Call[any](cmd.Context(), c, http.MethodDelete, api.Path(usersPath, name), nil)
				if err == nil {
					_, err = fmt.Fprintln(cmd.OutOrStdout(), "removed", display.Safe(name))
				}
				failures = errors.Join(failures, err)
			}
			return failures
		})
	}
	return cmd
}

func newUserKickCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "kick NAME",
		Short: "Cut a user's connections, and change nothing else",
		Long: `Cut a user's connections, at every edge of a fleet. Their link goes on working, so
their devices may connect again at once; mmgate user set --disable keeps them out.`,
		Args: cobra.ExactArgs(1),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		kicked, err := post[api.Kicked](cmd, api.Path(usersPath, args[0], "kick"))
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd, kicked)
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "cut %s of %s\n", units.Count(kicked.Conns, "connection"), display.Safe(kicked.Name))
		return err
	}
	return cmd
}
