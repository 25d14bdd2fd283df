// Package manual holds the README and docs/ against the product. The tests that
// every key, command and flag is in the manual stand beside the config reader and
// the command tree, whose insides they need. test/install runs the quick starts.
package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"

	"mmgate/test/internal/lab"
)

type page struct {
	name, path string
	prose      string // without its code blocks
	blocks     []block
}

type block struct {
	language, text string
	line           int
}

func readPage(t *testing.T, path string) page {
	t.Helper()
	text, err := os.ReadFile(path)
	lab.Check(t, err)
	p, line := page{name: strings.TrimPrefix(path, lab.Root(t)+"/"), path: path}, 1
	for i, part := range strings.Split(string(text), "```") {
		if language, body, _ := strings.Cut(part, "\n"); i%2 == 1 {
			p.blocks = append(p.blocks, block{language, body, line})
		} else {
			p.prose += part
		}
		line += strings.Count(part, "\n")
	}
	return p
}

func pages(t *testing.T) (all []page) {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(lab.Root(t), "docs/*.md"))
	lab.Check(t, err)
	for _, path := range append(paths, filepath.Join(lab.Root(t), "README.md")) {
		all = append(all, readPage(t, path))
	}
	return all
}

var (
	link     = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading  = regexp.MustCompile(`(?m)^#+ (.*)$`)
	codeSpan = regexp.MustCompile("`[^`\n]*`")
)

// links returns the targets of a page's links and images within the repository.
func (p page) links() (targets []string) {
	for _, m := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(p.prose, ""), -1) {
		if !strings.Contains(m[1], "://") {
			targets = append(targets, m[1])
		}
	}
	return targets
}

// anchors returns the names that GitHub gives a page's headings.
func (p page) anchors() (names []string) {
	for _, m := range heading.FindAllStringSubmatch(p.prose, -1) {
		names = append(names, strings.Map(func(r rune) rune {
			switch {
			case r == ' ':
				return '-'
			case r == '-' || r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r):
				return unicode.ToLower(r)
			}
			return -1
		}, m[1]))
	}
	return names
}

func TestLinksResolve(t *testing.T) {
	all := pages(t)
	for _, name := range []string{"CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md"} {
		all = append(all, readPage(t, filepath.Join(lab.Root(t), name)))
	}
	for _, p := range all {
		for _, target := range p.links() {
			file, anchor, _ := strings.Cut(target, "#")
			path := p.path
			if file != "" {
				path = filepath.Join(filepath.Dir(p.path), file)
			}
			if _, err := os.Stat(path); err != nil {
				t.Errorf("%s links to %s, which does not exist", p.name, target)
			} else if anchor != "" && strings.HasSuffix(path, ".md") && !slices.Contains(readPage(t, path).anchors(), anchor) {
				t.Errorf("%s links to %s, which has no such heading", p.name, target)
			}
		}
	}
}

func TestReadmeLeadsToEveryPage(t *testing.T) {
	all := pages(t)
	readme := all[len(all)-1]
	for _, p := range all[:len(all)-1] {
		if !slices.Contains(readme.links(), p.name) {
			t.Errorf("README.md has no link to %s", p.name)
		}
	}
}
