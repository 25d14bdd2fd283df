package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"mmgate/gateway/ops"
)

// initFromEnvironment is `run --init`, a container's first start. It prints no link, since a
// container's output is its log.
func initFromEnvironment(cmd *cobra.Command) error {
	o, workers, anySet := optionsFromEnvironment()
	path, _ := configPath(cmd) // "" if there is none
	o.Path = cmp.Or(path, localConfig)
	if _, err := os.Lstat(o.Path); !errors.Is(err, fs.ErrNotExist) {
		if anySet {
			report(cmd.ErrOrStderr(), "note: ", o.Path+" exists, so the MMGATE_ variables are not read; to change a setting, edit that file")
		}
		return nil
	}
	err := writeConfigAndNotes(cmd, o, workers)
	if denied, ok := errors.AsType[*fs.PathError](err); ok && denied.Path == o.Path && errors.Is(err, fs.ErrPermission) {
		dir, _ := filepath.Abs(filepath.Dir(o.Path)) // only for the message
		return fmt.Errorf("%w; give the folder that is mounted at %s to this user, with chown %d:%d", err, dir, os.Getuid(), os.Getgid())
	}
	if err != nil {
		return fmt.Errorf("first start, from the MMGATE_ variables (MMGATE_SITE stands for --site, and so on): %w", err)
	}
	if len(workers) == 0 {
		report(cmd.OutOrStdout(), "", "For the first link: mmgate user link "+o.User)
	}
	return nil
}

// optionsFromEnvironment takes an empty variable for an unset one, which is how Compose passes those.
func optionsFromEnvironment() (o ops.InitOptions, workers []string, anySet bool) {
	get := func(name string) string {
		value := strings.TrimSpace(os.Getenv("MMGATE_" + name))
		anySet = anySet || value != ""
		return value
	}
	o = ops.InitOptions{
		Domain: get("DOMAIN"), Host: get("HOST"), Listen: get("LISTEN"), Site: get("SITE"), User: firstUser,
	}
	workers = expandFiles(get("WORKERS"))
	return o, workers, anySet
}
