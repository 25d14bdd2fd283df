package starter

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/pyconfig"
	"mmgate/gateway/internal/users/record"
)

const alice = `USERS = {"alice": "00112233445566778899aabbccddeeff"}` + "\n"

const (
	tag   = "000102030405060708090a0b0c0d0e0f"
	socks = "SOCKS5_HOST = '10.0.0.1'\nSOCKS5_PORT = 1080\nSOCKS5_USER = 'u'\nSOCKS5_PASS = 'p\"'\n"
)

// onLoopback keeps a worker from being warned of as open.
const onLoopback = "LISTEN_ADDR_IPV4 = '127.0.0.1'\nLISTEN_ADDR_IPV6 = '::1'\n"

func putFile(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// plan is Plan for workers that have alice as their user, and these settings.
func plan(t *testing.T, o Options, settings ...string) (*Result, error) {
	t.Helper()
	dir := t.TempDir()
	putFile(t, dir, "mtprotoproxy.py", "")
	var paths []string
	for i, text := range settings {
		paths = append(paths, putFile(t, dir, fmt.Sprintf("w%d.py", i), fmt.Sprintf("%s%sPORT = %d\n%s\n", alice, onLoopback, 8080+i, text)))
	}
	o.Path, o.StateDir = filepath.Join(dir, "mmgate.toml"), "state"
	if o.Mode == Rekey {
		o.Python = "/usr/bin/python3"
	}
	return Plan(t.Context(), o, paths)
}

// write returns the config and the warnings, for port 8989.
func write(t *testing.T, o Options, settings ...string) (toml, warnings string, err error) {
	t.Helper()
	o.Listen = ":8989"
	r, err := plan(t, o, settings...)
	if err != nil {
		return "", "", err
	}
	return string(r.Config), strings.Join(r.Warnings, "\n"), nil
}

// everything returns all that init would write and print.
func everything(t *testing.T, o Options, settings ...string) string {
	t.Helper()
	r, err := plan(t, o, settings...)
	if err != nil {
		t.Fatal(err)
	}
	text := string(r.Config) + strings.Join(append(r.Notes, r.Warnings...), "\n")
	for _, f := range r.Files {
		text += "\n" + filepath.Base(f.Path) + ":\n" + string(f.Content)
	}
	return text
}

// lacksPython records a skip for one row of a table, so that the other rows still run.
func lacksPython(t *testing.T) bool {
	_, err := exec.LookPath("python3")
	if err != nil {
		t.Run("a program", func(t *testing.T) { t.Skip("python3 is missing: apt-get install python3") })
	}
	return err != nil
}

func wantAll(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("there is no %q in:\n%s", part, text)
		}
	}
}

func TestFreshConfigHasOneUserWithASecretOfItsOwn(t *testing.T) {
	const name = "Анна \"x\"\n[admin]"
	var secrets []config.Secret
	for range 2 {
		toml, _, err := write(t, Options{User: name, Domain: "example.org"})
		if err != nil {
			t.Fatal(err)
		}
		cfg, err := config.Parse("mmgate.toml", []byte(toml))
		if err != nil || len(cfg.Users.Secrets) != 1 || cfg.Users.Secrets[0].Name != name || cfg.MTProto.Domain != "example.org" || len(cfg.MTProto.Domains) > 0 {
			t.Fatalf("%v:\n%s", err, toml)
		}
		secrets = append(secrets, cfg.Users.Secrets[0].Secret)
	}
	if secrets[0] == secrets[1] {
		t.Error("two configs got one secret")
	}
}

