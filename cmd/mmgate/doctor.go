package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"mmgate/cmd/mmgate/internal/display"
	"mmgate/gateway/api"
	"mmgate/gateway/ops"
)

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Try the whole path, and print the fix for each failure",
		Long: `Try everything that a client depends on, from this host's rights and firewall to
the backends and Telegram, and print the fix for each failure. It exits 1 if
there is one. A running gateway makes the checks itself; with none, this command
does. It leaves nothing changed, bills nobody and prints no secret.`,
		Args: cobra.NoArgs,
	}
	var o ops.DoctorOptions
	asJSON := jsonFlag(cmd)
	o.Timeout = 5 * time.Second
	cmd.Flags().Var((*api.Duration)(&o.Timeout), "timeout", "how long each dial and each exchange may take")
	cmd.Flags().StringVar(&o.User, "user", "", "try workers without rekey in full as user `NAME`, for whom they count a few hundred bytes")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if o.Timeout <= 0 || o.Timeout > time.Hour {
			return usagef("--timeout must be above 0 and an hour at most, such as 5s")
		}
		found, err := examine(cmd, o)
		if err != nil {
			return err
		}
		counts := map[string]int{}
		for _, f := range found {
			counts[string(f.Status)]++
		}
		if counts["fail"] > 0 {
			err = errReported
		}
		if *asJSON {
			return cmp.Or(printJSON(cmd, map[string]any{"ok": err == nil, "findings": found}), err)
		}
		printFindings(cmd.OutOrStdout(), found)
		fmt.Fprintf(cmd.OutOrStdout(), "\nFailures: %d, warnings: %d, skipped: %d, ok: %d.\n", counts["fail"], counts["warn"], counts["skip"], counts["ok"])
		return err
	}
	return cmd
}

func examine(cmd *cobra.Command, o ops.DoctorOptions) (found []ops.Finding, err error) {
	cfg, err := loadConfig(cmd)
	if err != nil {
		for line := range strings.Lines(err.Error()) {
			cause, fix, _ := strings.Cut(strings.TrimSpace(line), "; ")
			found = append(found, ops.Finding{Check: "config", Status: "fail", Detail: cause, Fix: cmp.Or(fix, "correct the config")})
		}
		return found, nil
	}
	// A signal must not leave behind the routing that the checks have installed.
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if found = ops.Doctor(ctx, cfg, o); ctx.Err() != nil {
		return nil, errors.New("interrupted")
	}
	return found, nil
}

func printFindings(w io.Writer, found []ops.Finding) {
	const line = "%-4s  %-12s  %s\n"
	for _, f := range found {
		status, text := string(f.Status), f.Detail
		if status == "fail" {
			status = "FAIL"
		}
		if f.Subject != "" {
			text = f.Subject + ": " + text
		}
		fmt.Fprintf(w, line, display.Safe(status), display.Safe(f.Check), display.Safe(text))
		if f.Fix != "" {
			fmt.Fprintf(w, line, "", "", "fix: "+display.Safe(f.Fix))
		}
	}
}
