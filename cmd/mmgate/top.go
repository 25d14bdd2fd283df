package main

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"mmgate/cmd/mmgate/internal/top"
	"mmgate/gateway/api"
	"mmgate/gateway/describe/heatmap"
)

const shortestInterval = 100 * time.Millisecond

func newTopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Watch the load as a heat map",
		Long: `Watch connections, traffic and the host's CPU, a row for each interval, beside the
workers and the busiest users. Into a pipe or a file it prints plain lines.`,
		Args: cobra.NoArgs,
	}
	var opts top.Options
	opts.Interval = time.Second
	cmd.Flags().VarP((*api.Duration)(&opts.Interval), "interval", "i", "the `LENGTH` of a row")
	cmd.Flags().IntVarP(&opts.Count, "count", "n", 0, "stop after `N` rows")
	cmd.Flags().BoolVar(&opts.Fleet, "fleet", false, "add up all edges of the fleet")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if opts.Interval < shortestInterval || opts.Count < 0 {
			return usagef("--interval must be at least %v, and --count cannot be negative", shortestInterval)
		}
		c, err := connect(cmd)
		if err != nil {
			return err
		}
		opts.Read = func(ctx context.Context) ([]api.Edge, error) { return readEdges(ctx, c, opts.Fleet) }
		watch, err := top.Start(cmd.Context(), opts)
		if err != nil {
			return err
		}
		return showWatch(cmd, watch, *asJSON)
	}
	return cmd
}

func readEdges(ctx context.Context, c *api.Client, wholeFleet bool) ([]api.Edge, error) {
	if wholeFleet {
		fleet, err := api.Get[api.Fleet](ctx, c, fleetPath)
		return fleet.Edges, err
	}
	live, err := api.Get[api.Live](ctx, c, "/v1/live")
	return []api.Edge{{Alive: true, Live: &live}}, err
}

func showWatch(cmd *cobra.Command, watch *top.Watch, asJSON bool) error {
	out := cmd.OutOrStdout()
	fault := func(err error) { warn(cmd, []string{err.Error()}) }
	switch {
	case asJSON:
		return watch.Each(cmd.Context(), func(row heatmap.Row) error {
			return printData(out, func(w io.Writer) error { return json.NewEncoder(w).Encode(row) })
		}, fault)
	case isTerminal(out) && os.Getenv("TERM") != "dumb":
		return watch.Screen(cmd.Context(), out)
	}
	return watch.Lines(cmd.Context(), out, fault)
}
