package config

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"mmgate/balancer"
	"mmgate/gateway/internal/fleet"
	"mmgate/gateway/internal/logs"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/resolver"
	"mmgate/gateway/internal/telegram"
	"mmgate/gateway/internal/telegram/egress"
	"mmgate/gateway/internal/telegram/middle"
	"mmgate/gateway/internal/upstream"
)

const (
	someSecret = "00112233445566778899aabbccddeeff"
	// tcp is a whole config of six lines, whose last table is the listener.
	tcp = "[pool.p]\nbackends = [\"127.0.0.1:80\"]\n[[listen]]\naddr = \":443\"\nprotocol = \"tcp\"\nto = \"p\"\n"
	// proxy is a whole config of four lines, whose last table is [mtproto].
	proxy = "[[listen]]\naddr = \":443\"\n[mtproto]\ndomain = \"example.org\"\n"
)

func mustParse(t *testing.T, text string) *Config {
	t.Helper()
	cfg, err := Parse("/etc/gate/test.toml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func writeFile(t *testing.T, path, content string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func same(t *testing.T, what string, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func prefixes(texts ...string) []netip.Prefix {
	var list []netip.Prefix
	for _, text := range texts {
		list = append(list, netip.MustParsePrefix(text))
	}
	return list
}

func endpoint(text string) Endpoint {
	addr := netip.MustParseAddrPort(text)
	return Endpoint{Addr: addr, Port: addr.Port()}
}

func TestDefaults(t *testing.T) {
	want := Default()
	want.Path = "/etc/gate/test.toml"
	want.Listeners = []Listener{{
		Addr: ListenAddr{Port: 443}, Protocol: ProtocolMTProto, To: ToTelegram,
		FirstByteTimeout: 2 * time.Minute, HandshakeTimeout: 10 * time.Second, Keepalive: time.Minute,
		HalfClose: true, Gather: true, CongestionControl: "bbr",
	}}
	want.MTProto.Domain, want.MTProto.PublicPort = "example.org", 443
	want.MTProto.Mask = Endpoint{Host: "example.org", Port: 443}
	want.Telegram.Middle.Enabled = true
	same(t, "config", mustParse(t, proxy), want)

	udp := mustParse(t, strings.Replace(tcp, "tcp", "udp", 1))
	same(t, "a UDP flow's idle timeout", udp.Listeners[0].IdleTimeout, time.Minute)
	same(t, "an empty mask is none", mustParse(t, proxy+`mask = ""`).MTProto.Mask.IsZero(), true)
}

func loadFull(t *testing.T) (cfg *Config, dir string) {
	t.Helper()
	cfg, err := Load("testdata/full.toml")
	if err != nil {
		t.Fatal(err)
	}
	dir, _ = filepath.Abs("testdata")
	return cfg, dir
}

func TestStreamKeysArriveParsed(t *testing.T) {
	cfg, dir := loadFull(t)
	same(t, "top", []any{cfg.StateDir, cfg.Routing, cfg.Mark, cfg.Loops, cfg.DrainTimeout, cfg.UpgradeTimeout, cfg.Log},
		[]any{dir + "/state", RoutingOff, uint32(16), 3, time.Duration(0), 48 * time.Hour, Log{slog.LevelWarn, logs.JSON}})
	same(t, "listener", cfg.Listeners[1], Listener{
		HalfClose: true, Gather: true, CongestionControl: "cubic",
		Addr: ListenAddr{IP: netip.IPv6Unspecified(), Port: 8443}, Protocol: ProtocolTCP, To: "web",
		ProxyProtocol: prefixes("10.0.0.0/8"),
		SNI:           map[string]string{"*.example.org": "web", "xn--e1afmkfd.example": "web"},
		Allow:         prefixes("192.0.2.0/24", "198.51.100.7/32", "2001:db8::/32"), AllowFile: dir + "/subnets.txt",
		Deny:          prefixes("192.0.2.9/32"),
		MaxConnsPerIP: 4, MaxRatePerIP: 5, RateUp: 1_500_000, RateDown: 4096,
		FirstByteTimeout: 90 * time.Second, HandshakeTimeout: 500 * time.Millisecond, IdleTimeout: time.Hour,
		AccessLog: dir + "/access.log", Transparent: true,
		AllowedDestinations: []Destination{{netip.MustParsePrefix("10.1.0.0/16"), 8000, 8099}},
	})
	rekey, _ := parseSecret(someSecret)
	same(t, "pool", cfg.Pools["workers"], &Pool{
		Source: SourceProxyV2, Rekey: &rekey, Fallback: ToTelegram, ConnectTimeout: time.Second, Health: HealthTCP,
		Spec: upstream.Spec{
			Name: "workers", Policy: balancer.HashUser, ResolveInterval: 6 * time.Second,
			Check: upstream.Check{Interval: 4 * time.Second, Timeout: 5 * time.Second, Rise: 1, Fall: 1},
			Backends: []Backend{
				{Endpoint: endpoint("127.0.0.1:8080"), Weight: 1, MaxFails: 3, FailTimeout: 7 * time.Second},
				{Endpoint: Endpoint{Host: "worker_2", Port: 8081}, Weight: 2, Backup: true, MaxConns: 9, FailTimeout: 8 * time.Second},
				{Endpoint: Endpoint{Unix: dir + "/w.sock"}, Weight: 1, MaxFails: 3, FailTimeout: 7 * time.Second},
			},
		},
	})
}

func TestTelegramAndServiceKeysArriveParsed(t *testing.T) {
	cfg, dir := loadFull(t)
	key, _ := parseSecret(someSecret)
	same(t, "mtproto", cfg.MTProto, MTProto{
		Modes: mtproto.Secure | mtproto.TLS, Domain: "example.org", Domains: []string{"old.example"},
		Mask: endpoint("127.0.0.1:444"), MaskSource: SourceProxyV1, MaskGroup: mtproto.MLKEM, PublicHost: "2001:db8::5", PublicPort: 10443,
		Clock: mtproto.Window{Ahead: time.Minute, Behind: 2 * time.Minute},
	})
	same(t, "users", cfg.Users, Users{
		Files: []string{dir + "/config8080.py", "/srv/config.py"}, Python: "/usr/bin/python3",
		Secrets: []NamedSecret{{"zoe", key}, {"Анна", Secret{15: 1}}},
	})
	socks, _ := egress.ParseSOCKS5("socks5://user:swordfish@127.0.0.1:1080")
	same(t, "ad tag", cfg.Telegram.AdTag, &key)
	same(t, "middle proxies", cfg.Telegram.Middle, middle.Options{
		Enabled: true, Eager: true, StateDir: cfg.StateDir, STUN: cfg.STUN,
		PublicIP: netip.MustParseAddr("203.0.113.5"), PublicIPv6: netip.MustParseAddr("2001:db8::5"),
		List: dir + "/proxy-multi.conf", ListV6: "https://lists.example/v6", Secret: "/etc/proxy-secret",
		Ways: []egress.Way{{SOCKS5: socks}}, DirectLinks: true, Prefer: telegram.IPv6, Links: 2,
	})
	same(t, "DCs", cfg.Telegram.DCs, telegram.Options{
		Prefer: telegram.IPv6, Overrides: map[int][]netip.AddrPort{-203: {netip.MustParseAddrPort("192.0.2.1:443")}},
	})
	loopback := netip.MustParseAddr("127.0.0.1")
	same(t, "services", []any{cfg.Admin, cfg.Metrics, cfg.Verify}, []any{
		Admin{Listen: ListenAddr{IP: loopback, Port: 9091}, Token: "swordfish-swordfish"}, Metrics{Listen: ListenAddr{IP: loopback, Port: 9090}}, Verify{Listen: ListenAddr{IP: loopback, Port: 9999}},
	})
	same(t, "fleet", cfg.Fleet, fleet.Options{
		URL: "rediss://:swordfish@10.0.0.2:6379/0", Name: "edge-1", Prefix: "shop", ReplayWait: 20 * time.Millisecond, CAFile: dir + "/ca.pem",
	})
	same(t, "limits", cfg.Limits, Limits{1, 2, 2048, 3, 1e6, 4, 6, 64 << 20})
	same(t, "scan", cfg.Scan, resolver.Options{Kernel: "portable", Hints: 5, Queue: 7, Workers: 3})
}

func TestPrintingAConfigShowsNoSecret(t *testing.T) {
	cfg, _ := loadFull(t)
	var out bytes.Buffer
	for _, v := range []any{*cfg, *cfg.Pools["workers"]} {
		fmt.Fprintf(&out, "%v %+v %#v %x %s", v, v, v, v, v)
		slog.New(slog.NewTextHandler(&out, nil)).Info("", "config", v)
		if err := json.NewEncoder(&out).Encode(v); err != nil {
			t.Fatal(err)
		}
	}
	for _, leak := range []string{"swordfish", "aabbcc", "170 187", "170,187", "0xaa, 0xbb"} {
		if strings.Contains(out.String(), leak) {
			t.Errorf("the output has %q", leak)
		}
	}
}

func TestFilesAsEditorsSaveThem(t *testing.T) {
	var utf16 strings.Builder
	for _, c := range []byte(tcp) {
		utf16.Write([]byte{c, 0})
	}
	for name, content := range map[string]string{
		"CRLF":           strings.ReplaceAll(tcp, "\n", "\r\n"),
		"BOM":            "\ufeff" + tcp,
		"UTF-16":         "\xff\xfe" + utf16.String(),
		"CP1251 comment": "# \xef\xee\xf0\xf2\n" + tcp,
		"lone [listen]":  strings.Replace(tcp, "[[listen]]", "[listen]", 1),
	} {
		cfg, err := Load(writeFile(t, filepath.Join(t.TempDir(), "a.toml"), content))
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		same(t, name, cfg.Listeners, mustParse(t, tcp).Listeners)
	}
}

func TestUnusableFiles(t *testing.T) {
	dir := t.TempDir()
	for path, want := range map[string]string{
		dir + "/none.toml": "mmgate init",
		dir:                "is a directory",
		writeFile(t, dir+"/big.toml", strings.Repeat("#", MaxFileSize+1)): "larger than 4 MiB",
		writeFile(t, dir+"/open.toml", "a = "+strings.Repeat("[", 1<<14)): "open.toml:1: not valid TOML",
	} {
		if _, err := Load(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %.200v, want %q", path, err, want)
		}
	}
}

func TestMetricsOffLoopbackLoadOnceTheOperatorHasChosen(t *testing.T) {
	for _, choice := range []string{"per_user = false", "per_user = true", `token = "` + someSecret + `"`} {
		mustParse(t, tcp+"[metrics]\nlisten = \"10.0.0.1:9090\"\n"+choice)
	}
}

func TestSTUNServers(t *testing.T) {
	same(t, "servers", mustParse(t, `stun = ["stun:STUN.example.org:3478", "[2001:db8::1]:19302"]`+"\n"+tcp).STUN,
		[]string{"stun.example.org:3478", "[2001:db8::1]:19302"})
	same(t, "an empty list", len(mustParse(t, "stun = []\n"+tcp).STUN), 0)
}

func TestWarnings(t *testing.T) {
	for text, want := range map[string]string{
		tcp + `proxy_protocol = "0.0.0.0/0"`:                    ":7: listen.proxy_protocol: trusts every sender",
		tcp + "[pool.spare]\nbackends = \"127.0.0.1:1\"":        ":7: pool.spare: no listener leads",
		tcp + "[metrics]\nlisten = \":9090\"\nper_user = false": ":8: metrics.listen: may be open to the internet",
		proxy + `mask_source = "proxy-v1"`:                      ":5: mtproto.mask_source: suits only",
	} {
		if got := mustParse(t, text).Warnings; len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	path := writeFile(t, t.TempDir()+"/a.toml", proxy+"[users.secrets]\na = \""+someSecret+"\"")
	for mode, warnings := range map[os.FileMode]int{0o640: 0, 0o644: 1} {
		if err := os.Chmod(path, mode); err != nil {
			t.Fatal(err)
		}
		if cfg, err := Load(path); err != nil || len(cfg.Warnings) != warnings {
			t.Errorf("mode %o: got %+v, %v; want %d warnings", mode, cfg, err, warnings)
		}
	}
}
