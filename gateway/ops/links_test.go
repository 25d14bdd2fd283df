package ops

import (
	"slices"
	"testing"

	"mmgate/gateway/internal/config"
)

func TestLinksCoverEachModeThatIsServed(t *testing.T) {
	const secret = "00112233445566778899aabbccddeeff"
	cfg, err := config.Parse("mmgate.toml", []byte(`
		listen.addr = ":8443"
		mtproto = { modes = ["classic", "tls"], domain = "a.io", public_host = "proxy.example" }
		users.secrets.alice = "`+secret+`"`))
	if err != nil {
		t.Fatal(err)
	}
	const start = "alice: tg://proxy?server=proxy.example&port=8443&secret="
	if got, want := Links(cfg), []string{start + "ee" + secret + "612e696f", start + secret}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
