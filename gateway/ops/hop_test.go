package ops

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mmgate/gateway/internal/config"
)

func TestAConfigThatCannotTakeASecretStaysAsItWas(t *testing.T) {
	const text = "[[listen]]\naddr = \":443\"\n[mtproto]\ndomain = \"example.org\"\n[site]\nroot = \"www\"\n[tls]\nacme = [\"example.org\"]\n"
	for _, end := range []string{"", "# a comment with no line break"} {
		utf16 := "\xff\xfe" + strings.Join(strings.Split(text+end, ""), "\x00") + "\x00"
		path := filepath.Join(t.TempDir(), "mmgate.toml")
		if err := os.WriteFile(path, []byte(utf16), 0o600); err != nil {
			t.Fatal(err)
		}
		cfg, err := config.Load(path)
		if err != nil {
			t.Fatal(err)
		}
		if _, _, err := OtherSide(cfg, ""); err == nil || !strings.Contains(err.Error(), "save it as UTF-8") {
			t.Errorf("got %v, want the advice to save it as UTF-8", err)
		}
		if after, err := os.ReadFile(path); string(after) != utf16 {
			t.Errorf("the file is now %q, %v", after, err)
		}
	}
}
