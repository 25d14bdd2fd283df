package pyconfig

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/users/record"
)

func python(t *testing.T) string {
	path, err := exec.LookPath("python3")
	if err != nil {
		t.Skip("python3 is missing: apt-get install python3")
	}
	return path
}

func writeConfig(t *testing.T, source string) string {
	path := filepath.Join(t.TempDir(), "config.py")
	if err := os.WriteFile(path, []byte(expand(source)), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func runConfig(t *testing.T, source string) (*File, error) {
	return Reader{Python: python(t), timeout: 2 * time.Minute}.Read(t.Context(), writeConfig(t, source))
}

func TestAProgramRunsOnlyWhenAskedTo(t *testing.T) {
	path := writeConfig(t, `import collections, json, datetime
print("noise")
open("ran", "w").close()
USERS = collections.OrderedDict(json.load(open("users.json", encoding="utf-8")))
USER_DATA_QUOTA = {name: 2**30 for name in USERS}
USER_EXPIRATIONS = {"late": datetime.date(2030, 1, 1)}
PORT = len(USERS)
`)
	dir := filepath.Dir(path)
	if err := os.WriteFile(filepath.Join(dir, "users.json"), []byte(expand(`{"Я😀": "$A", "late": "$B"}`)), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := Reader{}.Read(t.Context(), path)
	if _, ran := os.Stat(filepath.Join(dir, "ran")); !errors.Is(err, ErrProgram) || ran == nil {
		t.Fatalf("without python: %v; the file's trace: %v", err, ran)
	}
	f, err := Reader{Python: python(t), timeout: 2 * time.Minute}.Read(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	if listing(f.Users) != "Я😀="+hexA || f.Users[0].Quota != record.LimitOf(1<<30) || f.Worker.Port != 2 ||
		len(f.Warnings) != 1 || !strings.HasPrefix(f.Warnings[0], path+`: user "late" is refused`) {
		t.Errorf("%+v", f)
	}
}

// The tests run as root of a namespace, so there are capabilities to lose.
func TestAProgramHasNoCapabilities(t *testing.T) {
	capabilities := func() (sets [2]unix.CapUserData) {
		if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3, Pid: int32(os.Getpid())}, &sets[0]); err != nil {
			t.Fatal(err)
		}
		return sets
	}
	before := capabilities()
	f, err := runConfig(t, `status = dict(line.split(":", 1) for line in open("/proc/self/status"))
USERS = {}
MY_DOMAIN = " ".join(str(int(status[key], 16)) for key in ("CapInh", "CapPrm", "CapEff", "CapAmb", "NoNewPrivs"))
`)
	if err != nil || f.Worker.MyDomain != "0 0 0 0 1" {
		t.Errorf("%+v, %v", f, err)
	}
	if after := capabilities(); after != before {
		t.Errorf("our own capabilities went from %v to %v", before, after)
	}
}

func TestAFailingProgram(t *testing.T) {
	for source, want := range map[string]string{
		"USERS = {}\nopen('missing.txt')":    "config.py:2: Python stopped with \"FileNotFoundError",
		"USERS = {\n'a': '$A',\n'b' 1}":      "Python stopped with \"SyntaxError",
		"USERS = {}\nraise ValueError('$A')": "ValueError: [secret]",
		"USERS = {}\nraise SystemExit":       "config.py:2: Python stopped",
		"import os\nos._exit(3)":             "exit status 3",
		"import os\nos._exit(0)":             "USERS is not assigned",
	} {
		if _, err := runConfig(t, source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\n%v, want %s", source, err, want)
		}
	}
	_, err := Reader{Python: filepath.Join(t.TempDir(), "python3")}.Read(t.Context(), writeConfig(t, "if 1: pass"))
	if err == nil || !strings.Contains(err.Error(), "check the python setting") {
		t.Errorf("a missing interpreter: %v", err)
	}
}

func TestAProgramIsStoppedAtTheTimeLimit(t *testing.T) {
	r := Reader{Python: python(t), timeout: 200 * time.Millisecond}
	_, err := r.Read(t.Context(), writeConfig(t, "import time\ntime.sleep(120)\nUSERS = {}"))
	if err == nil || !strings.Contains(err.Error(), "still running after 200ms") {
		t.Error(err)
	}
}

func TestRootRunsAProgramAsItsOwner(t *testing.T) {
	const owner = 12345
	path := writeConfig(t, `import os
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
USERS = {"%d %d %d" % (os.getuid(), os.getgid(), int(status["CapPrm"], 16)): "$A"}
`)
	dir := filepath.Dir(path)
	if os.Geteuid() != 0 || os.Chown(path, owner, owner) != nil {
		t.Skip("only the real root can give a file away")
	}
	if err := errors.Join(os.Chmod(dir, 0o755), os.Chmod(filepath.Dir(dir), 0o755)); err != nil {
		t.Fatal(err)
	}
	f, err := Reader{Python: "/usr/bin/python3", timeout: 2 * time.Minute}.Read(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	if got := f.Users[0].Name; got != "12345 12345 0" {
		t.Errorf("user, group and capabilities are %s", got)
	}
}

func TestAProgramNeverServesTheStockSecretInPlaceOfAVariable(t *testing.T) {
	f, err := runConfig(t, `import os, tempfile
tempfile.gettempdir() # asks for variables of its own
USERS = {name: os.getenv("NO_SUCH_SECRET", "00000000000000000000000000000001") for name in ["tg"]}
`)
	if err != nil || len(f.Users) != 0 || len(f.Warnings) != 2 ||
		!strings.Contains(f.Refused[0], "publishes") || !strings.Contains(f.Warnings[1], `config.py: the variable "NO_SUCH_SECRET"`) {
		t.Errorf("%+v, %v", f, err)
	}
}

func TestSettingsReadTheSameParsedOrRun(t *testing.T) {
	const source = `USERS = {}
USER_DATA_QUOTA = {}
lower = 1
A = None; B = True; C = 2 * 60; D = 0.5; E = "я\"\n😀"; F = (16384, 100, "x"); G = [[1]]; USER_IPS = {"a": 1}
`
	want := []Setting{{"A", "None", false}, {"B", "True", false}, {"C", "120", false}, {"D", "0.5", false},
		{"E", `"\u044f\"\n\U0001f600"`, false}, {"F", `(16384, 100, "x",)`, false}, {"G", "", false}, {"USER_IPS", "", true}}
	for _, text := range []string{source, source + "if A: pass"} {
		f, err := runConfig(t, text)
		if err != nil {
			t.Fatal(err)
		}
		if got := f.Settings(); !slices.Equal(got, want) {
			t.Errorf("%s\ngave %+v", text, got)
		}
	}
}

func TestPythonRunsTheBytesThatWereLoaded(t *testing.T) {
	path := writeConfig(t, "half writ")
	f, err := Reader{Python: python(t), timeout: 2 * time.Minute}.Parse(t.Context(), path, []byte(expand("if __file__: USERS = {'a': '$A'}")))
	if err != nil || listing(f.Users) != "a="+hexA {
		t.Errorf("%+v, %v", f, err)
	}
}
