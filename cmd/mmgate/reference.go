package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// This file writes the commands' help as Markdown, for the man page and the table in docs/commands.md.

var asMarkdown = strings.NewReplacer("|", `\|`, "<", `\<`, "*", `\*`)

// describeFlag returns a flag's names and meaning.
func describeFlag(f *pflag.Flag) (names, meaning string) {
	value, usage := pflag.UnquoteUsage(f)
	names = "`" + strings.TrimSpace("--"+f.Name+" "+value) + "`"
	if f.Shorthand != "" {
		names = "`-" + f.Shorthand + "`, " + names
	}
	return names, withDefault(usage, f.DefValue)
}

func withDefault(usage, value string) string {
	if !slices.Contains([]string{"", "false", "0", "0s", "[]"}, value) {
		usage += " (default `" + value + "`)"
	}
	return asMarkdown.Replace(usage)
}

func writeExample(page io.Writer, cmd *cobra.Command) {
	if cmd.Example != "" {
		fmt.Fprintf(page, "\n```sh\n%s\n```\n", strings.ReplaceAll(strings.TrimSpace(cmd.Example), "\n  ", "\n"))
	}
}

// documented lists the commands below parent that do something themselves.
func documented(parent *cobra.Command) (list []*cobra.Command) {
	for _, cmd := range parent.Commands() {
		switch {
		case !cmd.IsAvailableCommand():
		case cmd.HasAvailableSubCommands() && cmd.Name() != "completion":
			list = append(list, documented(cmd)...)
		default:
			list = append(list, cmd)
		}
	}
	return list
}

// synopsis returns how a command is called, and what it does.
func synopsis(cmd *cobra.Command) (use, text string) {
	use = cmd.Parent().CommandPath() + " " + cmd.Use
	if cmd.Name() == "completion" {
		return use + " bash|zsh|fish|powershell", "Print a shell's completion script."
	}
	return use, strings.TrimSpace(cmp.Or(cmd.Long, cmd.Short+"."))
}

// ownFlags lists a command's flags by name, less those that every command has.
func ownFlags(cmd *cobra.Command) (list []*pflag.Flag) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.AddFlagSet(cmd.LocalFlags())
	flags.AddFlagSet(cmd.InheritedFlags())
	flags.VisitAll(func(f *pflag.Flag) {
		if !f.Hidden && f.Name != "config" {
			list = append(list, f)
		}
	})
	return list
}
