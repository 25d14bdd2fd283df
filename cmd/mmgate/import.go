package main

import (
	"github.com/spf13/cobra"

	"mmgate/gateway/ops"
)

func newImportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import NGINX.CONF",
		Short: "Print the config for an nginx stream block",
		Long: `Print the config that behaves as the stream block of an nginx configuration does.
Each directive that cannot be honoured is named with its file and line. If one
guards access, or decides where bytes go, nothing is printed and the command fails.`,
		Example: "  mmgate import /etc/nginx/nginx.conf > mmgate.toml",
		Args:    cobra.ExactArgs(1),
	}
	stateDir := cmd.Flags().String("state-dir", systemStateDir, "the config's state `DIR`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		toml, notes, err := ops.ImportNginx(args[0], *stateDir)
		warn(cmd, notes)
		if err != nil {
			return err
		}
		_, err = cmd.OutOrStdout().Write(toml)
		return err
	}
	return cmd
}
