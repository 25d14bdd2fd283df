// Package lab builds small networks for black-box tests, and runs mmgate and
// its peers in them.
//
// Every host is a network namespace that belongs to one test, so tests run in
// parallel with fixed ports. Whatever a helper makes ends with the test, and a
// helper that cannot do its job fails the test.
//
//	client, edge := lab.Pair(t)
//	dc := fake.NewDC(t, edge.Listen("127.0.0.1:4430"))
//	testbed.On(t, client, edge, lab.Edge4).Run(config)
//	conn := client.Dial(lab.Edge4 + ":443")
//
// The test binary must run under test/netns.sh.
package lab

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

// Patience is how long a helper waits for something that must happen. Only a
// failing test waits it out.
const Patience = 60 * time.Second

// Eventually waits until ok reports true.
func Eventually(t testing.TB, what string, ok func() bool) {
	t.Helper()
	if !poll(ok) {
		t.Fatalf("waited %v for %s", Patience, what)
	}
}

// EventuallyEqual waits until get returns want.
func EventuallyEqual[T comparable](t testing.TB, what string, want T, get func() T) {
	t.Helper()
	var got T
	if !poll(func() bool { got = get(); return got == want }) {
		t.Fatalf("%s is %v after %v, want %v", what, got, Patience, want)
	}
}

func poll(ok func() bool) bool {
	deadline := time.Now().Add(Patience)
	for pause := 2 * time.Millisecond; !ok(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// Check fails the test if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WantText fails the test for each part that text lacks.
func WantText(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// Missing skips a test that lacks something. In CI it fails the test instead.
func Missing(t testing.TB, what, fix string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("%s is missing: %s", what, fix)
	}
	t.Skipf("%s is missing: %s", what, fix)
}

// debianPackages names the package of each tool that is not called like it.
var debianPackages = map[string]string{
	Python:            "python3",
	"groff":           "groff-base",
	"getcap":          "libcap2-bin",
	"ip":              "iproute2",
	"man":             "man-db",
	"nft":             "nftables",
	"nginx":           "nginx-light libnginx-mod-stream",
	"prlimit":         "util-linux",
	"promtool":        "prometheus",
	"qemu-aarch64":    "qemu-user",
	"redis-cli":       "redis-tools",
	"setcap":          "libcap2-bin",
	"setpriv":         "util-linux",
	"ss":              "iproute2",
	"systemd-analyze": "systemd",
	"taskset":         "util-linux",
	"tc":              "iproute2",
	"vde_switch":      "vde-switch",
	"wirefilter":      "vde-wirefilter",
	"unshare":         "util-linux",
}

// Need returns the path of a tool, from .tools/bin or PATH. If there is none,
// see Missing.
func Need(t testing.TB, tool string) string {
	t.Helper()
	for _, name := range []string{filepath.Join(Root(t), ".tools/bin", tool), tool} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	pkg, ok := debianPackages[tool]
	if !ok {
		pkg = tool
	}
	Missing(t, tool, "apt-get install "+pkg)
	return ""
}

// Root returns the top of the repository.
func Root(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	Check(t, err)
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	t.Fatal("no go.mod above the working directory")
	return ""
}

// Dir makes a temporary directory. Unlike that of t.TempDir, its path is short
// enough for a unix socket, and other users can enter it.
func Dir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "lab")
	Check(t, err)
	t.Cleanup(func() { Check(t, os.RemoveAll(dir)) })
	Check(t, os.Chmod(dir, 0o755))
	return dir
}

// WriteFile replaces dir/name in one step, and returns its path.
func WriteFile(t testing.TB, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	Check(t, os.WriteFile(path+".new", []byte(text), 0o644))
	Check(t, os.Rename(path+".new", path))
	return path
}

// Addr joins a host and a port, with brackets for IPv6.
func Addr(host string, port int) string {
	return net.JoinHostPort(host, strconv.Itoa(port))
}
