package starter

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mmgate/gateway/internal/config"
)

const alice = `USERS = {"alice": "00112233445566778899aabbccddeeff"}` + "\n"

// write returns the config for workers that have alice as their user, and these settings.
func write(t *testing.T, o Options, settings ...string) (toml, notes string, err error) {
	t.Helper()
	dir := t.TempDir()
	var paths []string
	for i, text := range settings {
		paths = append(paths, filepath.Join(dir, fmt.Sprintf("w%d.py", i)))
		if err := os.WriteFile(paths[i], fmt.Appendf(nil, "%sPORT = %d\n%s\n", alice, 8080+i, text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	o.Path, o.Listen, o.StateDir = filepath.Join(dir, "mmgate.toml"), ":8989", "state"
	out, list, err := Write(t.Context(), o, paths)
	return string(out), strings.Join(list, "\n"), err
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
		{Options{}, []string{"", ""}, `backends = ["127.0.0.1:8080", "[::1]:8080", "127.0.0.1:8081", "[::1]:8081"]`, ""},
		{Options{}, []string{"", ""}, `files = ["w0.py", "w1.py"]`, ""},
		{Options{}, []string{"LISTEN_ADDR_IPV4 = '10.0.0.2'\nLISTEN_ADDR_IPV6 = None"}, `backends = ["10.0.0.2:8080"]`, ""},
		{Options{}, []string{"PROXY_PROTOCOL = True"}, `backends = ["127.0.0.1:8080"]` + "\n" + `source = "proxy-v2"`, ""},
		{Options{}, []string{"PROXY_PROTOCOL = True\nLISTEN_ADDR_IPV4 = LISTEN_ADDR_IPV6 = ''\nLISTEN_UNIX_SOCK = '/run/w.sock'"}, `["unix:/run/w.sock"]`, ""},
		{Options{}, []string{"MASK = False"}, `mask = ""`, ""},
		{Options{}, []string{"MASK_HOST = '127.0.0.1'\nMASK_PORT = 8443"}, `mask = "127.0.0.1:8443"`, ""},
		{Options{}, []string{"MY_DOMAIN = 'proxy.example'"}, `public_host = "proxy.example"`, ""},
		{Options{}, []string{"TLS_DOMAIN = 'a.example'", "TLS_DOMAIN = 'b.example'"}, `domains = ["b.example"]`, ""},
		{Options{Domain: "new.example"}, []string{"TLS_DOMAIN = 'a.example'"}, `domains = ["a.example"]`, ""},
		{Options{}, []string{"", "MODES = {'tls': True}"}, `modes = ["tls"]`, "differ in MODES"},
		{Options{}, []string{"", "USERS['bob'] = 'ff112233445566778899aabbccddeeff'"}, "", "w0.py lacks 1 of the 2 users"},
	} {
		toml, notes, err := write(t, c.options, c.settings...)
		if err != nil || !strings.Contains(toml, c.line) || !strings.Contains(notes, c.note) || c.note == "" && notes != "" {
			t.Errorf("%q: got %v, notes %q and\n%s\nwant %s, and the note %q", c.settings, err, notes, toml, c.line, c.note)
		}
	}
}

func TestWorkersThatCannotBeFronted(t *testing.T) {
	for want, settings := range map[string][]string{
		"both listen on 127.0.0.1:8080": {"", "PORT = 8080"},
		"differ in PROXY_PROTOCOL":      {"", "PROXY_PROTOCOL = True"},
		"no mode is on in every worker": {"MODES = {'secure': True}", "MODES = {'tls': True}"},
		"listens on no address":         {"LISTEN_ADDR_IPV4 = LISTEN_ADDR_IPV6 = ''"},
		"is this listener itself":       {"PORT = 8989"},
		"add --python":                  {"for line in open('users.txt'):\n    USERS[line] = line"},
	} {
		if toml, _, err := write(t, Options{}, settings...); toml != "" || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want %q", settings, err, want)
		}
	}
}
