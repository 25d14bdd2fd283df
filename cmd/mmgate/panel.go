package main

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"mmgate/gateway/api"
)

func newPanelCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "panel",
		Short: "Print a one-time address that logs in to the panel",
		Long: `Print an address that logs one browser in to the web panel, which admin.listen
serves. If that is on loopback, it also prints the SSH command that reaches it.`,
		Args: cobra.NoArgs,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		login, err := post[api.PanelLogin](cmd, "/v1/panel")
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd, login)
		}
		text := fmt.Sprintf("This address logs in once, within %d minutes:\n\n  %s\n", login.ValidSecs/60, login.URL)
		if _, port, err := net.SplitHostPort(login.Tunnel); err == nil {
			text += fmt.Sprintf("\nFrom another computer, first run this there and leave it open:\n\n  ssh -N -L %s:%s %s\n", port, login.Tunnel, sshDestination())
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), text)
		return err
	}
	return cmd
}

// sshDestination is how the operator has reached this host, as far as the environment says.
func sshDestination() string {
	user := cmp.Or(os.Getenv("SUDO_USER"), os.Getenv("USER"), "USER")
	var client, clientPort, host, port string
	if _, err := fmt.Sscan(os.Getenv("SSH_CONNECTION"), &client, &clientPort, &host, &port); err != nil {
		return user + "@THIS-HOST"
	}
	return strings.TrimPrefix("-p "+port+" ", "-p 22 ") + user + "@" + host
}
