package main

import (
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"mmgate/cmd/mmgate/internal/display"
	"mmgate/gateway/api"
)

const fleetPath = "/v1/fleet"

func newFleetCommand() *cobra.Command {
	status := &cobra.Command{
		Use:   "status",
		Short: "List the edges, and this edge's clashes of names",
		Long:  "List the fleet's edges, and this edge's clashes of names. It fails while Redis cannot be reached.",
		Args:  cobra.NoArgs,
	}
	asJSON := jsonFlag(status)
	status.RunE = func(cmd *cobra.Command, _ []string) error {
		return withUsers(cmd, func(c *api.Client) error {
			fleet, err := api.Get[api.Fleet](cmd.Context(), c, fleetPath)
			if err != nil {
				return err
			}
			if *asJSON {
				return printJSON(cmd, fleet)
			}
			return printFleet(cmd, fleet)
		})
	}
	cmd := &cobra.Command{Use: "fleet", Short: "Show the edges that share this one's users"}
	cmd.AddCommand(status)
	return cmd
}

func printFleet(cmd *cobra.Command, fleet api.Fleet) error {
	var rows [][]string
	for _, edge := range fleet.Edges {
		name, state, address, version, conns, online := edge.Name, "down", "-", "-", "-", "-"
		if edge.Self {
			name += " (this)"
		}
		if edge.Entry != nil && edge.Entry.Host != "" {
			address = net.JoinHostPort(edge.Entry.Host, strconv.Itoa(edge.Entry.Port))
			if edge.Entry.HostLearnt {
				address += " (learnt)"
			}
		}
		if edge.Alive {
			state = "up"
		}
		if edge.Live != nil {
			version = edge.Live.Version
		}
		if edge.Live != nil && edge.Alive {
			conns, online = fmt.Sprint(edge.Live.Conns), fmt.Sprint(edge.Live.Online)
		}
		seen := max(time.Since(edge.Seen), 0).Round(time.Second).String() + " ago"
		rows = append(rows, []string{name, state, seen, address, conns, online, version})
	}
	err := display.Table(cmd.OutOrStdout(), []string{"EDGE", "STATE", "SEEN", "ADDRESS", "CONNS", "USERS", "VERSION"}, rows)
	for _, clash := range fleet.Clashes {
		report(cmd.OutOrStdout(), "clash: ", fmt.Sprintf("user %q: %s", clash.Name, clash.Detail))
	}
	return err
}
