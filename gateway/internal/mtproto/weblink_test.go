package mtproto

import (
	"strings"
	"testing"
)

func TestWebLink(t *testing.T) {
	const hex = "8561944064fc730cbfa4473562d8ec59"
	secret, _ := ParseSecret(hex)
	if got := WebLink("example.com", secret); got != "tg://webproxy?server=example.com&secret=dd"+hex {
		t.Error(got)
	}
	marked, ok := strings.CutPrefix(WebLink("example.com/a/b", secret), "tg://webproxy?server=example.com%2Fa%2Fb&secret=")
	if !ok || marked != "cN2FYZRAZPxzDL-kRzVi2OxZ" {
		t.Error(marked)
	}
	for _, text := range []string{marked, "cIVhlEBk_HMMv6RHNWLY7Fk"} { // with dd, and the protocol's own example without
		if got, mode, _, err := ParseLinkSecret(text); got != secret || mode != Web || err != nil {
			t.Error(text, mode, err)
		}
	}
}
