package nginx

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mmgate/gateway/internal/config"
)

func TestWholeConfig(t *testing.T) {
	got, _, err := Import("testdata/nginx.conf", "/var/lib/mmgate")
	if err != nil {
		t.Fatal(err)
	}
	if want, err := os.ReadFile("testdata/mmgate.toml"); err != nil || string(got) != string(want) {
		t.Errorf("the import differs from testdata/mmgate.toml (%v):\n%s", err, got)
	}
}

// stream returns a config with outer on line 2, and inner on line 4 in a server.
func stream(outer, inner string) string {
	return fmt.Sprintf("stream {\n%s\nserver { listen 1000; proxy_pass 127.0.0.1:2000;\n%s\n}}", outer, inner)
}

// routed returns a config that routes by name, with entries on line 2.
func routed(entries string) string {
	return "stream { map $ssl_preread_server_name $to {\n" + entries + "\n} server { listen 1000; ssl_preread on; proxy_pass $to; }}"
}

func importText(t *testing.T, text string) (toml, notes string, err error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "nginx.conf")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	out, list, err := Import(path, "state")
	return string(out), strings.Join(list, "\n"), err
}

var refusals = []struct{ text, want string }{
	{"http { }", "has no stream server"},
	{stream("", "}}"), `:5: unexpected "}"`},
	{"stream {\nserver {\n}", `:1: this block lacks its "}"`},
	{stream("", "deny all"), `:4: this directive lacks its ";"`},
	{stream("", "return 'a;"), ":4: this quote is never closed"},
	{strings.Repeat("a {", 100), "nest more than"},
	{stream("", "proxy_timeout 1s\ndeny all;"), ":4: proxy_timeout: has the wrong number of arguments"},
	{stream("", "proxy_buffer_size 1k\ndeny all;"), ":4: proxy_buffer_size: may guard access"},
	{stream("include nginx.conf;", ""), "includes itself"},
	{stream("", "include blocked.conf;"), ":4: include: open "},
	{stream("", "deny example.org;"), `:4: deny: "example.org" is not a subnet`},
	{stream("", "allow ::ffff:10.0.0.0/104;"), ":4: allow: nginx seldom applies"},
	{stream("js_access main.check;", ""), ":2: js_access: may guard access"},
	{stream("", "preread_by_lua_block { if x then ngx.exit(1) end }"), ":4: preread_by_lua_block: may guard access"},
	{stream("", "ssl_verify_client on;"), ":4: ssl_verify_client: may guard access"},
	{stream("", "listen 1001 ssl;"), ":4: listen: mmgate does not terminate TLS"},
	{stream("", "proxy_ssl on;"), ":4: proxy_ssl: mmgate does not speak TLS"},
	{stream("limit_conn_zone $server_port zone=z:1m;", "limit_conn z 5;"), ":4: limit_conn: counts by $server_port"},
	{stream("deny 10.0.0.1;", "listen 1001 proxy_protocol;"), ":4: listen: without set_real_ip_from"},
	{stream("", "listen 10.0.0.1:1000;"), ":4: listen: listen.addr: 10.0.0.1:1000 overlaps"},
	{stream("", "listen 1-65535;"), ":4: listen: makes more than 1024 listeners"},
	{stream("", "proxy_timeout soon;"), `:4: proxy_timeout: "soon" is not a time`},
	{stream("", "proxy_upload_rate $rate;"), `:4: proxy_upload_rate: "$rate" is not a fixed size`},
	{stream("geo $to { default a:1; } server { listen 1; proxy_pass $to; }", ""), ":2: proxy_pass: mmgate can follow a variable only"},
	{stream("upstream u { server a:1 down; } server { listen 1; proxy_pass u; }", ""), ":2: upstream: pool.u.backends: a pool needs a backend"},
	{routed(`~^a\. a:1;`), "matches no regular expressions"},
	{routed(`a.example ""; default a:1;`), ":2: a.example: refuses this name"},
	{routed(`"" ""; default a:1;`), "cannot serve only one of"},
	{routed(`a.example nowhere;`), `"nowhere" is neither an upstream`},
}