func TestWorkersSettingsCarryOver(t *testing.T) {
	for _, c := range []struct {
		options    Options
		settings   []string
		line, note string
	}{
		{Options{}, []string{"", "del LISTEN_ADDR_IPV4\ndel LISTEN_ADDR_IPV6"}, `backends = ["127.0.0.1:8080", "[::1]:8080", "127.0.0.1:8081", "[::1]:8081"]`, "w1.py, and `mmgate doctor` fails"},
		{Options{}, []string{"", ""}, `files = ["w0.py", "w1.py"]`, ""},
		{Options{}, []string{"LISTEN_ADDR_IPV4 = '10.0.0.2'\nLISTEN_ADDR_IPV6 = None"}, `backends = ["10.0.0.2:8080"]`, "go round"},
		{Options{}, []string{"PROXY_PROTOCOL = True"}, `backends = ["127.0.0.1:8080"]` + "\n" + `source = "proxy-v2"`, ""},
		{Options{}, []string{"PROXY_PROTOCOL = True\nLISTEN_ADDR_IPV4 = LISTEN_ADDR_IPV6 = ''\nLISTEN_UNIX_SOCK = '/run/w.sock'"}, `["unix:/run/w.sock"]`, ""},
		{Options{}, []string{"MASK = False"}, `mask = ""`, ""},
		{Options{}, []string{"MASK_HOST = '127.0.0.1'\nMASK_PORT = 8443"}, `mask = "127.0.0.1:8443"`, ""},
		{Options{}, []string{"MY_DOMAIN = 'proxy.example'"}, `public_host = "proxy.example"`, ""},
		{Options{}, []string{"TLS_DOMAIN = 'a.example'", "TLS_DOMAIN = 'b.example'"}, `domains = ["b.example"]`, ""},
		{Options{Domain: "new.example"}, []string{"TLS_DOMAIN = 'a.example'"}, `domains = ["a.example"]`, ""},
		{Options{}, []string{"", "MODES = {'tls': True}"}, `modes = ["tls"]`, "differ in MODES"},
		{Options{Mode: Direct}, []string{"MODES = {'secure': True}", "MODES = {'tls': True}"}, `modes = ["secure", "tls"]`, ""},
		{Options{}, []string{"AD_TAG = '" + tag + "'"}, "\nad_tag = \"" + tag, ""},
		{Options{Mode: Direct}, []string{"AD_TAG = '" + tag + "'\nUSE_MIDDLE_PROXY = False"}, "\n# ad_tag", ""},
		{Options{Mode: Direct}, []string{"AD_TAG = '" + tag + "'\n" + socks}, "# off, as in the workers\n" + `socks5 = "socks5://u:p%22@10.0.0.1:1080"`, ""},
		{Options{}, []string{"", "IGNORE_TIME_SKEW = True"}, "ignore_time_skew = true", ""},
		{Options{Mode: Direct}, []string{"PREFER_IPV6 = False"}, `prefer = "ipv4"`, ""},
		{Options{Mode: Direct}, []string{"CLIENT_KEEPALIVE = 10 * 60"}, `keepalive = "600s"`, ""},
		{Options{Mode: Direct}, []string{"CLIENT_HANDSHAKE_TIMEOUT = 7.5"}, `handshake_timeout = "7.5s"`, ""},
		{Options{Mode: Direct}, []string{"TG_READ_TIMEOUT = 5\nFORKED = {}"}, "", "not carried over: TG_READ_TIMEOUT, FORKED"},
		{Options{Mode: Rekey}, []string{"TG_READ_TIMEOUT = 5\nMETRICS_PORT = 9000"}, "", "not carried over: METRICS_PORT\n"},
		{Options{}, []string{"MASK_PORT = 1", "MASK_PORT = 2"}, `mask = "www.google.com:1"`, "differ in MASK_PORT"},
		{Options{}, []string{"USER_MAX_TCP_CONNS = {'alice': 2}", ""}, "", "now counts over all workers"},
		{Options{}, []string{"for name in USERS: pass"}, `python = "/`, ""},
		{Options{}, []string{"", "USERS['bob'] = 'ff112233445566778899aabbccddeeff'"}, "", "w0.py lacks 1 of the 2 users"},
	} {
		if strings.HasPrefix(c.line, "python") && lacksPython(t) {
			continue
		}
		toml, notes, err := write(t, c.options, c.settings...)
		if err != nil || !strings.Contains(toml, c.line) || !strings.Contains(notes, c.note) || c.note == "" && notes != "" {
			t.Errorf("%q: got %v, notes %q and\n%s\nwant %s, and the note %q", c.settings, err, notes, toml, c.line, c.note)
		}
	}
}

