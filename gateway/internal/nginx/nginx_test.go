package nginx

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"mmgate/gateway/internal/config"
)

func TestWholeConfig(t *testing.T) {
	got, err := Import("testdata/nginx.conf", Options{StateDir: "/var/lib/mmgate", LogDir: "/var/log/mmgate"})
	if err != nil {
		t.Fatal(err)
	}
	if want, err := os.ReadFile("testdata/mmgate.toml"); err != nil || string(got.TOML) != string(want) {
		t.Errorf("the import differs from testdata/mmgate.toml (%v):\n%s", err, got.TOML)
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

// secured returns a config that terminates TLS, with inner on line 2.
func secured(inner string) string {
	return "stream { server { listen 1000 ssl; ssl_certificate /a.pem; ssl_certificate_key /a.key; proxy_pass 127.0.0.1:2000;\n" + inner + "\n}}"
}

// passed returns a config with one server, and declarations on line 2.
func passed(declarations, listen, target string) string {
	return fmt.Sprintf("stream {\n%s\nserver { listen %s; proxy_pass %s; }}", declarations, listen, target)
}

func importText(t *testing.T, text string, partial bool) (Result, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "nginx.conf")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Import(path, Options{StateDir: "state", Partial: partial})
}

var refusals = []struct{ text, want string }{
	{"# edge\rstream { }\r", "lines end in CR alone"},
	{"http { }", "has no stream server"},
	{stream("", "}}"), `:5: unexpected "}"`},
	{"stream {\nserver {\n}", `:1: this block lacks its "}"`},
	{stream("", "deny all"), `:4: this directive lacks its ";"`},
	{stream("", "return 'a;"), ":4: this quote is never closed"},
	{strings.Repeat("a {", 100), "nest more than"},
	{stream("", "proxy_timeout 1s\ndeny all;"), ":4: proxy_timeout: has the wrong number of arguments"},
	{stream("include nginx.conf;", ""), "includes itself"},
	{stream("", "include blocked.conf;"), ":4: include: open "},
	{stream("", "deny example.org;"), `:4: deny: "example.org" is not a subnet`},
	{stream("", "allow ::ffff:10.0.0.0/104;"), ":4: allow: nginx seldom applies"},
	{stream("limit_conn_zone $server_port zone=z:1m;", "limit_conn z 5;"), ":4: limit_conn: counts by $server_port"},
	{stream("deny 10.0.0.1;", "listen 1001 proxy_protocol;"), ":4: listen: without set_real_ip_from"},
	{stream("", "proxy_timeout soon;"), `:4: proxy_timeout: "soon" is not a time`},
	{stream("", "proxy_buffer_size 1k\ndeny all;"), ":4: proxy_buffer_size: may guard access"},
	{stream("", "proxy_buffer_size 1k\nproxy_protocol on;"), ":4: proxy_buffer_size: has the wrong number"},
	{stream("js_access main.check;", ""), ":2: js_access: mmgate runs no scripts"},
	{stream("js_import main.js;", ""), ":2: js_import: mmgate runs no scripts"},
	{stream("", "preread_by_lua_block { if x then ngx.exit(1) end }"), ":4: preread_by_lua_block: mmgate runs no scripts"},
	{stream("geoip2 /db.mmdb { $country country iso_code; }", ""), ":2: geoip2: mmgate does not route by GeoIP"},
	{stream("", "location / { }"), ":4: location: belongs with nginx's HTTP module"},
	{stream("", "listen 1001 ssl;"), ":4: listen: ssl needs an ssl_certificate"},
	{stream("", "listen 999-1001;"), ":4: listen: listen.addr: 0.0.0.0:999-1001 overlaps"},
	{stream("", "proxy_upload_rate $rate;"), ":4: proxy_upload_rate: mmgate cannot follow $rate"},
	{stream("geo $rate { default 1k; 10.0.0.0/8 0; }", "proxy_upload_rate $rate;"), ":4: proxy_upload_rate: $rate differs from client to client"},
	{stream("", "proxy_ssl on; proxy_ssl_verify on;"), ":4: proxy_ssl_verify: needs proxy_ssl_trusted_certificate"},
	{stream("", "listen [::]:1 ipv6only=off; proxy_bind $remote_addr transparent;"), ":4: listen: IPv6 clients cannot be dialled transparently"},
	{secured("ssl_verify_client on;"), ":2: ssl_verify_client: needs ssl_client_certificate"},
	{secured("ssl_verify_client on; ssl_client_certificate /ca.pem; ssl_ocsp on;"), ":2: ssl_ocsp: mmgate asks no OCSP responder"},
	{secured("ssl_password_file /p;"), ":2: ssl_password_file: mmgate reads no encrypted key"},
	{secured("ssl_conf_command Options ServerPreference;"), ":2: ssl_conf_command: speaks to OpenSSL"},
	{secured("ssl_ciphers CAMELLIA;"), ":2: ssl_ciphers: allows no cipher"},
	{secured("} server { listen 1000; server_name b.example; ssl_verify_client on; ssl_client_certificate /ca.pem; proxy_pass b:1;"), ":2: server: asks for other client certificates"},
	{passed("", "2000-5000", "127.0.0.1:1$server_port"), ":3: listen: makes more than 1024 listeners"},
	{passed("split_clients $remote_addr $to { 50% a:1; * b:1; }", "1", "$to"), ":3: proxy_pass: mmgate cannot follow $to"},
	{passed("map $a $b { default 1; } map $b $a { default a:1; }", "1", "$a"), "depends on itself"},
	{passed(`map $remote_addr $to { ~7$ a:1; }`, "1", "$to"), "use geo instead of map"},
	{passed("geo $to { default a:1; 10.0.0.0/8 b:1; }", "1 proxy_protocol", "$to"), ":3: listen: without set_real_ip_from"},
	{passed("ssl_preread on;", "1; set $to $ssl_preread_server_name", "$to"), ":3: set: set runs before nginx has read the hello"},
	{passed("ssl_preread on;", "1", "$ssl_preread_server_name.internal:443"), "mmgate cannot build an address"},
	{routed(`~^(?!www) a:1;`), "have no lookaround"},
	{routed(`~^(.+)\.example$ $1:443;`), "mmgate cannot follow $1"},
	{routed(`~a $inner; } map $ssl_preread_server_name $inner { ~b a:1;`), "two different wildcards or regular expressions"},
}

func TestWhatCannotBeHonouredSafelyIsAnError(t *testing.T) {
	for _, r := range refusals {
		if got, err := importText(t, r.text, false); got.TOML != nil || !strings.Contains(fmt.Sprint(err), r.want) {
			t.Errorf("%s\n got %v\nwant %s", r.text, err, r.want)
		}
	}
}

func TestAKeyInTheConfigStaysOutOfMessages(t *testing.T) {
	_, err := importText(t, secured("ssl_certificate /b.pem; ssl_certificate_key data:TOPSECRET;"), false)
	if err == nil || strings.Contains(err.Error(), "TOPSECRET") {
		t.Errorf("got %v", err)
	}
}

// In lines, "|" stands for a line break. With no message the import says nothing at all.
var conversions = []struct{ text, lines, message string }{
	{stream("", ""), `balance = "round-robin"|source = "gateway"|connect_timeout = "1m"`, ""},
	{stream("", ""), `idle_timeout = "10m"|half_close = false`, ""},
	{stream("proxy_timeout 1s;", `proxy_timeout "1d 2h"; proxy_half_close on;`), `idle_timeout = "26h"||`, ""},
	{stream("deny all;", "deny 10.0.0.1;"), `deny = ["10.0.0.1/32"]`, ""},
	{stream("", "deny all;"), `deny = ["0.0.0.0/0", "::/0"]`, ""},
	{stream("", "listen [::]:1 ipv6only=off; allow 2001:db8::/32; deny ::/0;"), `addr = ":1"|protocol = "tcp"|to = "127_0_0_1_2000"|allow = ["2001:db8::/32"]`, ""},
	{stream("", "listen 1 proxy_protocol; proxy_bind $proxy_protocol_addr transparent;"), `source = "transparent"`, ""},
	{stream("", "listen 1 proxy_protocol; set_real_ip_from 10.0.0.0/8;"), `require_proxy_protocol = true`, "warning: :4: listen: nginx serves a sender outside"},
	{stream("", "listen [::]:1; proxy_bind $remote_addr transparent;"), `[[listen.rule]]|refuse = true`, "warning: :4: listen: neither nginx nor mmgate"},
	{stream("", "listen 1 proxy_protocol; set_real_ip_from 0.0.0.0/0; proxy_protocol on;"), `source = "proxy-v1"`, "warning: :4: proxy_protocol: mmgate passes on the destination"},
	{stream("", "proxy_bind 10.0.0.1;"), `source = "gateway"|from = "10.0.0.1"`, ""},
	{stream("", "proxy_bind 10.0.0.1 transparent;"), `source = "gateway"|connect`, "warning: :4: proxy_bind: is left out"},
	{stream("", "frobnicate 1;"), "# ", "warning: :4: frobnicate: is left out"},
	{stream("", "proxy_buffer_size 1k;"), "# ", "note: :4: proxy_buffer_size: is left out"},
	{stream("server { listen 1; return hello; }", ""), `addr = "0.0.0.0:1000"`, "warning: :2: return: "},
	{stream(`server { listen 1; return ""; }`, ""), `[[listen.rule]]|refuse = true`, ""},
	{stream("include rules/*.conf;", ""), "# ", "note: :2: include: rules/*.conf matches no file"},
	{stream("", "access_log /dev/stdout main;"), `access_log = "stdout"`, "note: :4: access_log: "},
	{stream("", "access_log syslog:server=10.0.0.1 main;"), `access_log = "syslog:server=10.0.0.1,tag=nginx"`, "note: :4: access_log: "},
	{stream("", "access_log /a.log main if=$x;"), `access_log = "/a.log"`, "warning: :4: access_log: its condition"},
	{stream("", "proxy_next_upstream off;"), `max_tries = 1`, ""},
	{stream("", "proxy_next_upstream_tries 3; proxy_next_upstream_timeout 5;"), `max_tries = 3|retry_timeout = "5s"`, ""},
	{stream("proxy_responses 0; proxy_requests 2;", "listen 53 udp;"), `udp_requests = 2|udp_responses = 0`, ""},
	{stream("limit_conn_zone $binary_remote_addr zone=z:1m; limit_conn z 5;", "listen 1;"), `limit_zone = "z"`, ""},
	{stream("limit_conn_zone $remote_addr$server_port zone=z:1m; limit_conn z 5;", "listen 1;"), `max_conns_per_ip = 5|idle_timeout = "10m"|half_close = false||`, ""},
	{"server { listen 1; proxy_pass a:1; }", `to = "a_1"`, "no stream block around it"},

	{passed("upstream u { hash $remote_addr consistent; server a:1; server a:1; }", "1", "U"), `{ addr = "a:1", weight = 2 }]|balance = "hash-ip"`, "listed twice"},
	{passed("upstream u { hash $remote_addr consistent; server A.example:1; server b:1; }", "1", "u"), `backends = ["A.example:1", "b:1"]`, ""},
	{passed("upstream u { hash $remote_addr; server a:1; server b:1; }", "1", "u"), `balance = "hash-ip"`, "warning: :2: hash: "},
	{passed("upstream u { server a:1 down; }", "1", "u"), `refuse = true`, "note: :2: upstream: has no server that is up"},
	{"worker_processes 4;" + passed("upstream u { server a:1 max_conns=5; }", "1", "u"), `max_conns = 20`, "note: :2: upstream: has no zone"},
	{"worker_processes 4;" + passed("upstream u { zone u 1m; server a:1 max_conns=5; }", "1", "u"), `max_conns = 5`, ""},
	{passed("upstream u { server a:1 max_conns=5; } server { listen 2; proxy_protocol on; proxy_pass u; }", "1", "u"), `[pool.u-2]`, "warning: :2: upstream: becomes several pools"},
	{passed("resolver 10.0.0.53 valid=5s ipv6=off; upstream u { zone u 1m; server a:1 resolve; }", "1", "u"), `resolve_interval = "5s"|resolve_family = "ipv4"|resolver = ["10.0.0.53:53"]`, ""},
	{passed("", "2000-2999", "10.0.0.1:$server_port"), `backends = ["10.0.0.1:2000"]|keep_port = true`, ""},
	{passed("map $server_port $to { default 10.0.0.1:1; 2500 10.0.0.2:1; }", "2000-2999", "$to"), `addr = "0.0.0.0:2501-2999"|protocol = "tcp"|to = "10_0_0_1_1"`, ""},
	{passed(`map $server_port $to { ~^1(\d+)$ 10.0.0.1:$1; }`, "1443", "$to"), `backends = ["10.0.0.1:443"]`, ""},
	{passed("", "1; set $host a; set $host $host.example", "$host:1"), `backends = ["a.example:1"]`, "warning: :3: proxy_pass: with no resolver"},
	{passed("ssl_preread on; resolver [::1];", "1", "$ssl_preread_server_name:443"), `server_name_port = 443|allowed_addresses = ["0.0.0.0/0", "::/0"]|resolver = ["[::1]:53"]`, "note: :3: proxy_pass: lets clients reach any host"},
	{passed("ssl_preread on; upstream a.example { server a:1; }", "1", "$ssl_preread_server_name"), `[listen.sni]|"a.example" = "a_example"`, ""},

	{routed(`*.example.org 10.0.0.1:1; b.example 10.0.0.1:1;`), `[listen.sni]|"b.example" = "10_0_0_1_1"||`, "nginx never matches it either"},
	{routed(`"" 10.0.0.1:22; default 10.0.0.1:443;`), `sends = "other"|to = "10_0_0_1_22"|[[listen.rule]]|name = [""]`, ""},
	{routed(`a.example deny; default 10.0.0.1:1;`), `name = ["a.example"]|refuse = true`, `note: :2: a.example: "deny" is neither`},
	{passed(`ssl_preread on; map $ssl_preread_protocol $to { "" 10.0.0.1:22; default 10.0.0.1:443; }`, "1", "$to"), `[[listen.rule]]|sends = "tls"|to = "10_0_0_1_443"||`, ""},

	{secured(""), `tls = true|tls_certs = [{ cert = "/a.pem", key = "/a.key" }]|tls_session_timeout = "5m"`, ""},
	{secured("ssl_ciphers HIGH:!aNULL:!MD5; ssl_protocols TLSv1.3 TLSv1.2;"), `tls_versions = ["1.2", "1.3"]|tls_session`, ""},
	{secured("ssl_ciphers EECDH+AESGCM:EDH+AESGCM:!aECDSA:-AES128;"), `tls_ciphers = ["ECDHE-RSA-AES256-GCM-SHA384"]`, ""},
	{secured("ssl_ciphers AES128-SHA:ECDHE-RSA-AES256-SHA384;"), `tls_ciphers = ["AES128-SHA"]`, "warning: :2: ssl_ciphers: mmgate lacks ECDHE-RSA-AES256-SHA384"},
	{secured("ssl_ecdh_curve X25519:X448;"), `tls_groups = ["X25519"]`, "warning: :2: ssl_ecdh_curve: X448"},
	{secured("ssl_session_tickets off; ssl_session_cache shared:a:1m;"), `tls_session_tickets = false`, "warning: :2: ssl_session_cache: "},
	{secured("ssl_verify_client optional; ssl_client_certificate /ca.pem; ssl_crl /crl.pem;"), `tls_client_auth = "optional"|tls_client_ca = ["/ca.pem"]|tls_client_crl = "/crl.pem"`, ""},
	{secured("} server { listen 1000; server_name ~^b .b.example; proxy_pass b:1;"), `name = [".b.example", "~^b"]|to = "b_1"`, ""},
	{secured("} server { listen 1000; server_name b.example; proxy_timeout 1s; proxy_pass b:1;"), `"b.example" = "b_1"`, "warning: :2: server: gets the idle_timeout of the default server"},
	{stream("", "proxy_ssl on;"), `tls = true|tls_verify = false|tls_send_name = false`, ""},
	{passed("proxy_ssl on; proxy_ssl_server_name on; upstream db { server a:1; }", "1", "db"), `tls_send_name = true|tls_name = "db"`, ""},
}

var filePath = regexp.MustCompile(`(?m)^(note|warning): [^:]*`)

func messages(r Result) string {
	var text string
	for _, note := range r.Notes {
		text += "note: " + note + "\n"
	}
	for _, warning := range r.Warnings {
		text += "warning: " + warning + "\n"
	}
	return filePath.ReplaceAllString(text, "$1: ")
}

func TestConversions(t *testing.T) {
	for _, c := range conversions {
		got, err := importText(t, c.text, false)
		said, lines := messages(got), strings.ReplaceAll(c.lines, "|", "\n")
		if err != nil || !strings.Contains(string(got.TOML), lines) || !strings.Contains(said, c.message) || c.message == "" && said != "" {
			t.Errorf("%s\n got %v, %q and\n%s\nwant %s, and the message %q", c.text, err, said, got.TOML, lines, c.message)
		}
	}
}

func TestEverySuiteIsOneThatTheConfigKnows(t *testing.T) {
	for _, s := range slices.Concat(defaultSuites, weakSuites) {
		if _, err := config.ParseTLSCipher(s.name); err != nil {
			t.Error(err)
		}
	}
}

func TestPartialImport(t *testing.T) {
	const text = `stream {
    js_import main.js;
    limit_conn_zone $binary_remote_addr zone=z:1m;
    limit_conn z 5;
    upstream moved { server 10.0.0.1:1; }
    upstream kept { server 10.0.0.2:1; }
    upstream heavy { server 10.0.0.3:1 weight=5000; }
    server { listen 1; proxy_pass moved; }
    server {
        listen 2; # scripted
        js_access main.check;
        proxy_pass kept;
    }
    server { listen 10.0.0.9:2; proxy_pass 10.0.0.4:1; }
    server { listen 2 udp; proxy_pass moved; }
    server { listen 3; return hello; }
    server { listen 4; proxy_pass heavy; }
}
`
	if _, err := importText(t, text, false); !strings.Contains(fmt.Sprint(err), "--partial") {
		t.Errorf("the whole import does not point to --partial: %v", err)
	}
	got, err := importText(t, text, true)
	if err != nil {
		t.Fatal(err)
	}
	want := regexp.MustCompile(`(?m)^.*moved.*\n`).ReplaceAllString(text, "")
	if got.Stays != want {
		t.Errorf("this stays:\n%s\nwant:\n%s", got.Stays, want)
	}
	cfg, err := config.Parse("mmgate.toml", got.TOML)
	if err != nil || len(cfg.Listeners) != 2 || len(cfg.Pools) != 1 {
		t.Errorf("want two listeners and a pool (%v):\n%s", err, got.TOML)
	}
	for _, reason := range []string{":11: js_access: ", ":14: server: stays in nginx, as it shares a port", ":16: return: ", ":7: upstream: ", ":3: limit_conn_zone: is shared"} {
		if !strings.Contains(messages(got), reason) {
			t.Errorf("%q is not among:\n%s", reason, messages(got))
		}
	}
	if _, err := importText(t, stream("js_access main.check;", ""), true); !strings.Contains(fmt.Sprint(err), "no server is left") {
		t.Errorf("with a script that every server inherits: %v", err)
	}
}

func TestMapsThatMultiplyEndInAnError(t *testing.T) {
	declarations := "map $protocol $v0 { default a; }"
	for i := range 30 {
		declarations += fmt.Sprintf("map $protocol $v%d { default $v%d$v%[2]d; }", i+1, i)
	}
	if _, err := importText(t, passed(declarations, "1", "$v30"), false); !strings.Contains(fmt.Sprint(err), "too many cases") {
		t.Errorf("got %v", err)
	}
}

func FuzzImport(f *testing.F) {
	for _, r := range refusals {
		f.Add(r.text, true)
	}
	for _, c := range conversions {
		f.Add(c.text, false)
	}
	f.Add(stream("", "\"a\\n[[listen]]\" 1; access_log 'a\"\\n\x1b';"), false)
	f.Fuzz(func(t *testing.T, text string, partial bool) {
		top, err := parse("nginx.conf", text)
		if err != nil {
			return
		}
		in := input{Options: Options{StateDir: "state", Partial: partial}, path: "nginx.conf", top: top}
		got, err := in.convert()
		if err != nil {
			if strings.Contains(err.Error(), "not valid TOML") {
				t.Errorf("text broke out of its quotes: %v", err)
			}
			return
		}
		if cfg, err := config.Parse("mmgate.toml", got.TOML); err != nil || len(cfg.Faults) > 0 {
			t.Errorf("the output does not pass: %v\n%s", err, got.TOML)
		}
		if _, err := parse("stays.conf", got.Stays); err != nil {
			t.Errorf("what stays does not parse: %v\n%s", err, got.Stays)
		}
	})
}