func TestWhatCannotBeHonouredSafelyIsAnError(t *testing.T) {
	for _, r := range refusals {
		if toml, _, err := importText(t, r.text); toml != "" || !strings.Contains(fmt.Sprint(err), r.want) {
			t.Errorf("%s\n got %v\nwant %s", r.text, err, r.want)
		}
	}
}

var conversions = []struct{ text, line, note string }{
	{stream("", ""), `balance = "round-robin"` + "\n" + `source = "gateway"` + "\n" + `connect_timeout = "1m"`, ""},
	{stream("", ""), `idle_timeout = "10m"`, ""},
	{stream("proxy_timeout 1s;", `proxy_timeout "1d 2h";`), `idle_timeout = "26h"`, ""},
	{stream("deny all;", "deny 10.0.0.1;"), `deny = ["10.0.0.1/32"]`, ""},
	{stream("", "deny all;"), `deny = ["0.0.0.0/0", "::/0"]`, ""},
	{stream("", "listen [::]:1 ipv6only=off; allow 2001:db8::/32; deny ::/0;"), "addr = \":1\"\n" + `protocol = "tcp"` + "\n" + `to = "127_0_0_1_2000"` + "\n" + `allow = ["2001:db8::/32"]`, ""},
	{stream("", "listen 1 proxy_protocol; proxy_bind $proxy_protocol_addr transparent;"), `source = "transparent"`, ""},
	{stream("", "proxy_bind 10.0.0.1;"), `source = "gateway"`, ":4: proxy_bind: is left out"},
	{stream("", "frobnicate 1;"), "# ", ":4: frobnicate: is left out"},
	{stream("server { listen 1; return hello; }", ""), `addr = "0.0.0.0:1000"`, ":2: return: "},
	{stream("include rules/*.conf;", ""), "# ", ":2: include: rules/*.conf matches no file"},
	{stream("", "access_log /dev/stdout main;"), `access_log = "stdout"`, ":4: access_log: "},
	{stream("upstream u { hash $remote_addr consistent; server a:1; server a:1; } server { listen 1; proxy_pass U; }", ""), `{ addr = "a:1", weight = 2 }]` + "\n" + `balance = "hash-ip"`, "listed twice"},
	{"server { listen 1; proxy_pass a:1; }", `to = "a_1"`, "no stream block around it"},
	{routed(`*.example.org a:1; b.example a:1;`), "[listen.sni]\n\"b.example\" = \"a_1\"\n\n", "nginx never matches it either"},
	{routed(`"" ssh:22; default web:443;`), `"*" = "web_443"`, "only clients that do not speak TLS"},
}

func TestConversions(t *testing.T) {
	for _, c := range conversions {
		toml, notes, err := importText(t, c.text)
		if err != nil || !strings.Contains(toml, c.line) || !strings.Contains(notes, c.note) || c.note == "" && notes != "" {
			t.Errorf("%s\n got %v, notes %q and\n%s\nwant %s, and the note %q", c.text, err, notes, toml, c.line, c.note)
		}
	}
}

func FuzzImport(f *testing.F) {
	for _, r := range refusals {
		f.Add(r.text)
	}
	for _, c := range conversions {
		f.Add(c.text)
	}
	f.Add(stream("", "\"a\\n[[listen]]\" 1; access_log 'a\"\\n\x1b';"))
	f.Fuzz(func(t *testing.T, text string) {
		top, err := parse("nginx.conf", text)
		if err != nil {
			return
		}
		c := newConverter("nginx.conf")
		toml, _, err := c.convert(top, "state")
		if err != nil {
			if strings.Contains(err.Error(), "not valid TOML") {
				t.Errorf("text broke out of its quotes: %v", err)
			}
			return
		}
		if cfg, err := config.Parse("mmgate.toml", toml); err != nil || len(cfg.Listeners) != len(c.listeners) {
			t.Errorf("the output does not load as its %d listeners: %v\n%s", len(c.listeners), err, toml)
		}
	})
}
