package main

import (
	"github.com/spf13/cobra"

	"mmgate/gateway/ops"
)

func newHopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "hop",
		Short: "Print the config for the other side of a hop",
		Long: `On a far end, print the config of an inner edge that passes its users to it. If
the far end has no secret yet, one is added to its config. On an inner edge, print
the config of a far end. The output holds the secret.`,
		Example: `  mmgate hop > inner.toml && mmgate reload`,
		Args:    cobra.NoArgs,
	}
	domain := cmd.Flags().String("domain", "", "the other side's `DOMAIN`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := loadConfig(cmd)
		if err != nil {
			return err
		}
		text, added, err := ops.OtherSide(cfg, *domain)
		if err != nil {
			return err
		}
		if added {
			report(cmd.ErrOrStderr(), "", "Added a secret to "+cfg.Path+". If this gateway is running, run: mmgate reload")
		}
		_, err = cmd.OutOrStdout().Write(text)
		return err
	}
	return cmd
}
