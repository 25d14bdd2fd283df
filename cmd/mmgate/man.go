package main

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"mmgate/gateway"
)

// newManCommand is for packaging. The page comes from the commands' own help, so it cannot fall behind.
func newManCommand() *cobra.Command {
	return &cobra.Command{
		Use: "man", Short: "Print the man page", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := io.WriteString(cmd.OutOrStdout(), manPage(cmd.Root()))
			return err
		},
	}
}

const manEnd = `.SH SIGNALS
.TP
.BR SIGHUP ", " SIGUSR2
Reload the config.
.TP
.BR SIGTERM ", " SIGINT
Stop accepting, and give open connections drain_timeout to finish. A second one ends the wait.
.SH EXIT STATUS
0 when done, 1 after a failure, 2 for bad usage.
.SH FILES
.TP
.I ` + systemConfig + `
The service's config.
.TP
.I ` + systemStateDir + `
Its users, their usage, and the admin socket.
.TP
.IR /etc/mmgate/mmproxy\- NAME .conf
FLAGS for the unit mmgate\-mmproxy@NAME.
.SH SEE ALSO
The manual in
.IR /usr/share/doc/mmgate ,
which has every config key;
.BR systemctl (1).
`

func manPage(root *cobra.Command) string {
	var page roff
	page.macro(".TH", "MMGATE", "1", "", "mmgate "+root.Version)
	page.WriteString(".nh\n.ad l\n.SH NAME\n")
	page.text("mmgate - " + root.Short)
	page.WriteString(".SH SYNOPSIS\n")
	page.verbatim("mmgate COMMAND [-c FILE] [FLAGS]\nmmgate -l ADDR -4 ADDR -6 ADDR [FLAGS]")
	page.WriteString(".SH DESCRIPTION\n")
	page.text(root.Long)
	page.verbatim(root.Example)
	page.WriteString(".SH OPTIONS\n")
	root.PersistentFlags().VisitAll(page.commandFlag)
	page.WriteString(".SH COMMANDS\n")
	for _, cmd := range documented(root) {
		use, text := synopsis(cmd)
		page.macro(".SS", use)
		page.text(text)
		for _, f := range ownFlags(cmd) {
			page.commandFlag(f)
		}
		page.verbatim(cmd.Example)
	}
	page.macro(".SH", "GO-MMPROXY FLAGS")
	mmproxyFlagSet(new(gateway.MMProxyFlags)).VisitAll(func(f *flag.Flag) {
		value, usage := flag.UnquoteUsage(f)
		page.option("-"+f.Name+" "+strings.ToUpper(value), usage, f.DefValue)
	})
	return page.String() + manEnd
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

// isUnset reports whether a flag's default goes without saying.
func isUnset(value string) bool {
	return slices.Contains([]string{"", "false", "0", "0s", "[]"}, value)
}

// roff is a page in the language of man(7).
type roff struct{ strings.Builder }

// asRoff keeps dashes and quotes as they are typed, so that a line can be pasted into a shell.
var asRoff = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, `"`, `\(dq`, "`", `\(ga`, "…", "...")

func (r *roff) macro(name string, args ...string) {
	r.WriteString(name)
	for _, arg := range args {
		fmt.Fprintf(r, ` "%s"`, asRoff.Replace(arg))
	}
	r.WriteString("\n")
}

func (r *roff) text(text string) {
	for line := range strings.SplitSeq(text, "\n") {
		switch {
		case line == "":
			r.macro(".PP")
		case line[0] == '.':
			fmt.Fprintln(r, `\&`+asRoff.Replace(line))
		default:
			fmt.Fprintln(r, asRoff.Replace(line))
		}
	}
}

func (r *roff) verbatim(text string) {
	if text != "" {
		r.WriteString(".PP\n.nf\n")
		r.text(text)
		r.WriteString(".fi\n")
	}
}

func (r *roff) commandFlag(f *pflag.Flag) {
	value, usage := pflag.UnquoteUsage(f)
	names := "--" + f.Name + " " + value
	if f.Shorthand != "" {
		names = "-" + f.Shorthand + ", " + names
	}
	r.option(names, usage, f.DefValue)
}

func (r *roff) option(names, usage, preset string) {
	if !isUnset(preset) {
		usage += " (default " + preset + ")"
	}
	r.macro(".TP")
	r.macro(".B", strings.TrimSpace(names))
	r.text(usage)
}
