package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"mmgate/gateway"
	"mmgate/gateway/ops"
)

// firstUser is the one user of a fresh config.
const firstUser = "first"

func newInitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init [CONFIG.PY...]",
		Short: "Write a first config",
		Long: `Write a commented config to ./mmgate.toml, or to the file named by -c, which must
not exist. With no arguments it has one user and goes straight to Telegram. Given
the config.py files of mtprotoproxy workers, it stands in front of those.

With --start it writes the service's config unless there is one, starts and enables
the service, runs doctor and shows a link. On a terminal, with no other flag, it
asks for what it needs. It is safe to run again.

With --rekey or --direct it takes over from nginx and the workers, and prints the
commands to switch and to go back. It changes none of their files, and starts nothing.`,
		Example: `  sudo mmgate init --start
  mmgate init --domain example.org --listen :8443
  mmgate init --domain example.org --site /srv/www
  mmgate init -c /etc/mmgate/mmgate.toml --rekey config8080.py config8081.py`,
	}
	var o ops.InitOptions
	flags := cmd.Flags()
	flags.StringVar(&o.Listen, "listen", "", "the `ADDRESS` or port that clients connect to (default \":443\"; with --rekey or --direct, nginx's or a lone worker's)")
	flags.StringVar(&o.StateDir, "state-dir", "", "state `DIR`, from the config's folder (default \"state\"; "+systemStateDir+" for a config in /etc)")
	flags.StringVar(&o.Domain, "domain", "", "the `SITE` to pose as (default: the workers', or www.google.com)")
	flags.StringVar(&o.Mask, "mask", "", "the `HOST:PORT` of the site that anyone but a user sees (default: the workers', or the domain)")
	flags.StringVar(&o.Site, "site", "", "serve this `FOLDER` or http:// address as the site of --domain, with a certificate and WEB links")
	flags.StringVar(&o.ACMEEmail, "acme-email", "", "the `ADDRESS` that the certificate authority may write to, for --site")
	flags.StringVar(&o.ACMEDirectory, "acme-directory", "", "the `URL` of the certificate authority, for --site (default: Let's Encrypt)")
	flags.StringVar(&o.Host, "host", "", "the `HOST` that goes into links (default: the workers', or this host's public address)")
	flags.StringSliceVar(&o.STUN, "stun", nil, "the STUN servers, as `HOST:PORT`, that tell this host its public address; \"\" asks nobody")
	flags.StringVar(&o.User, "user", firstUser, "`NAME` of the one user of a fresh config")
	start := flags.Bool("start", false, "also start the service, run doctor and show a link")
	rekey := flags.Bool("rekey", false, "also write workers that need not search for the user, and their systemd unit")
	direct := flags.Bool("direct", false, "reach Telegram without workers, and keep their files as the list of users")
	flags.StringVar(&o.Python, "python", "", "the `PATH` of the Python for files that are programs, and for --rekey (default: the workers')")
	flags.StringVar(&o.Script, "worker", "", "the `PATH` of mtprotoproxy.py, for --rekey (default: the one that runs, or lies beside the files)")
	flags.StringVar(&o.Nginx, "nginx", "", "the nginx.conf `FILE` whose port and access rules to take (default with --rekey or --direct: "+ops.SystemNginx+")")
	cmd.MarkFlagsMutuallyExclusive("rekey", "direct")
	cmd.RunE = func(cmd *cobra.Command, workers []string) error {
		for _, name := range []string{"rekey", "direct", "python", "nginx"} {
			if len(workers) == 0 && flags.Changed(name) {
				return usagef("--%s is for the workers' config.py files; name them", name)
			}
		}
		switch {
		case len(workers) > 0 && flags.Changed("user"):
			return usagef("--user is for a fresh config; the workers' files bring their own users")
		case o.Script != "" && !*rekey:
			return usagef("--worker is for --rekey")
		case *rekey:
			o.Mode = ops.InitRekey
		case *direct:
			o.Mode = ops.InitDirect
		}
		if (*rekey || *direct) && !flags.Changed("nginx") {
			o.Nginx = ops.SystemNginx
		}
		o.Path = cmp.Or(cmd.Flag("config").Value.String(), localConfig)
		if *start {
			return initAndStart(cmd, o, workers)
		}
		return initConfig(cmd, o, workers)
	}
	return cmd
}

