package main

import (
	"fmt"
	"net/http"
	"path/filepath"

	"github.com/spf13/cobra"

	"mmgate/gateway/api"
)

func newUserAdoptCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "adopt [FILE...]",
		Short: "Move users from files into the store",
		Long: `Move the users of users.files and users.secrets into the store, or those of the
named files alone. They keep their secrets, limits, usage and connections, and
mmgate user can change them from then on. No file is changed: afterwards take
the files out of the config, and reload.`,
		Example: `  mmgate user adopt
  mmgate user adopt --discard /opt/old/config.py`,
	}
	var request api.Adoption
	cmd.Flags().BoolVar(&request.Discard, "discard", false, "remove the named files' users instead, and cut their connections")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if request.Discard && len(args) == 0 {
			return usagef("name the files whose users are to be discarded")
		}
		for _, arg := range args {
			path, err := filepath.Abs(arg)
			if err != nil {
				return err
			}
			request.Files = append(request.Files, path)
		}
		return withUsers(cmd, func(c *api.Client) error {
			adopted, err := api.Call[api.Adopted](cmd.Context(), c, http.MethodPost, api.AdoptPath, request)
			if err != nil {
				return err
			}
			if *asJSON {
				return printJSON(cmd, adopted)
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), describeAdoption(adopted.Users, request.Discard))
			return err
		})
	}
	return cmd
}

func describeAdoption(users int, discarded bool) string {
	const next = "\nIf the config still names their source, take it out and run mmgate reload."
	count := fmt.Sprint(users, " users")
	if users == 1 {
		count = "1 user"
	}
	switch {
	case users == 0:
		return "No user is left to take from a file."
	case discarded:
		return "Discarded " + count + ". Their usage history stays." + next
	default:
		return "Adopted " + count + ", with their secrets, limits and usage." + next
	}
}
