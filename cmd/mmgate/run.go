package main

import (
	"context"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"mmgate/gateway"
	"mmgate/gateway/ops"
)

func newRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Serve",
		Long: `Serve in the foreground, with the log on standard error.
SIGHUP and SIGUSR2 reload the config, and SIGUSR1 reopens the access logs.
SIGTERM and SIGINT stop accepting and wait for open connections, for
drain_timeout at most; a second one ends the wait.`,
		Args: cobra.NoArgs,
	}
	links := cmd.Flags().Bool("links", false, "print the links of the users in [users.secrets]; they hold the secrets")
	local := cmd.Flags().Bool("local-links", false, "like --links, for a trial: ask no STUN server, and name a private address if need be")
	first := cmd.Flags().Bool("init", false, "if there is no config, write one from MMGATE_DOMAIN, MMGATE_HOST, MMGATE_LISTEN, MMGATE_SITE and MMGATE_WORKERS")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		signals := catchSignals()
		if *first {
			if err := initFromEnvironment(cmd); err != nil {
				return err
			}
		}
		cfg, err := loadConfig(cmd)
		if err != nil {
			return err
		}
		return serve(cfg, signals, cmd.ErrOrStderr(), func(g *gateway.Gateway) {
			lines := g.Summary()
			switch {
			case *local:
				lines = append(lines, ops.LocalLinks(cfg)...)
			case *links && ops.LinksMayWait(cfg):
				defer func() { go printLinks(cmd.OutOrStdout(), cfg) }() // after "ready", which STUN must not delay
			case *links:
				lines = append(lines, ops.Links(cfg)...)
			}
			report(cmd.OutOrStdout(), "", strings.Join(append(lines, "ready"), "\n"))
		})
	}
	return cmd
}

func printLinks(out io.Writer, cfg *gateway.Config) {
	report(out, "", strings.Join(ops.Links(cfg), "\n"))
}

// signals holds what has arrived and not yet been acted on.
type signals struct{ reload, reopen, stop chan os.Signal }

// catchSignals comes before any slow work, since SIGHUP would otherwise kill a
// gateway that is still starting.
func catchSignals() signals {
	s := signals{reload: make(chan os.Signal, 1), reopen: make(chan os.Signal, 1), stop: make(chan os.Signal, 2)}
	signal.Notify(s.reload, syscall.SIGHUP, syscall.SIGUSR2)
	signal.Notify(s.reopen, syscall.SIGUSR1)
	signal.Notify(s.stop, syscall.SIGTERM, syscall.SIGINT)
	// A log reader that goes away must not take the clients with it.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return s
}

// serve runs a gateway until it stops, and calls announce once it accepts clients.
func serve(cfg *gateway.Config, s signals, log io.Writer, announce func(*gateway.Gateway)) error {
	g, err := gateway.New(cfg, gateway.Options{Log: log, Version: currentVersion()})
	if err != nil {
		return err
	}
	serving, stop := context.WithCancel(context.Background())
	defer stop()
	go func() { // apart from the loop below, so that a slow reload delays no stop
		select {
		case <-g.Ready():
			announce(g)
			reloadOnSignal(serving, g, s.reload)
		case <-serving.Done():
		}
	}()

	ended := make(chan error, 1)
	go func() { ended <- g.Run(serving) }()
	for {
		select {
		case err := <-ended:
			return err
		case <-s.reopen:
			go g.ReopenLogs() // it may wait for a reload
		case <-s.stop:
			if serving.Err() != nil {
				g.Abort()
			}
			stop()
		}
	}
}

func reloadOnSignal(ctx context.Context, g *gateway.Gateway, reload <-chan os.Signal) {
	for {
		select {
		case <-reload:
			_ = g.Reload() // it logs its outcome
		case <-ctx.Done():
			return
		}
	}
}
