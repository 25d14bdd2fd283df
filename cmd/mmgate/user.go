package main

import (
	"errors"
	"fmt"
	"net/http"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"mmgate/cmd/mmgate/internal/client"
	"mmgate/cmd/mmgate/internal/display"
	"mmgate/gateway/api"
)

var _ = register(newUserCommand)

const usersPath = "/v1/users"

func newUserCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "user",
		Short: "Manage users",
		Long: `Manage users. A change applies at once. When the gateway is not running, these
commands work on its store.`,
	}
	cmd.AddCommand(newUserAddCommand(), newUserSetCommand(), newUserRemoveCommand(), newUserListCommand(),
		newUserLinkCommand(), newUserWhyCommand(), newUserImportCommand(), newUserExportCommand())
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
		return withUsers(cmd, func(c *client.Client) error {
			added, err := client.Call[api.Credentials](cmd.Context(), c, http.MethodPost, usersPath, body)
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
		Use:   "set NAME",
		Short: "Change or renew a user",
		Long:  "Change or renew a user, all at once or not at all. Settings that are not named stay as they are.",
		Example: `  mmgate user set alice --renew 30d
  mmgate user set alice --quota none --rate-down 20Mbit
  mmgate user set alice --disable`,
		Args: cobra.ExactArgs(1),
	}
	body, asJSON := changeFlags(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(body) == 0 {
			return usagef("name something to change, such as --renew 30d or --quota 50GB")
		}
		return withUsers(cmd, func(c *client.Client) error {
			u, err := client.Call[api.User](cmd.Context(), c, http.MethodPatch, client.Path(usersPath, args[0]), body)
			if err != nil {
				return err
			}
			return printChanged(cmd, u, *asJSON, u, body["secret"] != nil)
		})
	}
	return cmd
}

// printChanged prints the answer as JSON, or else the user, and warns if they cannot connect.
func printChanged(cmd *cobra.Command, u api.User, asJSON bool, answer any, withLinks bool) error {
	if u.Status != statusOK && u.Enabled {
		warn(cmd, []string{"the user cannot connect: " + standing(u)})
	}
	if asJSON {
		return printJSON(cmd, answer)
	}
	rows := userDetails(u)
	if withLinks {
		for _, link := range allLinks(u.Links) {
			rows = append(rows, []string{"link", link})
		}
	}
	return display.Table(cmd.OutOrStdout(), nil, rows)
}

func newUserRemoveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "rm NAME...",
		Aliases: []string{"remove"},
		Short:   "Remove users and cut their connections",
		Long:    "Remove users and cut their connections. Their history stays in mmgate stats.",
		Args:    cobra.MinimumNArgs(1),
	}
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		return withUsers(cmd, func(c *client.Client) (failures error) {
			for _, name := range names {
				_, err := client.Call[any](cmd.Context(), c, http.MethodDelete, client.Path(usersPath, name), nil)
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
