package config

import (
	"strings"
	"testing"
)

func TestAWildcardDomainIsMaskedByItsBareName(t *testing.T) {
	cfg := mustParse(t, `
[[listen]]
addr = ":443"
to = "telegram"
[mtproto]
domain = "*.Example.org."
domains = ["*.example.net", "example.com"]
`)
	same(t, "mask", cfg.MTProto.Mask, Endpoint{Host: "example.org", Port: 443})
	wildcards := map[string]bool{}
	for _, target := range cfg.MaskOptions().Targets {
		wildcards[target.Domain] = target.Wildcard
	}
	same(t, "wildcards", wildcards, map[string]bool{"example.org": true, "example.net": true, "example.com": false})
}

func TestAMisplacedWildcardIsNamed(t *testing.T) {
	for _, domain := range []string{"*", "*.", "*.org", "*example.org", "a.*.example.org", "*.*.example.org"} {
		if _, err := parseDomain(domain); err == nil || !strings.Contains(err.Error(), `write it like "*.example.org"`) {
			t.Errorf("%q: error %v", domain, err)
		}
	}
}
