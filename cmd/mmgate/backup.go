package main

import (
	"net/http"

	"github.com/spf13/cobra"

	"mmgate/gateway/api"
	"mmgate/gateway/ops"
)

func newBackupCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Copy the users and their usage to a file, also while serving",
		Long: `Write a consistent copy of the store to FILE, which only its owner can read: it
holds every secret. An earlier backup of that name is replaced; no other file is.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg, err := loadConfig(cmd)
			if err != nil {
				return err
			}
			// A running gateway saves its latest usage first. Without one, the store is complete as it is.
			_, _ = api.Call[any](cmd.Context(), adminClient(cfg), http.MethodPost, "/v1/flush", nil)
			if err := ops.Backup(cmd.Context(), cfg, args[0]); err != nil {
				return err
			}
			report(cmd.OutOrStdout(), "", "Wrote "+args[0]+". It holds every user's secret; keep it with a copy of "+cfg.Path+".")
			return nil
		},
	}
}

func newRestoreCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "restore FILE",
		Short: "Make a backup this host's store",
		Long: `Make FILE, which mmgate backup wrote, this host's store. Stop the gateway first.
A store that is there already is kept beside it under another name.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg, err := loadConfig(cmd)
			if err != nil {
				return err
			}
			kept, err := ops.Restore(cmd.Context(), cfg, args[0])
			if err != nil {
				return err
			}
			if kept != "" {
				report(cmd.OutOrStdout(), "", "The store that was here is now "+kept+".")
			}
			report(cmd.OutOrStdout(), "", "Restored. Old links work if the port and mtproto.domain are the same, and their host leads here.")
			return nil
		},
	}
}
