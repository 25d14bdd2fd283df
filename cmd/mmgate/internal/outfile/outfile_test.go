package outfile

import (
	"os"
	"path/filepath"
	"testing"
)

func TestOnlyAFileOfTheSameKindIsReplaced(t *testing.T) {
	for old, replaced := range map[string]bool{"": true, "\x89PNG\r\n\x1a\nold": true, "state_dir = \"state\"\n": false} {
		for _, name := range []string{"file", "link"} {
			dir := t.TempDir()
			file := filepath.Join(dir, "file")
			if err := os.WriteFile(file, []byte(old), 0o644); err != nil {
				t.Fatal(err)
			}
			if err := os.Symlink("file", filepath.Join(dir, "link")); err != nil {
				t.Fatal(err)
			}
			err := Write(filepath.Join(dir, name), []byte("new"), PNG)
			got, _ := os.ReadFile(file)
			info, _ := os.Stat(file)
			if replaced && (err != nil || string(got) != "new" || info.Mode().Perm() != private) {
				t.Errorf("%s over %q: %v; the file has %q and mode %v", name, old, err, got, info.Mode())
			}
			if !replaced && (err == nil || string(got) != old) {
				t.Errorf("%s over %q: %v; the file has %q", name, old, err, got)
			}
		}
	}
}