func TestWorkersThatCannotBeFronted(t *testing.T) {
	for want, settings := range map[string][]string{
		"both listen on 127.0.0.1:8080":   {"", "PORT = 8080"},
		"differ in PROXY_PROTOCOL":        {"", "PROXY_PROTOCOL = True"},
		"no mode is on in every worker":   {"MODES = {'secure': True}", "MODES = {'tls': True}"},
		"listens on no address":           {"LISTEN_ADDR_IPV4 = LISTEN_ADDR_IPV6 = ''"},
		"is this listener itself":         {"PORT = 8989"},
		"FileNotFoundError":               {"for line in open('users.txt'):\n    USERS[line] = line"},
		"publishes as an example":         {"USERS['tg'] = '0' * 31 + '1'"},
		"Solar Hijri":                     {"USER_EXPIRATIONS = {'alice': '11/10/1405'}"},
		"USER_DATA_QUOTA is not a number": {"USER_DATA_QUOTA = {'alice': '10GB'}"},
	} {
		if want == "FileNotFoundError" && lacksPython(t) {
			continue
		}
		if toml, _, err := write(t, Options{}, settings...); toml != "" || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want %q", settings, err, want)
		}
	}
}

func TestAnOddDomainGivesItsHostName(t *testing.T) {
	for written, want := range map[string][2]string{
		"https://example.org/":        {"example.org", "example.org:443"},
		"example.org:443":             {"example.org", "example.org:443"},
		"Example.org.":                {"example.org", "example.org:443"},
		"https://example.org.:8443/a": {"example.org", "example.org:443"},
		"192.0.2.7":                   {defaultDomain, "192.0.2.7:443"},
		"my proxy":                    {defaultDomain, ""},
		"":                            {defaultDomain, ""},
	} {
		toml, _, err := write(t, Options{}, fmt.Sprintf("TLS_DOMAIN = %q", written))
		if err != nil {
			t.Fatalf("%s: %v", written, err)
		}
		cfg, err := config.Parse("mmgate.toml", []byte(toml))
		if err != nil {
			t.Fatal(err)
		}
		got := [2]string{cfg.MTProto.Domain}
		if !cfg.MTProto.Mask.IsZero() {
			got[1] = cfg.MTProto.Mask.String()
		}
		if got != want {
			t.Errorf("%q gave the domain and mask %q, want %q", written, got, want)
		}
	}
}

func TestPlainInitNamesWhatItLeavesAndWhatTheOthersSave(t *testing.T) {
	wantAll(t, everything(t, Options{}, "FAST_MODE = False\nUSER_MAX_IPS = {'alice': 1}"),
		`addr = ":443"`, "config: FAST_MODE, USER_MAX_IPS.", "init --rekey` writes", "init --direct` needs")
}

func TestAMoveLosesNoLimitAndNoTag(t *testing.T) {
	for _, c := range []struct {
		mode     Mode
		settings []string
		want     string
	}{
		{Rekey, []string{"USER_MAX_IPS = {'alice': 1}"}, "USER_MAX_IPS looks like a limit"},
		{Direct, []string{"USER_MAX_IPS = {'alice': 1}"}, "USER_MAX_IPS looks like a limit"},
		{Direct, []string{"", "AD_TAG = '" + tag + "'"}, "differ in their ad tag"},
		{Direct, []string{socks, ""}, "or SOCKS5"},
	} {
		if _, err := plan(t, Options{Mode: c.mode}, c.settings...); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%q: got %v, want %q", c.settings, err, c.want)
		}
	}
}

