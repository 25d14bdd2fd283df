package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"mmgate/cmd/mmgate/internal/display"
)

// version is set by the linker: -ldflags "-X main.version=1.2.3".
var version string

// currentVersion falls back on what the Go tool stamped into the binary.
func currentVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version", Args: cobra.NoArgs}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		platform := runtime.GOOS + "/" + runtime.GOARCH
		if *asJSON {
			return display.JSON(cmd.OutOrStdout(), map[string]string{"version": currentVersion(), "go": runtime.Version(), "platform": platform})
		}
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "mmgate %s (%s, %s)\n", currentVersion(), runtime.Version(), platform)
		return err
	}
	return cmd
}
