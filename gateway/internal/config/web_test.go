package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestWebSettings(t *testing.T) {
	const (
		listen = "listen = [{ addr = \":443\" }]\n"
		on     = listen + "mtproto = { modes = [\"web\"], domain = \"*.Example.org\" }\n"
		whole  = on + "site.root = \"/srv/www\"\ntls.acme = [\"example.org\"]\n"
	)
	cfg, err := Parse("t.toml", []byte(whole+`web.path = "/App/v2/"`))
	if err != nil || cfg.Web.Server() != "example.org/App/v2" {
		t.Fatalf("%+v, %v", cfg, err)
	}
	for text, want := range map[string]string{
		on:                                 "needs a site of your own",
		listen + `mtproto.modes = ["web"]`: "needs the name of your site",
		whole + `web.path = "a/../b"`:      "is not a path that Telegram accepts",
		whole + `web.memory = "1MiB"`:      "too little",
		whole + `web.carrier = "ws"`:       "websocket",
	} {
		if _, err := Parse("t.toml", []byte(text)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s\ngives %v, want %q", text, err, want)
		}
	}
}
