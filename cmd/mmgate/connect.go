package main

import (
	"context"
	"errors"
	"net"
	"net/http"

	"github.com/spf13/cobra"

	"mmgate/gateway"
	"mmgate/gateway/api"
	"mmgate/gateway/ops"
)

// adminClient returns a client of the running gateway. If there is none, its requests fail with ops.ErrNotRunning.
func adminClient(cfg *gateway.Config) *api.Client {
	return api.NewClient(func(ctx context.Context) (net.Conn, error) { return ops.DialAdmin(ctx, cfg) })
}

// connect loads the config, and returns a client of the running gateway that prints its warnings.
func connect(cmd *cobra.Command) (*api.Client, error) {
	cfg, err := loadConfig(cmd)
	if err != nil {
		return nil, err
	}
	return asCommand(cmd, adminClient(cfg)), nil
}

// asCommand makes c print its warnings, and name the command line in the audit trail.
func asCommand(cmd *cobra.Command, c *api.Client) *api.Client {
	c.Via = api.ViaCommand
	c.Warn = func(warnings []string) { warn(cmd, warnings) }
	return c
}

// post asks the running gateway to do something.
func post[T any](cmd *cobra.Command, path string) (answer T, err error) {
	c, err := connect(cmd)
	if err != nil {
		return answer, err
	}
	return api.Call[T](cmd.Context(), c, http.MethodPost, path, nil)
}

// withUsers calls use with a client of the gateway, or of its store if it is not running.
func withUsers(cmd *cobra.Command, use func(*api.Client) error) error {
	cfg, err := loadConfig(cmd)
	if err != nil {
		return err
	}
	conn, err := ops.DialAdmin(cmd.Context(), cfg)
	if errors.Is(err, ops.ErrNotRunning) {
		return withStore(cmd, cfg, use)
	}
	if err != nil {
		return err
	}
	conn.Close()
	return use(asCommand(cmd, adminClient(cfg)))
}

func withStore(cmd *cobra.Command, cfg *gateway.Config, use func(*api.Client) error) error {
	handler, closeStore, err := ops.OpenStore(cfg)
	if err != nil {
		return err
	}
	err = use(asCommand(cmd, api.NewHandlerClient(handler)))
	if err == nil {
		report(cmd.ErrOrStderr(), "note: ", "the gateway is not running, so this used its store")
	}
	return errors.Join(err, closeStore())
}
