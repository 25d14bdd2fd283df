package config

import (
	"net/netip"
	"strings"
	"testing"

	"mmgate/transparent"
)

func withPool(lines string) string {
	return strings.Replace(tcp, "[[listen]]", lines+"\n[[listen]]", 1)
}

func TestDialAndProbeKeys(t *testing.T) {
	p := mustParse(t, withPool(`from = ["2001:db8::9", " ::ffff:192.0.2.9 "]
		device = "lo"
		health = "udp"
		health_send = " PING\r\n"
		health_expect_hex = "00 FF1a"`)).Pools["p"]
	same(t, "bind", p.Bind, transparent.Bind{V4: netip.MustParseAddr("192.0.2.9"), V6: netip.MustParseAddr("2001:db8::9"), Device: "lo"})
	same(t, "the rest", []any{p.Source, p.Check.Send, p.Check.Expect}, []any{SourceGateway, " PING\r\n", "\x00\xff\x1a"})
}

func TestMistakesInDialAndProbeKeys(t *testing.T) {
	for lines, want := range map[string]string{
		`from = "192.0.2.9:80"`:                          ":3: pool.p.from: \"192.0.2.9:80\" is not an address to dial from",
		`from = "0.0.0.0"`:                               "not an address to dial from",
		`from = "fe80::1"`:                               "needs its interface",
		`from = ["192.0.2.8", "192.0.2.9"]`:              "two addresses of one family",
		`from = "2001:db8::9"`:                           "no address of the family of backend 127.0.0.1:80",
		"from = \"192.0.2.9\"\nsource = \"transparent\"": ":4: pool.p.source: \"transparent\" dials from the client's address",
		"device = \"lo\"\nsource = \"transparent\"":      "dials from the client's address",
		`device = "wg0"`:                                 "on loopback",
		`device = "192.0.2.9"`:                           "write it as from",
		`device = "eth0:1"`:                              "not the name of an interface",
		`health_send = "a"`:                              `add health = "tcp"`,
		`health_expect_hex = "abc"`:                      "pairs of digits",
		"health_send = \"a\"\nhealth_send_hex = \"61\"":  "keep one of the two",
		`health_rise = 0`:                                "from 1 to",
	} {
		if _, err := Parse("t.toml", []byte(withPool(lines))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", lines, err, want)
		}
	}
}
