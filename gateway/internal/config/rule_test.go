package config

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"mmgate/gateway/internal/rules"
)

func TestRulesArriveParsed(t *testing.T) {
	l := mustParse(t, strings.Replace(tcp, ":443", "[::]:443-450", 1)+`
[[listen.rule]]
client = "2001:db8::/32"
port = [443, "445-446"]
name = ["*.Example.org", "", '~^A\d']
alpn = "h2"
tls_version = "1.3"
to = "p"
[[listen.rule]]
sends = ["other", "nothing"]
refuse = true`).Listeners[0]
	same(t, "rules", l.Rules, []rules.Rule{{
		Clients: prefixes("2001:db8::/32"), Ports: []rules.Ports{{First: 443, Last: 443}, {First: 445, Last: 446}},
		Names: []string{"*.example.org", "", `~^A\d`}, ALPN: []string{"h2"}, Versions: []uint16{0x304}, To: "p",
	}, {Sends: rules.Other | rules.Nothing, Refuse: true}})
	same(t, "address", l.Addr.String(), "[::]:443-450")
	same(t, "first_byte_timeout", l.FirstByteTimeout, 2*time.Second)
}

func TestListenerMistakesNameTheirLine(t *testing.T) {
	on := func(addr string) string { return strings.Replace(tcp, ":443", addr, 1) }
	const more = "[[listen]]\nprotocol = \"tcp\"\nto = \"p\"\naddr = "
	for text, want := range map[string]string{
		on(":450-443"):                                      ":4: listen.addr: the ports \"450-443\" run backwards",
		on(":1000-40000"):                                   ":4: listen.addr: the listeners have more than 32768 ports",
		on(":70-90"):                                        "is this listener itself",
		pool("keep_port = true"):                            "is this listener itself",
		tcp + more + `":400-500"`:                           ":10: listen.addr: :400-500 overlaps :443 on line 4",
		tcp + `[[listen.rule]]`:                             ":7: listen.rule: has no destination",
		tcp + `rule = { to = "q" }`:                         `:7: listen.rule.to: there is no pool "q"`,
		tcp + `rule = { to = "p", refuse = true }`:          "keep one of the two",
		tcp + `rule = { name = "~(?!a)", to = "p" }`:        "no lookaround",
		tcp + `rule = { name = [], to = "p" }`:              "nobody or everybody",
		tcp + `rule = { alpn = "h2,http/1.1", to = "p" }`:   "is several protocols",
		tcp + `rule = { tls_version = 1.3, to = "p" }`:      "in double quotes",
		tcp + `rule = { names = "a", to = "p" }`:            `did you mean "name"?`,
		udp + `rule = { name = "a", to = "p" }`:             "does not apply to a UDP listener",
		tcp + `udp_responses = 0`:                           `applies only with protocol = "udp"`,
		tcp + "[metrics]\nlisten = \"127.0.0.1:9000-9001\"": "is not a port",
	} {
		if _, err := Parse("test.toml", []byte(text)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestARuleThatCanNeverMatchIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"rule = [{ name = \"*.a\", to = \"p\" },\n{ name = \"b.a\", refuse = true }]": ":8: listen.rule: can never match: the rule on line 7",
		"rule = { sends = \"tls\", to = \"p\" }\nsni = { a = \"p\" }":                 `:8: listen.sni: "a" can never match`,
		`rule = { port = 80, to = "p" }`:                                              ":443 has none of its ports",
		`rule = { sends = "other", alpn = "h2", to = "p" }`:                           `only a client that sends "tls"`,
		`rule = [{ name = "b.a", refuse = true }, { name = "*.a", to = "p" }]`:        "[]",
	} {
		if got := fmt.Sprint(mustParse(t, tcp+text).Warnings); !strings.Contains(got, want) {
			t.Errorf("%s\n got %s\nwant %s", text, got, want)
		}
	}
}

func TestIPv6ClientsNeedABackendOfTheirFamily(t *testing.T) {
	const other = "\n[pool.q]\nbackends = \"[::1]:80\""
	for text, faults := range map[string]int{
		tcp: 1,
		udp: 1,
		strings.Replace(tcp, ":443", "[::]:443", 1):                                           1,
		tcp + `rule = { client = "2001:db8::/32", to = "q" }` + other:                         1,
		strings.Replace(tcp, ":443", "0.0.0.0:443", 1):                                        0,
		backends(`["127.0.0.1:80", "[::1]:80"]`):                                              0,
		backends(`"app.internal:80"`):                                                         0,
		pool(`source = "proxy-v2"`):                                                           0,
		pool(`fallback = "q"`) + other:                                                        0,
		tcp + `allow = "10.0.0.0/8"`:                                                          0,
		tcp + `deny = "::/0"`:                                                                 0,
		tcp + `rule = { client = "::/0", to = "q" }` + other:                                  0,
		strings.Replace(tcp, `"tcp"`, `"mtproto"`, 1) + "[mtproto]\ndomain = \"example.org\"": 0,
	} {
		if got := mustParse(t, text).Faults; len(got) != faults {
			t.Errorf("%s\n got %v, want %d", text, got, faults)
		}
	}
}
