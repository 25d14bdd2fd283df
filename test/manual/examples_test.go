package manual

import (
	"crypto/rand"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"mmgate/gateway"
	"mmgate/gateway/ops"
	"mmgate/test/internal/lab"
)

type table = map[string]any

var (
	secretToFillIn = regexp.MustCompile(`"<32 hex digits>"`)
	subnetsFile    = regexp.MustCompile(`allow_file = "[^"]*"`)
	poolNamed      = regexp.MustCompile(`there is no pool "(.*?)"`)
)

// within returns the table under key, which it adds if there is none.
func within(parent table, key string) table {
	if parent[key] == nil {
		parent[key] = table{}
	}
	child, _ := parent[key].(table)
	return child
}

// load loads an example. One that shows only some tables gets the least that
// makes it whole: a listener, a domain, and the pools that it names.
func load(t *testing.T, example string) error {
	dir := t.TempDir()
	example = secretToFillIn.ReplaceAllStringFunc(example, func(string) string { return fmt.Sprintf(`"%x"`, rand.Text()[:16]) })
	example = strings.ReplaceAll(example, "<base64>", strings.Repeat("A", 32))
	example = subnetsFile.ReplaceAllLiteralString(example, fmt.Sprintf("allow_file = %q", lab.WriteFile(t, dir, "subnets", "198.18.0.0/15")))
	config := table{}
	if err := toml.Unmarshal([]byte(example), &config); err != nil {
		return err
	}
	if config["listen"] == nil {
		config["listen"] = table{"addr": ":1", "to": "telegram"}
	}
	if mtproto := within(config, "mtproto"); mtproto["domain"] == nil {
		mtproto["domain"] = "example.org"
	}
	try := func() error {
		text, err := toml.Marshal(config)
		lab.Check(t, err)
		_, err = gateway.Load(lab.WriteFile(t, dir, "mmgate.toml", string(text)))
		return err
	}
	if config["pool"] == nil { // an example that has pools must have them all
		for _, m := range poolNamed.FindAllStringSubmatch(fmt.Sprint(try()), -1) {
			within(config, "pool")[m[1]] = table{"backends": "127.0.0.1:2"}
		}
	}
	return try()
}

func TestEveryConfigExampleLoads(t *testing.T) {
	loaded := 0
	for _, p := range pages(t) {
		for _, b := range p.blocks {
			if b.language != "toml" {
				continue
			}
			loaded++
			if err := load(t, b.text); err != nil {
				t.Errorf("%s:%d: %v", p.name, b.line, err)
			}
		}
	}
	if loaded == 0 {
		t.Error("found no example")
	}
}

func TestBadExampleWouldBeNoticed(t *testing.T) {
	for _, example := range []string{"[telegram]\nad_teg = \"<32 hex digits>\"", "[[listen]]\naddr = \":1\"\nto = \"a\"\n[pool.b]\nbackends = \"b:1\""} {
		if load(t, example) == nil {
			t.Errorf("this loaded:\n%s", example)
		}
	}
}

func TestNginxExampleImportsAsShown(t *testing.T) {
	blocks := readPage(t, filepath.Join(lab.Root(t), "docs/from-nginx.md")).blocks
	i := slices.IndexFunc(blocks, func(b block) bool { return b.language == "nginx" })
	got, err := ops.ImportNginx(lab.WriteFile(t, t.TempDir(), "nginx.conf", blocks[i].text), "/var/lib/mmgate", false)
	lab.Check(t, err)
	bare := regexp.MustCompile(`(?m)^#.*\n`).ReplaceAllString(string(got.TOML), "")
	if strings.TrimSpace(bare) != strings.TrimSpace(blocks[i+1].text) || len(got.Warnings) > 0 {
		t.Errorf("the import gives, with warnings %q:\n%s", got.Warnings, bare)
	}
}
