package manual

import (
	"os"
	"strings"
	"testing"

	"mmgate/test/internal/lab"
)

// Words are counted as wc -w counts them.
func TestManualStaysShort(t *testing.T) {
	const limit = 29_000
	words := 0
	for _, p := range pages(t) {
		text, err := os.ReadFile(p.path)
		lab.Check(t, err)
		words += len(strings.Fields(string(text)))
	}
	if words >= limit {
		t.Errorf("README.md and docs/ have %d words, and must stay under %d: shorten a page to make room", words, limit)
	}
}
