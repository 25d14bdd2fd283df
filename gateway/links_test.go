package gateway

import (
	"net/netip"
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

func TestGuessedHostIsOneThatClientsCanReach(t *testing.T) {
	var own []netip.Addr
	for _, ip := range []string{"127.0.0.1", "fe80::1", "172.17.0.1", "2001:db8::1", "192.0.2.1"} {
		own = append(own, netip.MustParseAddr(ip))
	}
	for _, c := range []struct {
		own      []netip.Addr
		wildcard netip.Addr
		want     string
	}{
		{own, netip.Addr{}, "192.0.2.1"},
		{own, netip.IPv6Unspecified(), "2001:db8::1"},
		{own[:4], netip.Addr{}, "2001:db8::1"},
		{own[:4], netip.IPv4Unspecified(), "172.17.0.1"},
		{own[:2], netip.Addr{}, "127.0.0.1"},
		{own[:3], netip.IPv6Unspecified(), "::1"},
	} {
		if got := likeliestAddress(c.own, c.wildcard); got.String() != c.want {
			t.Errorf("%v on %v: got %v, want %s", c.own, c.wildcard, got, c.want)
		}
	}
}
