package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"mmgate/cmd/mmgate/internal/display"
	"mmgate/gateway/api"
	"mmgate/gateway/describe/units"
)

const (
	backendsPath = "/v1/backends"
	drainPoll    = 250 * time.Millisecond
)

func newBackendCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "backend", Short: "Show and drain backends"}
	drain := newBackendChangeCommand("drain", "Send a backend no new clients; those it has stay")
	drain.Example = "  mmgate backend drain 127.0.0.1:8080 --wait 10m && systemctl restart worker@8080"
	drain.Flags().Var(new(api.Duration), "wait", "wait up to this `LENGTH` for its last client to leave, and fail if one stays")
	cmd.AddCommand(newBackendListCommand(), drain, newBackendChangeCommand("resume", "Send a drained backend clients again"))
	return cmd
}

func newBackendListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List the backends of all pools", Args: cobra.NoArgs}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := connect(cmd)
		if err != nil {
			return err
		}
		all, err := api.Get[[]api.Backend](cmd.Context(), c, backendsPath)
		if err != nil {
			return err
		}
		return printBackends(cmd, all, *asJSON)
	}
	return cmd
}

func newBackendChangeCommand(verb, short string) *cobra.Command {
	cmd := &cobra.Command{Use: verb + " ADDR", Short: short, Args: cobra.ExactArgs(1)}
	pool, asJSON := cmd.Flags().String("pool", "", "only in the pool `NAME`"), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := connect(cmd)
		if err != nil {
			return err
		}
		wait, _ := cmd.Flags().GetDuration("wait") // resume has no such flag
		path := api.Path(backendsPath, args[0], verb) + "?pool=" + url.QueryEscape(*pool)
		touched, err := api.Call[[]api.Backend](cmd.Context(), c, http.MethodPost, path, nil)
		for end := time.Now().Add(wait); err == nil && inUse(touched) && time.Now().Before(end); {
			time.Sleep(drainPoll)
			touched, err = refreshDrained(cmd, c, touched)
		}
		if err != nil {
			return err
		}
		err = printBackends(cmd, touched, *asJSON)
		if err != nil || wait <= 0 || !inUse(touched) {
			return err
		}
		return fmt.Errorf("%s is still in use after %v; it stays drained until mmgate backend resume", args[0], wait)
	}
	return cmd
}

func inUse(backends []api.Backend) bool {
	return slices.ContainsFunc(backends, func(b api.Backend) bool { return b.Active > 0 })
}

// refreshDrained returns the present state of some drained backends.
func refreshDrained(cmd *cobra.Command, c *api.Client, some []api.Backend) ([]api.Backend, error) {
	all, err := api.Get[[]api.Backend](cmd.Context(), c, backendsPath)
	all = slices.DeleteFunc(all, func(b api.Backend) bool {
		return !slices.ContainsFunc(some, func(old api.Backend) bool { return old.Pool == b.Pool && old.Addr == b.Addr })
	})
	if slices.ContainsFunc(all, func(b api.Backend) bool { return !b.Drained }) {
		return nil, errors.New("the backend takes clients again, after a resume or a new gateway process; drain it once more")
	}
	return all, err
}

func printBackends(cmd *cobra.Command, all []api.Backend, asJSON bool) error {
	if asJSON {
		return printJSON(cmd, all)
	}
	var rows [][]string
	var faults []string
	for _, b := range all {
		state := b.State
		if b.Backup {
			state += " (backup)"
		}
		rows = append(rows, []string{
			b.Pool, b.Addr, state, fmt.Sprint(b.Active), fmt.Sprint(b.Total), fmt.Sprint(b.Failures),
			units.Size(int64(b.BytesDown)), units.Size(int64(b.BytesUp)),
		})
		if b.Error != "" {
			faults = append(faults, b.Addr+": "+b.Error)
		}
	}
	err := display.Table(cmd.OutOrStdout(), []string{"POOL", "BACKEND", "STATE", "OPEN", "TOTAL", "FAILED", "DOWN", "UP"}, rows)
	for _, fault := range faults {
		report(cmd.OutOrStdout(), "", fault)
	}
	return err
}
