package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"mmgate/cmd/mmgate/internal/display"
	"mmgate/gateway/api"
	"mmgate/gateway/describe"
	"mmgate/gateway/ops"
)

// statusTimeout is short, since a script that asks for the status must not hang with the gateway.
const statusTimeout = 10 * time.Second

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show whether the gateway serves, and what is wrong",
		Long: `Show the gateway on one screen, with what is wrong and what to do about it. It
reads what the gateway already knows; mmgate doctor tries the whole path.

The exit status is 0 if all is well, 1 if something is wrong, and 3 if no client
is served: the gateway is stopped, stopping or hung, or every backend is down.`,
		Args: cobra.NoArgs,
	}
	asJSON := jsonFlag(cmd)
	health := cmd.Flags().Bool("health-check", false, "exit 0 if clients are served and 1 if not, as a container's health check must")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		status, err := readStatus(cmd)
		if err != nil {
			return err
		}
		if err := printStatus(cmd, status, *asJSON); err != nil {
			return err
		}
		switch {
		case *health && status.Serving:
			return nil
		case *health:
			return errReported
		case !status.Serving:
			return errNotServing
		case len(status.Problems) > 0:
			return errReported
		}
		return nil
	}
	return cmd
}

// readStatus returns a status with no Pid, and one problem, if no gateway answers.
func readStatus(cmd *cobra.Command) (api.Status, error) {
	c, err := connect(cmd)
	if err != nil {
		return api.Status{}, err
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), statusTimeout)
	defer cancel()
	status, err := api.Get[api.Status](ctx, c, "/v1/status")
	switch {
	case errors.Is(err, ops.ErrNotRunning):
		return api.Status{Problems: []api.Problem{api.NotRunning()}}, nil
	case errors.Is(err, api.ErrNoAnswer):
		return api.Status{Problems: []api.Problem{{
			Kind: "no_answer", Outage: true, AffectsUsers: true,
			Message: fmt.Sprintf("the gateway has not answered in %v", statusTimeout), Fix: "look at its log, and restart it",
		}}}, nil
	}
	return status, err
}

func printStatus(cmd *cobra.Command, s api.Status, asJSON bool) error {
	rows := [][]string{{"state", "not serving"}}
	switch answered := s.Pid != 0; {
	case asJSON && answered:
		return printJSON(cmd, s)
	case asJSON:
		return printJSON(cmd, map[string]any{"serving": false, "problems": s.Problems})
	case answered:
		rows = describe.StatusRows(s)
	}
	if err := display.Table(cmd.OutOrStdout(), nil, rows); err != nil {
		return err
	}
	text := describeProblems(s.Problems)
	if text == "" {
		text = "\nNothing is wrong.\n"
	}
	_, err := fmt.Fprint(cmd.OutOrStdout(), text)
	return err
}

func describeProblems(problems []api.Problem) string {
	var text strings.Builder
	for _, p := range problems {
		label := "Problem"
		if p.Outage {
			label = "Outage"
		}
		fmt.Fprintf(&text, "\n%s: %s\n  Fix: %s\n", label, display.Safe(p.Message), display.Safe(p.Fix))
	}
	return text.String()
}
