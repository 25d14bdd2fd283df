package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
)

// The ways to write the table of secrets. Each has the form of one entry.
var secretForms = map[string]struct{ before, entry, after string }{
	"table":  {"[users.secrets]\n", "u%d = \"%032[1]x\" # paid\r\n", ""},
	"dotted": {"[users]\n", "secrets.\"u%d\" = '%032[1]x'\n", ""},
	"inline": {"[users]\nsecrets = {", "u%d = \"%032[1]x\",\n", "}\n"},
}

// More users than the decoder's bound on keys load only if the decoder, whose time is quadratic, never sees them.
func TestSecretsAreNotLimitedByTheDecoder(t *testing.T) {
	const n = mostKeys + 1
	for name, form := range secretForms {
		values, err := decode("test.toml", []byte(form.before+repeat(n, form.entry)+form.after))
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		secrets := values["users"].(map[string]any)["secrets"].(map[string]any)
		if len(secrets) != n || secrets["u255"] != fmt.Sprintf("%032x", 255) {
			t.Errorf("%s: %d users, and u255 has %v", name, len(secrets), secrets["u255"])
		}
	}
}

func TestRepeatedUserIsRefusedWithTheLine(t *testing.T) {
	for name, form := range secretForms {
		text := form.before + repeat(3, form.entry) + fmt.Sprintf(form.entry, 1) + form.after
		if _, err := decode("test.toml", []byte(text)); !strings.HasPrefix(fmt.Sprint(err), "test.toml:5: users.secrets: this user is already") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestTextInAnotherEncodingIsRefusedOutsideComments(t *testing.T) {
	path := filepath.Join(t.TempDir(), "test.toml")
	const cp1251, secret = "\xde\xeb\xff", "00112233445566778899aabbccddeeff"
	for line, want := range map[string]string{
		"# " + cp1251:                          "<nil>",
		`"` + cp1251 + `" = "` + secret + `"`:  "not UTF-8",
		"[users]\npython = \"" + cp1251 + "\"": "not UTF-8",
	} {
		if err := os.WriteFile(path, []byte(tcp+"[users.secrets]\nbob = \"ff"+secret[2:]+"\"\n"+line), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Load(path); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want %q", line, err, want)
		}
	}
}

// The plain decoder is the oracle.
func FuzzDecode(f *testing.F) {
	for _, form := range secretForms {
		f.Add(form.before + repeat(3, form.entry) + form.after + "[log]\nlevel = \"info\"\n")
	}
	f.Add(`users = { files = [], secrets = { a = "1", b = 2, c = "3" }, python = "" }`)
	f.Add("users.secrets.a = \"1\"\nusers.secrets.b = \"\"\"\n2\"\"\"\n")
	f.Fuzz(func(t *testing.T, text string) {
		got, err := decode("test.toml", []byte(text))
		var want map[string]any
		if toml.Unmarshal([]byte(text), &want) != nil || strings.Contains(text, "nan") {
			return
		}
		if err == nil && !reflect.DeepEqual(got, want) || err != nil && strings.Contains(err.Error(), "TOML") {
			t.Errorf("got %v (%v), want %v", got, err, want)
		}
	})
}
