package config

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

const (
	hookKey    = "c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0"
	hookSecret = "secret = \"whsec_" + hookKey + "\"\n"
	hookURL    = "url = \"https://bot:hunter2@bot.example.org/hunter2?hunter2\"\n"
)

func TestWebhookMistakesAreNamedAndNotRepeated(t *testing.T) {
	for table, want := range map[string]string{
		hookSecret: "webhook.url: is missing",
		hookURL:    "webhook.secret: is missing; make one with",
		hookSecret + `url = "bot.example.org/hunter2"`:                "webhook.url: must start with https://",
		hookSecret + `url = "https:///hunter2"`:                       "names no host",
		hookSecret + `url = "https://example.org/hunter2 x"`:          "has a space",
		hookSecret + `url = "https://example.org:70000/hunter2"`:      "port outside",
		hookSecret + `url = "https://bot:hunter2/x@example.org"`:      "percent-encode",
		hookSecret + `url = "https://hunter2:12/x@example.org"`:       "in its password",
		hookSecret + `url = "https://example.org/#hunter2"`:           "has a #",
		hookURL + `secret = "hunter2"`:                                "must start with whsec_",
		hookURL + `secret = "whsec_hunter2"`:                          "must be base64",
		hookURL + `secret = "whsec_hunter2A"`:                         "holds 6 bytes, and must hold 24 to 64",
		hookURL + hookSecret + `events = []`:                          "is empty",
		hookURL + hookSecret + `events = ["user.expird"]`:             "user.expired",
		hookURL + hookSecret + "[[webhook]]\n" + hookURL + hookSecret: "another webhook has this url",
	} {
		_, err := Parse("mmgate.toml", []byte(tcp+"\n[[webhook]]\n"+table))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s\ngave %v, want %q", table, err, want)
		}
	}
}

func TestWebhookArrivesParsedAndPrintsNoSecret(t *testing.T) {
	cfg := mustParse(t, tcp+"\n[[webhook]]\n"+hookURL+hookSecret+`events = ["tag.*", "store.ok"]`+"\n[[webhook]]\n"+hookSecret+`url = "http://example.org"`)
	same(t, "events", cfg.Webhooks[0].Events, []string{"tag.off", "tag.on", "store.ok"})
	same(t, "key", string(cfg.Webhooks[0].Key), "secret-secret-secret-secret")
	same(t, "warnings of plain HTTP", strings.Count(fmt.Sprint(cfg.Warnings), "unencrypted"), 1)
	encoded, _ := json.Marshal(cfg.Webhooks)
	same(t, "printed", fmt.Sprintf("%+v %s", cfg.Webhooks, encoded), `[bot.example.org example.org] ["bot.example.org","example.org"]`)
}
