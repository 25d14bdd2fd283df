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
		Long: `Start the binary now on disk, and move the listening sockets and the open
connections to it. If it fails, the old process goes on serving. A connection
that cannot move is closed if it is a user's, and Telegram opens it again. Any
other stays with the old process, for upgrade_timeout at most.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			answer, err := post[struct {
				Pid    int `json:"pid"`
				Moved  int `json:"moved_connections"`
				Closed int `json:"closed_connections"`
				Kept   int `json:"kept_connections"`
			}](cmd, "/v1/upgrade")
			if err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Process %d serves now. Connections: %d moved, %d closed for Telegram to reopen, %d left with the old process.\n",
				answer.Pid, answer.Moved, answer.Closed, answer.Kept)
			return err
		},
	}
}
