package main

//go:generate go test -run TestCommandsPageIsCurrent -update

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"mmgate/gateway"
)

var updatePage = flag.Bool("update", false, "rewrite docs/commands.md")

func readPage(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestCommandsPageIsCurrent(t *testing.T) {
	const path, marker = "../../docs/commands.md", "go generate ./cmd/mmgate -->\n"
	have := readPage(t, path)
	head, _, _ := strings.Cut(have, marker)
	var page strings.Builder
	page.WriteString(head + marker + "\n| Command | Does |\n|---|---|\n")
	for _, cmd := range documented(newRoot()) {
		use, _ := synopsis(cmd)
		fmt.Fprintf(&page, "| `%s` | %s |\n", strings.ReplaceAll(use, "|", `\|`), asMarkdown.Replace(cmd.Short))
	}
	if *updatePage {
		putFile(t, path, page.String())
	} else if have != page.String() {
		t.Error("docs/commands.md is out of date; run: go generate ./cmd/mmgate")
	}
}

func TestEveryGoMMProxyFlagIsInTheManual(t *testing.T) {
	page := readPage(t, "../../docs/from-go-mmproxy.md")
	mmproxyFlagSet(new(gateway.MMProxyFlags)).VisitAll(func(f *flag.Flag) {
		row := "| `-" + f.Name + "` | "
		if f.DefValue != "" {
			row += "`" + f.DefValue + "`"
		}
		if !strings.Contains(page, row) {
			t.Errorf("docs/from-go-mmproxy.md has no row that starts %s", row)
		}
	})
}

// mention matches a command line in a code span, or at the start of a line of a code block.
var mention = regexp.MustCompile("(?m)(?:`|^ *(?:\\$ )?)(?:sudo )?(?:bin/)?mmgate ([a-z][^`#|>;&\n]*)")

func TestCommandLinesInTheManualExist(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	readme, _ := filepath.Glob("../../README.md")
	root, checked := newRoot(), 0
	for _, path := range append(pages, readme...) {
		for _, line := range commandLines(readPage(t, path)) {
			checked++
			cmd, rest, err := root.Find(strings.Fields(line))
			if err != nil || cmd == root || cmd.HasSubCommands() && len(rest) > 0 && regexp.MustCompile(`^[a-z]+$`).MatchString(rest[0]) {
				t.Errorf("%s: there is no command `mmgate %s`", path, line)
				continue
			}
			for _, word := range rest {
				name, _, _ := strings.Cut(word, "=")
				if name, isFlag := strings.CutPrefix(name, "--"); isFlag && name != "" && name != "help" && cmd.Flag(name) == nil {
					t.Errorf("%s: `%s` has no flag --%s", path, cmd.CommandPath(), name)
				}
			}
		}
	}
	if checked == 0 {
		t.Error("found no command line in the manual")
	}
}

// commandLines returns what follows "mmgate" in a page's code spans and shell blocks.
func commandLines(page string) (lines []string) {
	for i, part := range strings.Split(page, "```") {
		shell := i%2 == 1 && (strings.HasPrefix(part, "sh\n") || strings.HasPrefix(part, "console\n"))
		for _, m := range mention.FindAllStringSubmatch(part, -1) {
			if shell || i%2 == 0 && m[0][0] == '`' {
				lines = append(lines, m[1])
			}
		}
	}
	return lines
}
