package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

func newReloadCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "reload",
		Short: "Apply the config file again, dropping no client",
		Long: `Make the running gateway read its config file again: listeners, pools, users and
routing. Open connections go on. A bad config changes nothing, and its line is named.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			answer, err := post[struct {
				Warnings []string `json:"warnings"`
			}](cmd, "/v1/reload")
			if err != nil {
				return fmt.Errorf("%w\nnothing has changed", err)
			}
			warn(cmd, answer.Warnings)
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "Reloaded.")
			return err
		},
	}
}

func newUpgradeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "upgrade",
		Short: "Hand over to the binary now on disk, dropping no client",
		Long: `Start the binary now on disk, pass it the listening sockets, and return once it
serves. The old process keeps its connections until they end or upgrade_timeout
passes. If the new one fails, the old one goes on serving.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			answer, err := post[struct {
				Pid  int `json:"pid"`
				Kept int `json:"kept_connections"`
			}](cmd, "/v1/upgrade")
			if err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Process %d serves now. Connections left with the old one: %d.\n", answer.Pid, answer.Kept)
			return err
		},
	}
}
