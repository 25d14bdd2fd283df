package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"mmgate/gateway"
)

// Where the config is looked for when -c is not given.
const (
	localConfig  = "mmgate.toml"
	systemConfig = "/etc/mmgate/mmgate.toml"
)

// The packaged service.
const (
	serviceName    = "mmgate" // of its unit and its user
	systemStateDir = "/var/lib/mmgate"
)

// commands lists every top-level command.
func commands() []*cobra.Command {
	return []*cobra.Command{
		newInitCommand(), newImportCommand(), newHopCommand(), newCheckCommand(), // the config
		newRunCommand(), newReloadCommand(), newUpgradeCommand(), // the process
		newUserCommand(), newStatsCommand(), newBackupCommand(), newRestoreCommand(), // users and their usage
		newStatusCommand(), newPanelCommand(), newTopCommand(), newDoctorCommand(), newBlocksCommand(), newFleetCommand(), // monitoring
		newWebhookCommand(),                  // events
		newBackendCommand(), newNetCommand(), // backends and routing
		newVersionCommand(), newManCommand(),
	}
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "mmgate",
		Short: "A gateway for Telegram's MTProto proxy, TCP and UDP that keeps the client's address",
		Long: `mmgate is a gateway for Telegram's MTProto proxy protocol, and for plain TCP and
UDP, that keeps each client's own address.

It also takes go-mmproxy's flags: mmgate -l ADDR -4 ADDR -6 ADDR (see mmgate -v 0 -h).`,
		Example: `  mmgate init --domain example.org   write mmgate.toml with one user, and print its link
  mmgate run                         serve`,
		Version:       currentVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("mmgate {{.Version}}\n")
	root.Flags().Bool("version", false, "print the version") // so that -v stays go-mmproxy's
	root.PersistentFlags().StringP("config", "c", "", "config `FILE` (default ./"+localConfig+", then "+systemConfig+")")
	_ = root.MarkPersistentFlagFilename("config", "toml") // fails only for an unknown flag
	root.AddCommand(commands()...)
	root.InitDefaultCompletionCmd()
	classifyErrors(root)
	return root
}

// errReported makes a command exit 1 when it has already said why.
var errReported = errors.New("failed")

// errNotServing makes `mmgate status` exit 3, once it has said why.
var errNotServing = errors.New("not serving")

// usageError is a mistake on the command line that only the command can see.
type usageError struct{ error }

// usagef returns an error that makes the command exit 2.
func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// runError is the failure of a command that was called correctly. Every other
// error, cobra's own included, is bad usage.
type runError struct{ error }

func (e runError) Unwrap() error { return e.error }

func classifyErrors(cmd *cobra.Command) {
	for _, child := range cmd.Commands() {
		classifyErrors(child)
	}
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			err := run(cmd, args)
			if _, usage := errors.AsType[usageError](err); err == nil || usage {
				return err
			}
			return runError{err}
		}
	} else if cmd.Run == nil {
		cmd.RunE = needSubcommand
	}
}

// needSubcommand stands in for cobra's default, which exits 0 on "mmgate user frob".
func needSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return usagef("unknown command %q for %q", args[0], cmd.CommandPath())
	}
	cmd.SetOut(cmd.ErrOrStderr())
	_ = cmd.Help() // nothing is left to tell if stderr fails
	return usagef("name a command")
}

// configPath returns the file named by -c, or the first default that exists.
func configPath(cmd *cobra.Command) (string, error) {
	if flag := cmd.Flag("config"); flag.Changed {
		return flag.Value.String(), nil
	}
	for _, path := range []string{localConfig, systemConfig} {
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			return path, nil
		}
	}
	return "", fmt.Errorf("there is no ./%s and no %s; `mmgate init` writes a config, and -c names another", localConfig, systemConfig)
}

// loadConfig loads the file that configPath finds.
func loadConfig(cmd *cobra.Command) (*gateway.Config, error) {
	path, err := configPath(cmd)
	if err != nil {
		return nil, err
	}
	return gateway.Load(path)
}

// jsonFlag gives cmd the --json flag.
func jsonFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("json", false, "print JSON")
}

// warn prints warnings on the command's standard error.
func warn(cmd *cobra.Command, warnings []string) {
	for _, w := range warnings {
		report(cmd.ErrOrStderr(), "warning: ", w)
	}
}
