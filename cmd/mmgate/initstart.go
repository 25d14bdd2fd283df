package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"mmgate/gateway"
	"mmgate/gateway/api"
	"mmgate/gateway/ops"
)

// certificateWait is how long `init --start` gives a certificate authority before doctor reports on it.
const certificateWait = time.Minute

// initAndStart is `init --start`. Each step leaves alone what is already done, so it can be run again.
func initAndStart(cmd *cobra.Command, o ops.InitOptions, workers []string) error {
	if path, _ := filepath.Abs(o.Path); cmd.Flag("config").Changed && path != systemConfig {
		return usagef("--start is for the service, which runs %s; leave out -c", systemConfig)
	}
	if o.Mode == ops.InitRekey || o.Mode == ops.InitDirect {
		return usagef("--rekey and --direct print their own commands to switch; leave out --start, and add -c %s", systemConfig)
	}
	o.Path = systemConfig
	if err := prepareService(); err != nil {
		return err
	}
	if err := ensureConfig(cmd, o, workers); err != nil {
		return err
	}
	// The other commands print their own errors.
	mmgate := func(args ...string) bool {
		return execute(append([]string{"-c", systemConfig}, args...), cmd.OutOrStdout(), cmd.ErrOrStderr()) == exitDone
	}
	if valid := mmgate("check"); !valid {
		return errors.New("nothing was started; fix what is named above, then run `mmgate init --start` again")
	}
	if err := startService(); err != nil {
		mmgate("doctor")
		return fmt.Errorf("%w\nthe service did not start; `journalctl -eu %s` has its log. Fix the cause, then run `mmgate init --start` again", err, serviceName)
	}
	report(cmd.OutOrStdout(), "", "The service runs, and starts at boot.")

	cfg, err := gateway.Load(systemConfig)
	if err != nil {
		return err
	}
	awaitCertificates(cmd, adminClient(cfg))
	healthy := mmgate("doctor")
	if cfg.ServesMTProto() {
		if err := showFirstLink(cmd, cfg, mmgate); err != nil {
			return err
		}
	}
	if !healthy {
		return errors.New("the service runs, but clients may not get through; fix what failed above, then run `mmgate doctor`")
	}
	return nil
}

// prepareService makes the service's user and folders, which only a package has done by itself.
func prepareService() error {
	if _, err := os.Stat("/run/systemd/system"); err != nil { // the test of sd_booted(3)
		return errors.New("systemd does not run here; write a config with `mmgate init`, then run `mmgate run` under your own supervisor")
	}
	if os.Geteuid() != 0 {
		return errors.New("starting the service needs root; run this with sudo")
	}
	for _, command := range [][]string{{"systemd-sysusers", "mmgate.conf"}, {"systemd-tmpfiles", "--create", "mmgate.conf"}} {
		if err := runProgram(command[0], command[1:]...); err != nil {
			return fmt.Errorf("%w\nthe service's files come with the package, the tarball and `make install`; install one of those first", err)
		}
	}
	return runProgram("systemctl", "daemon-reload")
}

// ensureConfig writes the service's config, unless there is one.
func ensureConfig(cmd *cobra.Command, o ops.InitOptions, workers []string) error {
	chosen := len(workers) > 0
	cmd.Flags().Visit(func(f *pflag.Flag) { chosen = chosen || f.Name != "start" && f.Name != "config" })

	if _, err := os.Lstat(o.Path); !errors.Is(err, fs.ErrNotExist) {
		report(cmd.OutOrStdout(), "", "Keeping "+o.Path+".")
		if chosen {
			warn(cmd, []string{"your flags and files were not applied; to change the config, edit it and run `mmgate reload`"})
		}
		return nil
	}
	if !chosen && isTerminal(os.Stdin) && isTerminal(cmd.OutOrStdout()) {
		return askForConfig(cmd, o)
	}
	return writeConfigAndNotes(cmd, o, workers)
}

// startService enables the service only once it has started. systemd tries a failed one for ever,
// and it would take a port that nginx holds as soon as nginx restarts.
func startService() error {
	wasEnabled := runProgram("systemctl", "is-enabled", "--quiet", serviceName) == nil
	err := runProgram("systemctl", "start", serviceName)
	switch {
	case err == nil:
		return runProgram("systemctl", "enable", serviceName)
	case wasEnabled:
		return err
	}
	return errors.Join(err, runProgram("systemctl", "stop", serviceName))
}

// runProgram runs a program, and shows its output only in an error.
func runProgram(name string, args ...string) error {
	out, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s %s: %w\n%s", name, strings.Join(args, " "), err, out)
	}
	return nil
}

// awaitCertificates keeps doctor from failing on a certificate that was ordered a moment ago.
// It reports no error, since doctor comes next.
func awaitCertificates(cmd *cobra.Command, c *api.Client) {
	ctx, cancel := context.WithTimeout(cmd.Context(), certificateWait)
	defer cancel()
	pending := func() bool {
		status, err := api.Get[api.Status](ctx, c, "/v1/status")
		return err == nil && slices.ContainsFunc(status.Certificates, func(cert api.CertificateStatus) bool { return cert.Expires == nil })
	}
	if !pending() {
		return
	}
	report(cmd.OutOrStdout(), "", "Waiting up to a minute for the certificate.")
	for pending() {
		time.Sleep(time.Second / 2)
	}
}

// showFirstLink shows the link of a user who can connect.
func showFirstLink(cmd *cobra.Command, cfg *gateway.Config, mmgate func(args ...string) bool) error {
	users, err := api.Get[[]api.UserRow](cmd.Context(), adminClient(cfg), selectionPath+"?status=ok&limit=1")
	if err != nil {
		return err
	}
	fmt.Fprintln(cmd.OutOrStdout())
	if len(users) > 0 {
		report(cmd.OutOrStdout(), "", fmt.Sprintf("Open the link of the user %q in Telegram:", users[0].Name))
		if shown := mmgate("user", "link", "--", users[0].Name); !shown {
			return errReported
		}
	}
	report(cmd.OutOrStdout(), "", "To add a user: sudo mmgate user add NAME")
	return nil
}
