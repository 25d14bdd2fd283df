package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"mmgate/gateway"
)

var _ = register(newInitCommand)

func newInitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init [CONFIG.PY...]",
		Short: "Write a first config",
		Long: `Write a commented config to ./mmgate.toml, or to the file named by -c, which must
not exist. With no arguments it has one user and goes straight to Telegram. Given
the config.py files of mtprotoproxy workers, it stands in front of those.`,
		Example: `  mmgate init --domain example.org --listen :8443
  mmgate init --listen :8989 config8080.py config8081.py`,
	}
	var o gateway.InitOptions
	flags := cmd.Flags()
	flags.StringVar(&o.Listen, "listen", ":443", "the `ADDRESS` or port that clients connect to")
	flags.StringVar(&o.StateDir, "state-dir", "", "state `DIR`, from the config's folder (default \"state\"; "+systemStateDir+" for a config in /etc)")
	flags.StringVar(&o.Domain, "domain", "", "the `SITE` to pose as (default: the workers', or www.google.com)")
	flags.StringVar(&o.Mask, "mask", "", "the `HOST:PORT` that answers strangers (default: the workers', or the domain)")
	flags.StringVar(&o.Host, "host", "", "the `HOST` that goes into links (default: the workers', or this host's address)")
	flags.StringVar(&o.User, "user", "first", "`NAME` of the one user of a fresh config")
	flags.StringVar(&o.Python, "python", "", "the `PATH` of a Python that may run config.py files which are programs")
	cmd.RunE = func(cmd *cobra.Command, workers []string) error {
		switch {
		case len(workers) > 0 && flags.Changed("user"):
			return usagef("--user is for a fresh config; the workers' files bring their own users")
		case len(workers) == 0 && o.Python != "":
			return usagef("--python is for config.py files; name them")
		}
		o.Path = cmp.Or(cmd.Flag("config").Value.String(), localConfig)
		return initConfig(cmd, o, workers)
	}
	return cmd
}

func initConfig(cmd *cobra.Command, o gateway.InitOptions, workers []string) error {
	if !strings.Contains(o.Listen, ":") && strings.Trim(o.Listen, "0123456789") == "" {
		o.Listen = ":" + o.Listen
	}
	o.StateDir = cmp.Or(o.StateDir, stateDirFor(o.Path))
	toml, notes, err := gateway.Init(cmd.Context(), o, workers)
	warn(cmd, notes)
	if err != nil {
		return err
	}
	if err := createFile(o.Path, toml); err != nil {
		return err
	}
	cfg, err := gateway.Load(o.Path)
	if err != nil {
		return err
	}
	lines := append([]string{"Wrote " + o.Path + "."}, gateway.Links(cfg)...)
	report(cmd.OutOrStdout(), "", strings.Join(append(lines, "To serve on "+o.Listen+": "+startCommand(o.Path)), "\n"))
	return nil
}

// startCommand says how to serve with a config. Run by root, the gateway would make files that its service cannot open.
func startCommand(config string) string {
	_, noService := user.Lookup(serviceName)
	switch {
	case config == localConfig:
		return "mmgate run"
	case config == systemConfig && noService == nil:
		return "systemctl enable --now " + serviceName
	}
	return "mmgate run -c " + config
}

func stateDirFor(config string) string {
	if path, _ := filepath.Abs(config); strings.HasPrefix(path, "/etc/") {
		return systemStateDir
	}
	return "state"
}

// createFile writes a new file that holds secrets. Its group can read it only
// in a set-group-ID folder, which is how the package shares one with the service.
func createFile(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	mode := fs.FileMode(0o600)
	if dir, err := os.Stat(filepath.Dir(path)); err == nil && dir.Mode()&fs.ModeSetgid != 0 {
		mode = 0o640
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and its secrets would be lost; move it away, or name another file with -c", path)
	} else if err != nil {
		return err
	}
	_, err = f.Write(content)
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		_ = os.Remove(path) // half a config must not block the next try
	}
	return err
}
