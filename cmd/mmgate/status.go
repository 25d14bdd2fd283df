package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"mmgate/cmd/mmgate/internal/display"
	"mmgate/gateway/api"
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
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		status, err := readStatus(cmd)
		if err != nil {
			return err
		}
		if err := printStatus(cmd, status, *asJSON); err != nil {
			return err
		}
		switch {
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
		rows = statusRows(s)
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

func statusRows(s api.Status) [][]string {
	state, store := "serving", "ok"
	if !s.Serving {
		state = "not serving"
	}
	if !s.StoreOK {
		store = "failing"
	}
	var listeners, pools []string
	for _, l := range s.Listeners {
		listeners = append(listeners, fmt.Sprintf("%s (%s)", l.Addr, l.Protocol))
	}
	for _, p := range s.Pools {
		pools = append(pools, describePool(p))
	}
	rows := slices.Concat(
		[][]string{
			{"state", state},
			{"process", fmt.Sprintf("%d, mmgate %s, up %v", s.Pid, s.Version, time.Since(s.Started).Round(time.Second))},
		},
		listRows("listening", listeners),
		[][]string{{"clients", fmt.Sprintf("%s; %d of %s online", counted(s.Conns, "connection"), s.Online, counted(s.Users, "user"))}},
		listRows("backends", pools),
		[][]string{{"store", store}, {"fleet", describeFleet(s.Fleet)}},
	)
	if len(s.Certificates) > 0 {
		rows = append(rows, listRows("certificates", describeCertificates(s.Certificates))...)
	}
	rows = append(rows, egressRows(s.Egress)...)
	if s.Address != nil {
		rows = append(rows, []string{"ad tag", s.Tag.State}, []string{"address", describeAddress(*s.Address)}, []string{"clock", describeClock(s.ClockAhead)})
	}
	return rows
}

// listRows gives each item a row, and leaves out those that would not fit on one screen.
func listRows(label string, items []string) (rows [][]string) {
	const most = 5
	switch {
	case len(items) == 0:
		items = []string{"none"}
	case len(items) > most:
		items = append(items[:most-1:most-1], fmt.Sprintf("and %d more, which --json lists", len(items)-most+1))
	}
	for _, item := range items {
		rows, label = append(rows, []string{label, item}), ""
	}
	return rows
}

func describePool(p api.PoolStatus) string {
	text := fmt.Sprintf("%s: %d of %d up", p.Name, p.Up, p.Up+p.Down+p.Drained)
	if p.Drained > 0 {
		text += fmt.Sprintf(", %d drained", p.Drained)
	}
	return text
}

func describeCertificates(all []api.CertificateStatus) (lines []string) {
	for _, c := range all {
		name, expiry := c.ID, "none yet"
		if len(c.Names) > 0 {
			name = c.Names[0]
		}
		if c.Expires != nil {
			expiry = "until " + c.Expires.Format(time.DateOnly)
		}
		lines = append(lines, name+": "+expiry)
	}
	return lines
}

func describeFleet(f *api.FleetStatus) string {
	switch {
	case f == nil:
		return "none"
	case f.Error != "":
		return "edge " + f.Edge + ", out of touch"
	}
	return fmt.Sprintf("edge %s, %s alive", f.Edge, counted(f.Alive, "gateway"))
}

func describeAddress(a api.AddressStatus) string {
	address := net.JoinHostPort(a.Host, strconv.Itoa(a.Port))
	switch a.Source {
	case api.AddressUnknown:
		return "unknown"
	case api.AddressLearnt:
		return address + ", learnt by STUN"
	case api.AddressInterface:
		return address + ", this host's own"
	}
	return address + ", from the config"
}

func describeClock(aheadSecs int64) string {
	if aheadSecs == 0 {
		return "no sign of an error"
	}
	return api.DescribeSkew(time.Duration(aheadSecs)*time.Second) + " the clients'"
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
