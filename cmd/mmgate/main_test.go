package main

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"
)

// mmgate runs a command line in this process, and checks its exit status.
func mmgate(t *testing.T, status int, line string) (stdout, stderr string) {
	t.Helper()
	var out, errs strings.Builder
	if got := execute(append([]string{}, strings.Fields(line)...), &out, &errs); got != status {
		t.Fatalf("mmgate %s: exit %d, want %d\n%s%s", line, got, status, &out, &errs)
	}
	return out.String(), errs.String()
}

func wantMatch(t *testing.T, got, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(got) {
		t.Errorf("got %q, want %s", got, pattern)
	}
}

func putFile(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestBadUsageExits2(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, line := range []string{"", "frob", "check --frob", "check extra", "import", "init --python /bin/python3", "init --user a w.py",
		"init --start -c other.toml", "init --start --direct w.py",
		"init --rekey", "init --direct", "init --rekey --direct w.py", "init --direct --worker x.py w.py"} {
		_, stderr := mmgate(t, exitUsage, line)
		wantMatch(t, stderr, `(?m)^mmgate: .+\n(.*\n)*See 'mmgate.* --help'`)
	}
}

func TestVersion(t *testing.T) {
	stdout, _ := mmgate(t, exitDone, "version")
	wantMatch(t, stdout, `^mmgate \S+ \(go1\.\S+, linux/\w+\)\n$`)
}

func TestInitWritesAPrivateConfigOnce(t *testing.T) {
	t.Chdir(t.TempDir())
	stdout, _ := mmgate(t, exitDone, "init --listen 8443 --host proxy.example --domain a.io --user alice")
	wantMatch(t, stdout, `(?m)^alice: tg://proxy\?server=proxy.example&port=8443&secret=ee[0-9a-f]{32}612e696f$`)
	if info, err := os.Stat(localConfig); err != nil || info.Mode() != 0o600 {
		t.Errorf("got %v, %v; want a file for its owner alone", info, err)
	}
	stdout, stderr := mmgate(t, exitDone, "check")
	wantMatch(t, stderr+stdout, `^/.*/mmgate.toml is ok. Listeners: 1, pools: 0, users listed: 1.\n$`)
	if _, err := os.Stat("state"); err == nil {
		t.Error("check made the state folder")
	}

	before, _ := os.ReadFile(localConfig)
	_, stderr = mmgate(t, exitFailed, "init")
	wantMatch(t, stderr, "mmgate.toml exists")
	if after, _ := os.ReadFile(localConfig); string(after) != string(before) {
		t.Error("a second init changed the file")
	}
}

func TestInitWritesNothingThatWouldNotLoad(t *testing.T) {
	t.Chdir(t.TempDir())
	_, stderr := mmgate(t, exitFailed, "init --domain https://example.org")
	wantMatch(t, stderr, `no config was written: mtproto.domain: .* no scheme`)
	if _, err := os.Stat(localConfig); err == nil {
		t.Error("a file was left behind")
	}
}

func TestCheckReadsTheUserFiles(t *testing.T) {
	t.Chdir(t.TempDir())
	putFile(t, "w.py", `USERS = {"a": "00112233445566778899aabbccddeeff", "b": "ff112233445566778899aabbccddeeff"}`)
	mmgate(t, exitDone, "init --stun= -c etc/gate.toml w.py")
	stdout, _ := mmgate(t, exitDone, "check -c etc/gate.toml")
	wantMatch(t, stdout, "pools: 1, users listed: 2")

	putFile(t, "w.py", "PORT = 1\nUSERS = {")
	stdout, stderr := mmgate(t, exitFailed, "check -c etc/gate.toml --json")
	var result checkResult
	err := json.Unmarshal([]byte(stdout), &result)
	if err != nil || result.OK || len(result.Errors) != 1 || stderr != "" {
		t.Fatalf("got %v\n%s%s", err, stdout, stderr)
	}
	wantMatch(t, result.Errors[0], `w\.py:2: `)
}

func TestCheckNamesEachMistake(t *testing.T) {
	t.Chdir(t.TempDir())
	putFile(t, localConfig, "[[listen]]\nadr = \":443\"\n")
	_, stderr := mmgate(t, exitFailed, "check")
	wantMatch(t, stderr, `^mmgate: mmgate.toml:1: listen: has no address; .*\nmmgate: mmgate.toml:2: listen.adr: unknown key; did you mean "addr"\?\n$`)

	putFile(t, localConfig, "listen.addr = \":443\"\nmtproto = { domain = \"example.org\", kernel = \"frob\" }\n")
	_, stderr = mmgate(t, exitFailed, "check")
	wantMatch(t, stderr, `mtproto.kernel: .*portable`)
}

func TestImportPrintsNothingIfAGuardWouldBeLost(t *testing.T) {
	t.Chdir(t.TempDir())
	putFile(t, "nginx.conf", "stream { server { listen 1; proxy_pass a:1;\n js_access check; } }")
	stdout, stderr := mmgate(t, exitFailed, "import nginx.conf")
	wantMatch(t, stdout+stderr, `^mmgate: nginx.conf:2: js_access: mmgate runs no scripts`)
}

func TestInitWritesAllOfAMoveOrNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	putFile(t, "w.py", `USERS = {"a": "00112233445566778899aabbccddeeff"}`)
	if err := os.Mkdir("workers", 0o700); err != nil {
		t.Fatal(err)
	}
	putFile(t, "workers/steps.txt", "mine")
	_, stderr := mmgate(t, exitFailed, "init --stun= --nginx= --listen 8989 --direct w.py")
	wantMatch(t, stderr, "steps.txt exists")
	left, _ := os.ReadDir("workers")
	if _, err := os.Stat(localConfig); err == nil || len(left) != 1 {
		t.Errorf("the config or some of %v were left behind", left)
	}
}
