// Command mmgate is a gateway for Telegram's MTProto proxy protocol, and for
// plain TCP and UDP, that keeps each client's own address.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"mmgate/cmd/mmgate/internal/display"
)

// Exit statuses.
const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2

	exitNotServing = 3 // of `mmgate status`, as of an init script
)

func main() {
	if wantsMMProxy(os.Args[0], os.Args[1:]) {
		os.Exit(runMMProxy(os.Args[1:], os.Stderr))
	}
	os.Exit(execute(os.Args[1:], os.Stdout, os.Stderr))
}

// execute runs one command line and returns its exit status.
func execute(args []string, stdout, stderr io.Writer) int {
	root := newRoot()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	cmd, err := root.ExecuteC()
	if err == nil {
		return exitDone
	}
	if errors.Is(err, errNotServing) {
		return exitNotServing
	}
	if !errors.Is(err, errReported) {
		report(stderr, "mmgate: ", err.Error())
	}
	if _, ran := errors.AsType[runError](err); ran {
		return exitFailed
	}
	fmt.Fprintf(stderr, "See '%s --help'.\n", cmd.CommandPath())
	return exitUsage
}

// report prints each line of text, made safe for a terminal, after a prefix.
func report(w io.Writer, prefix, text string) {
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" {
			fmt.Fprintln(w, prefix+display.Safe(line))
		}
	}
}
