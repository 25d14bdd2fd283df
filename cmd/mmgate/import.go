package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"mmgate/gateway/ops"
)

func newImportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import NGINX.CONF",
		Short: "Print the config for an nginx stream block",
		Long: `Print the config that behaves as the stream block of an nginx configuration does.
Each directive that cannot be honoured is named with its file and line. If one
guards access, or decides where bytes go, nothing is printed and the command fails.
With --partial, its server is left out, and the block that nginx must keep is shown.`,
		Example: "  mmgate import /etc/nginx/nginx.conf > mmgate.toml",
		Args:    cobra.ExactArgs(1),
	}
	stateDir := cmd.Flags().String("state-dir", systemStateDir, "the config's state `DIR`")
	partial := cmd.Flags().Bool("partial", false, "convert the servers that can be, and show what must stay in nginx")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		result, err := ops.ImportNginx(args[0], *stateDir, *partial)
		for _, note := range result.Notes {
			report(cmd.ErrOrStderr(), "note: ", note)
		}
		warn(cmd, result.Warnings)
		if err != nil {
			return err
		}
		_, err = cmd.OutOrStdout().Write(result.TOML)
		if result.Stays != "" {
			fmt.Fprintf(cmd.ErrOrStderr(), "\nThis must stay in nginx, in place of its stream block:\n\n%s", result.Stays)
		}
		return err
	}
	return cmd
}
