package subdomain

import (
	"regexp"
	"testing"
)

func TestThereAreNamesEnoughForAMillionUsers(t *testing.T) {
	const needed = 1_000_000 / Users
	valid := regexp.MustCompile(`^[a-z]+(-[a-z]+)?[0-9]{1,2}\.example\.org$`)
	seen := map[string]bool{}
	for range 2 * needed {
		name := Random("example.org")
		if seen[name] = true; !valid.MatchString(name) || !Below(name, "example.org") {
			t.Fatalf("the name %q", name)
		}
	}
	if len(seen) < needed {
		t.Errorf("%d different names in %d draws", len(seen), 2*needed)
	}
}

func TestAWildcardCoversOneLabel(t *testing.T) {
	for _, name := range []string{"", "example.org", ".example.org", "a.b.example.org", "anexample.org", "a.example.org.net"} {
		if Below(name, "example.org") {
			t.Errorf("%q is covered", name)
		}
	}
}
