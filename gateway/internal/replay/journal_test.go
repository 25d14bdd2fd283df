package replay

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

func TestAppendedHandshakesAreReadAlsoAfterATornEntry(t *testing.T) {
	c, path, until := New(0), filepath.Join(t.TempDir(), "replay.bin"), start.Add(window)
	addAll(c, 1, 0, 5, until, start)
	var snapshot bytes.Buffer
	if _, err := c.WriteTo(&snapshot); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, append(snapshot.Bytes(), "torn"...), 0o600); err != nil {
		t.Fatal(err)
	}
	addAll(c, 1, 5, 10, until, start)
	if err := c.AppendTo(path); err != nil {
		t.Fatal(err)
	}

	saved, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	c = New(0)
	if _, err := c.ReadFrom(bytes.NewReader(saved)); err != nil {
		t.Fatal(err)
	}
	if counts := addAll(c, 1, 0, 11, until, start); counts[Replay] != 10 || counts[Fresh] != 1 {
		t.Errorf("the verdicts are %v", counts)
	}
}
