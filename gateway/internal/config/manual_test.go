package config

import (
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
)

// sectionOf returns the heading in docs/configuration.md for a table of skeleton.
func sectionOf(table string) string {
	special := map[string]string{"": "Top level", "listen": "`[[listen]]`", "listen.rule": "`[[listen.rule]]`", "pool.p": "`[pool.NAME]`", "pool.p.backends": "A backend"}
	special["webhook"] = "`[[webhook]]`"
	if heading, ok := special[table]; ok {
		return heading
	}
	return "`[" + table + "]`"
}

// readSkeleton reads a config that opens every table, after edit has changed its values.
func readSkeleton(t *testing.T, edit func(*document)) (*Config, *document) {
	t.Helper()
	var values map[string]any
	err := toml.Unmarshal([]byte(`
		listen = { addr = ":443", to = "p", rule = { to = "p" } }
		pool.p.backends = { addr = "127.0.0.1:80" }
		log = {}
		tls = {}
		mtproto = {}
		web = {}
		site = {}
		users = {}
		telegram = {}
		admin = {}
		metrics = {}
		verify = {}
		fleet = {}
		webhook = { url = "https://example.org", secret = "whsec_AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA" }
		limits = {}`), &values)
	if err != nil {
		t.Fatal(err)
	}
	load := func() (*Config, *document) {
		doc := &document{name: "skeleton.toml", dir: "/"}
		return readConfig(value{doc: doc, at: nowhere, raw: values}.table()), doc
	}
	_, doc := load()
	edit(doc)
	return load()
}

// documentedKeys returns each key's default as the manual gives it, by section.
func documentedKeys(t *testing.T) map[string]map[string]string {
	t.Helper()
	page, err := os.ReadFile("../../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	row := regexp.MustCompile("(?m)^\\| `(\\w+)` \\| (.*?) \\|")
	sections := map[string]map[string]string{}
	for section := range strings.SplitSeq(string(page), "\n## ") {
		heading, body, _ := strings.Cut(section, "\n")
		sections[heading] = map[string]string{}
		for _, m := range row.FindAllStringSubmatch(body, -1) {
			sections[heading][m[1]] = m[2]
		}
	}
	return sections
}

func TestManualListsExactlyTheKeysThatAreRead(t *testing.T) {
	sections := documentedKeys(t)
	_, doc := readSkeleton(t, func(*document) {})
	for _, table := range doc.tables {
		keys := slices.DeleteFunc(slices.Sorted(slices.Values(table.known)), func(key string) bool {
			return table.name == "" && (key == "pool" || sections[sectionOf(key)] != nil)
		})
		same(t, "docs/configuration.md, "+sectionOf(table.name), slices.Sorted(maps.Keys(sections[sectionOf(table.name)])), keys)
	}
}

func TestManualGivesTheRealDefaults(t *testing.T) {
	sections, literal, stated := documentedKeys(t), regexp.MustCompile("^`([^`]+)`$"), 0
	want, _ := readSkeleton(t, func(*document) {})
	got, doc := readSkeleton(t, func(doc *document) {
		for _, table := range doc.tables {
			for key, cell := range sections[sectionOf(table.name)] {
				if m := literal.FindStringSubmatch(cell); m != nil {
					if err := toml.Unmarshal([]byte(key+" = "+m[1]), &table.values); err != nil {
						t.Fatalf("%s: %v", key, err)
					}
					stated++
				}
			}
		}
	})
	if err := doc.err(); err != nil || stated == 0 || !reflect.DeepEqual(got, want) {
		t.Errorf("with the manual's %d defaults written out (%v):\n got %+v %+v\nwant %+v %+v", stated, err, got, got.Pools["p"], want, want.Pools["p"])
	}
}