func TestRekeyedFilesKeepEachWorkersSettings(t *testing.T) {
	r, err := plan(t, Options{Mode: Rekey},
		"AD_TAG = '"+tag+"'\nTO_CLT_BUFSIZE = (1, 2, 3)\nUSER_DATA_QUOTA = {'alice': 1}\nTLS_ONLY = True\nLISTEN_ADDR_IPV4 = '0.0.0.0'",
		socks+"AD_TAG = None\nLISTEN_UNIX_SOCK = '/run/w.sock'\nMETRICS_PORT = 9080")
	if err != nil {
		t.Fatal(err)
	}
	cfg, err := config.Parse("mmgate.toml", r.Config)
	if err != nil {
		t.Fatal(err)
	}
	pool := cfg.Pools["workers"]
	for i, want := range []pyconfig.Worker{
		{Port: 9081, UseMiddleProxy: true, AdTag: record.AdTag{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}},
		{Port: 9082, SOCKS5: "socks5://u:p%22@10.0.0.1:1080"},
	} {
		want.ListenIPv4, want.ListenIPv6, want.Modes, want.FastMode = "127.0.0.1", "::1", mtproto.Classic|mtproto.Secure, true
		want.TLSDomain, want.MaskHost, want.MaskPort = defaultDomain, defaultDomain, 443
		f, err := pyconfig.Reader{}.Read(t.Context(), putFile(t, t.TempDir(), "config.py", string(r.Files[i].Content)))
		if err != nil {
			t.Fatal(err)
		}
		if !reflect.DeepEqual(f.Worker, want) || len(f.Users) != 1 || f.Users[0].Secret != mtproto.Secret(*pool.Rekey) || int(pool.Backends[2*i].Addr.Port()) != want.Port {
			t.Errorf("got %+v from:\n%s", f.Worker, r.Files[i].Content)
		}
	}
	wantAll(t, string(r.Files[0].Content), "TO_CLT_BUFSIZE = (1, 2, 3,)")
	if strings.Contains(string(r.Files[1].Content), "AD_TAG") {
		t.Error("AD_TAG = None stops the worker")
	}
}

func TestThePortAndItsRulesComeFromNginx(t *testing.T) {
	conf := func(server string) string {
		return putFile(t, t.TempDir(), "nginx.conf", `stream {
			upstream w { server 127.0.0.1:8080; server 127.0.0.1:8099; }
			server { listen 25; proxy_pass 127.0.0.1:2525; }
			`+server+"}")
	}
	o := Options{Mode: Direct, Service: true, Nginx: conf("server { listen 8989; listen [::]:8989; deny 192.0.2.0/24; proxy_pass w; }")}
	wantAll(t, everything(t, o, ""), `addr = "0.0.0.0:8989"`, `addr = "[::]:8989"`, `deny = ["192.0.2.0/24"]`, "127.0.0.1:8099, whose config.py is not named",
		"server of port 8989 out", "systemctl enable --now mmgate\n", "systemctl disable --now mmgate\n")
	o.Listen = ":443"
	wantAll(t, everything(t, o, ""), `addr = ":443"`, `deny = ["192.0.2.0/24"]`)

	for server, want := range map[string]string{
		"server { listen 1; js_access check; proxy_pass w; }": "runs no scripts",
		"": "no stream server leads to these workers",
		"map $ssl_preread_server_name $to { a.example w; default 127.0.0.1:1; } server { listen 443; ssl_preread on; proxy_pass $to; }": "by server name",
	} {
		o.Nginx = conf(server)
		if _, err := plan(t, o, ""); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", server, err, want)
		}
	}
}

func TestALoneWorkersPortIsTakenOverAndNotClosed(t *testing.T) {
	text := everything(t, Options{Mode: Direct}, "del LISTEN_ADDR_IPV4")
	wantAll(t, text, `addr = ":8080"`, "stop the old worker")
	if strings.Contains(text, closingUnitName) {
		t.Errorf("the gateway's own port would be closed:\n%s", text)
	}
}

func TestOnlyAProgramThatOthersCannotReplaceIsTrusted(t *testing.T) {
	dir := t.TempDir()
	file, python := putFile(t, dir, "config.py", ""), putFile(t, dir, "python3", "")
	if !trusted(python, file) {
		t.Error("our own file is not trusted")
	}
	if err := os.Chmod(dir, 0o777); err != nil {
		t.Fatal(err)
	}
	if trusted(python, file) {
		t.Error("a file in a folder that anyone can write is trusted")
	}
}
