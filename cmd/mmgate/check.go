package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"mmgate/cmd/mmgate/internal/display"
	"mmgate/gateway/ops"
)

type checkResult struct {
	OK        bool     `json:"ok"`
	Config    string   `json:"config,omitempty"`
	Listeners int      `json:"listeners"`
	Pools     int      `json:"pools"`
	Users     int      `json:"listed_users"`
	Warnings  []string `json:"warnings"`
	Errors    []string `json:"errors"`
}

func newCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Validate the config without serving",
		Long: `Validate the config and the files that it names, and see that the gateway could
start with it: its folders, store, addresses and capabilities. It opens no port
and leaves the store alone, so it is safe beside a running gateway.`,
		Args: cobra.NoArgs,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		result, err := check(cmd)
		if *asJSON {
			if err != nil {
				result.Errors, err = strings.Split(err.Error(), "\n"), errReported
			}
			printErr := display.JSON(cmd.OutOrStdout(), result)
			return cmp.Or(printErr, err)
		}
		warn(cmd, result.Warnings)
		if err == nil {
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s is ok. Listeners: %d, pools: %d, users listed: %d.\n",
				display.Safe(result.Config), result.Listeners, result.Pools, result.Users)
		}
		return err
	}
	return cmd
}

func check(cmd *cobra.Command) (checkResult, error) {
	result := checkResult{Warnings: []string{}, Errors: []string{}}
	cfg, err := loadConfig(cmd)
	if err != nil {
		return result, err
	}
	users, warnings, err := ops.Check(cmd.Context(), cfg)
	result.OK, result.Config, result.Warnings = err == nil, cfg.Path, append(result.Warnings, warnings...)
	result.Listeners, result.Pools, result.Users = len(cfg.Listeners), len(cfg.Pools), users
	return result, err
}
