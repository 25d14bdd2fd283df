package config

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
)

func repeat(n int, format string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

// chain returns n pools that each fall back to the next, and the last to end.
func chain(n int, end string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, "[pool.p%d]\nbackends = \"a:1\"\nfallback = \"p%d\"\n", i, i+1)
	}
	return strings.Replace(text.String(), fmt.Sprintf(`"p%d"`, n), `"`+end+`"`, 1)
}

func TestDeepAndCrowdedFilesAreRefused(t *testing.T) {
	const tooDeep = "test.toml:2: nests more than 16 deep"
	for text, want := range map[string]string{
		"\na" + strings.Repeat(".a", deepestValue) + " = 1":                  tooDeep,
		"\n[a" + strings.Repeat(".a", deepestValue) + "]":                    tooDeep,
		"\na = " + strings.Repeat("[", 20) + strings.Repeat("]", 20):         tooDeep,
		"\na = " + strings.Repeat("{a=", 20) + "1" + strings.Repeat("}", 20): tooDeep,
		repeat(mostKeys+9, "k%d = 1\n"):                                      "test.toml:30001: the file has more than 30000 keys",
		"a = {" + repeat(mostKeys, "k%d = 1,") + "z = 1}":                    "test.toml:1: the file has more than 30000 keys",
		strings.Repeat("[[listen]]\naddr = \":1\"\n", MaxListeners+1):        "test.toml:2049: listen: has more than 1024 entries",
		backends("[" + repeat(mostBackends+1, `"b%d:1",`) + "]"):             "test.toml:2: pool.p.backends: has more than 4096 entries",
		tcp + chain(longestChain+1, "telegram"):                              "test.toml:9: pool.p0.fallback: starts a chain of more than 8 pools",
	} {
		if _, err := Parse("test.toml", []byte(text)); !strings.HasPrefix(fmt.Sprint(err), want) {
			t.Errorf("%.40q: got %.200v, want %q", text, err, want)
		}
	}
}

// A quadratic cost would take sixteen times the memory for four times the input.
func TestMemoryGrowsNoFasterThanTheFile(t *testing.T) {
	allocated := func(text string) uint64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, _ = Parse("test.toml", []byte(text))
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	for name, text := range map[string]func(n int) string{
		"dotted key":  func(n int) string { return "a" + strings.Repeat(".a", 4*n) + " = 1" },
		"long name":   func(n int) string { return "[pool." + strings.Repeat("p", 16*n) + "]\n" + repeat(n, "k%d = 1\n") },
		"bad subnets": func(n int) string { return tcp + "deny = [" + repeat(n, `"x%d",`) + "]" },
		"fallbacks":   func(n int) string { return tcp + chain(n/8, "p0") },
	} {
		if small, large := allocated(text(1000)), allocated(text(4000)); large > 10*small {
			t.Errorf("%s: %d bytes allocated, and %d for four times the input", name, small, large)
		}
	}
}
