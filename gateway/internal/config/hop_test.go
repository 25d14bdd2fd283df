package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestMistakesInAHopAreNamedAndItsSecretIsNot(t *testing.T) {
	const (
		digits = "00112233445566778899aabbccddeeff"
		edge   = "[mtproto]\ndomain = \"example.org\"\n[[listen]]\naddr = \":443\"\n"
		pool   = "to = \"far\"\n[pool.far]\nbackends = [\"192.0.2.1:443\"]\nhop_secret = \"" + digits + "\"\n"
	)
	for text, want := range map[string]string{
		edge + pool + `source = "transparent"`:                           "does not apply to a pool with hop_secret",
		edge + pool + `rekey = "` + digits + `"`:                         "does not apply to a pool with hop_secret",
		edge + "protocol = \"tcp\"\n" + pool:                             "works only for the users of an MTProto listener",
		edge + "[hop]\nsecrets = [\"" + digits + "\"]":                   "add [site]",
		edge + "[hop]\nsecrets = [\"" + digits + "0a1\"]":                "must be 32 hex digits",
		edge + strings.Replace(pool, digits, strings.Repeat("0", 32), 1): "is all zeros",
		edge + "[hop]\nsecrets = []":                                     "has no secret",
	} {
		_, err := Parse("mmgate.toml", []byte(text))
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, digits) {
			t.Errorf("%s\ngave %q, want %q and no secret", text, got, want)
		}
	}
}