// writeConfig writes a first config and the files that go with it, and prints the warnings.
func writeConfig(cmd *cobra.Command, o ops.InitOptions, workers []string) (result *ops.InitResult, err error) {
	if o.Listen != "" && strings.Trim(o.Listen, "0123456789") == "" {
		o.Listen = ":" + o.Listen
	}
	if o.Python != "" {
		if o.Python, err = findProgram(o.Python); err != nil {
			return nil, fmt.Errorf("--python: %w", err)
		}
	}
	o.StateDir, o.Service = cmp.Or(o.StateDir, stateDirFor(o.Path)), runByService(o.Path)
	if result, err = ops.Init(cmd.Context(), o, workers); err != nil {
		return nil, err
	}
	if err := createFiles(append([]ops.InitFile{{Path: o.Path, Content: result.Config}}, result.Files...)); err != nil {
		return nil, err
	}
	warn(cmd, result.Warnings)
	return result, nil
}

// writeConfigAndNotes is writeConfig for a caller that goes on to start the gateway.
func writeConfigAndNotes(cmd *cobra.Command, o ops.InitOptions, workers []string) error {
	result, err := writeConfig(cmd, o, workers)
	if err != nil {
		return err
	}
	report(cmd.OutOrStdout(), "", strings.Join(append(result.Notes, "Wrote "+o.Path+"."), "\n"))
	return nil
}

func initConfig(cmd *cobra.Command, o ops.InitOptions, workers []string) error {
	result, err := writeConfig(cmd, o, workers)
	if err != nil {
		return err
	}
	cfg, err := gateway.Load(o.Path)
	if err != nil {
		return err
	}
	lines := slices.Concat(result.Notes, []string{"Wrote " + o.Path + "."}, ops.Links(cfg))
	if result.Steps == "" {
		lines = append(lines, "To serve on "+cfg.Listeners[0].Addr.String()+": "+startCommand(o))
	} else {
		lines = append(lines, "Wrote "+listFiles(result.Files)+".")
	}
	report(cmd.OutOrStdout(), "", strings.Join(lines, "\n"))
	if result.Steps != "" {
		_, err = fmt.Fprint(cmd.OutOrStdout(), "\n", result.Steps)
	}
	return err
}

// findProgram returns a full path, which means the same in the config and in a unit as it did here.
func findProgram(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

// listFiles names files that share a folder.
func listFiles(files []ops.InitFile) string {
	names := make([]string, len(files))
	for i, f := range files {
		names[i] = filepath.Base(f.Path)
	}
	return strings.Join(names, ", ") + " in " + filepath.Dir(files[0].Path)
}

// runByService reports whether the packaged service is installed, and runs this config.
func runByService(config string) bool {
	path, _ := filepath.Abs(config) // "" with an error
	_, err := user.Lookup(serviceName)
	return path == systemConfig && err == nil
}

// startCommand says how to serve with a config. Run by root, the gateway would make files that its service cannot open.
func startCommand(o ops.InitOptions) string {
	switch {
	case runByService(o.Path):
		return "systemctl enable --now " + serviceName
	case o.Path == localConfig:
		return "mmgate run"
	}
	return "mmgate run -c " + o.Path
}

func stateDirFor(config string) string {
	if path, _ := filepath.Abs(config); strings.HasPrefix(path, "/etc/") {
		return systemStateDir
	}
	return "state"
}

// createFiles writes all of the files, or none.
func createFiles(files []ops.InitFile) error {
	for i, f := range files {
		if err := createFile(f.Path, f.Content); err != nil {
			for _, written := range files[:i] {
				_ = os.Remove(written.Path) // or it would block the next try
			}
			return err
		}
	}
	return nil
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
		return fmt.Errorf("%s exists, and what it holds would be lost; move it away, or name a config in another folder with -c", path)
	} else if err != nil {
		return err
	}
	_, err = f.Write(content)
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		_ = os.Remove(path) // half a config must not block the next try
	}
	return err
}
