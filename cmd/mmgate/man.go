package main

import (
	"bytes"
	_ "embed"
	"flag"
	"fmt"
	"strings"

	"github.com/cpuguy83/go-md2man/v2/md2man"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"mmgate/gateway"
)

//go:embed man.md
var manClosingSections string

// pasteable follows the title, which would reset it. It turns off hyphenation and
// typographic dashes and quotes, so that a line can be pasted into a shell.
const pasteable = "\n.nr HY 0\n.nh\n.ad l\n.char - \\-\n.char ' \\(aq"

// newManCommand is for packaging. The page comes from the commands' own help, so it cannot fall behind.
func newManCommand() *cobra.Command {
	return &cobra.Command{
		Use: "man", Short: "Print the man page", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			page := string(md2man.Render(manMarkdown(cmd.Root())))
			_, err := fmt.Fprint(cmd.OutOrStdout(), strings.Replace(page, "\n.SH NAME", pasteable+"\n.SH NAME", 1))
			return err
		},
	}
}

func manMarkdown(root *cobra.Command) []byte {
	page := new(bytes.Buffer)
	define := func(term, meaning string) { fmt.Fprintf(page, "\n%s\n: %s\n", term, meaning) }
	fmt.Fprintf(page, "# MMGATE 1 \"\" \"mmgate %s\"\n\n# NAME\n\nmmgate - %s\n", root.Version, root.Short)
	page.WriteString("\n# SYNOPSIS\n\n```\nmmgate COMMAND [-c FILE] [FLAGS]\nmmgate -l ADDR -4 ADDR -6 ADDR [FLAGS]\n```\n")
	fmt.Fprintf(page, "\n# DESCRIPTION\n\n%s\n", root.Long)
	writeExample(page, root)
	page.WriteString("\n# OPTIONS\n")
	root.PersistentFlags().VisitAll(func(f *pflag.Flag) { define(describeFlag(f)) })
	page.WriteString("\n# COMMANDS\n")
	for _, cmd := range documented(root) {
		use, text := synopsis(cmd)
		fmt.Fprintf(page, "\n### `%s`\n\n%s\n", use, asMarkdown.Replace(text))
		writeExample(page, cmd)
		for _, f := range ownFlags(cmd) {
			define(describeFlag(f))
		}
	}
	page.WriteString("\n# GO-MMPROXY FLAGS\n")
	mmproxyFlagSet(new(gateway.MMProxyFlags)).VisitAll(func(f *flag.Flag) {
		value, usage := flag.UnquoteUsage(f)
		define("`-"+strings.TrimSpace(f.Name+" "+strings.ToUpper(value))+"`", withDefault(usage, f.DefValue))
	})
	page.WriteString("\n" + manClosingSections)
	return page.Bytes()
}
