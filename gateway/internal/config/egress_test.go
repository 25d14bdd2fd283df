package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestWaysAreReadInOrderAndNamedWithoutLogins(t *testing.T) {
	cfg := mustParse(t, proxy+`[telegram]
egress = [{ device = "wg0", public_ip = "203.0.113.7" }, { socks5 = "socks5://a:swordfish@host:1080" },
	{ socks5 = "socks5://b:swordfish@host:1080" }, { from = "203.0.113.9" }, {}]`)
	ways := cfg.Telegram.Middle.Ways
	same(t, "names", fmt.Sprint(ways), "[device wg0 socks5 host:1080 socks5 host:1080 #2 from 203.0.113.9 direct]")
	same(t, "public address", ways[0].PublicIP.String(), "203.0.113.7")
	same(t, "holds secrets", cfg.holdsSecrets(), true)
}

func TestMistakesInWays(t *testing.T) {
	for line, want := range map[string]string{
		`egress = []`: "is empty",
		`egress = ["socks5://u:swordfish@host:1"]`:                "must list tables",
		`egress = [{}, {}]`:                                       `"direct" twice`,
		`egress = [{ devise = "wg0" }, {}]`:                       `did you mean "device"?`,
		`egress = [{ socks5 = "socks5://u:swordfish@host" }, {}]`: "with a port",
		`egress = [{ from = "wg0" }]`:                             "not an address to dial from",
		"socks5 = \"socks5://host:1\"\negress = [{}]":             "cannot stand beside egress",
	} {
		_, err := Parse("test.toml", []byte(proxy+"[telegram]\n"+line))
		got := fmt.Sprint(err)
		if !strings.HasPrefix(got, "test.toml:6: ") || !strings.Contains(got, want) || strings.Contains(got, "\n") || strings.Contains(got, "swordfish") {
			t.Errorf("%s\n got %s\nwant %s", line, got, want)
		}
	}
}
