package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

var built sync.Map // a func() (string, error) for each value of -race

// Binary returns the path of mmgate: MMGATE_BINARY, which make test sets, or
// else a build made now, with the race detector if the test has it.
func Binary(t testing.TB) string {
	t.Helper()
	return binary(t, "MMGATE_BINARY", Race())
}

// Release is Binary without the race detector, for tests that measure memory.
func Release(t testing.TB) string {
	t.Helper()
	return binary(t, "MMGATE_RELEASE", false)
}

// Earlier returns the path of the last released mmgate, which "make tools" builds from the project's history.
func Earlier(t testing.TB) string {
	t.Helper()
	path := filepath.Join(Root(t), ".tools/bin/mmgate-earlier")
	if _, err := os.Stat(path); err != nil {
		Missing(t, "the earlier release", "run make tools in a clone that has its history")
	}
	return path
}

func binary(t testing.TB, variable string, race bool) string {
	t.Helper()
	if path := os.Getenv(variable); path != "" {
		return path
	}
	root := Root(t)
	once, _ := built.LoadOrStore(race, sync.OnceValues(func() (string, error) { return build(root, race) }))
	path, err := once.(func() (string, error))()
	Check(t, err)
	return path
}

// Race reports whether the test has the race detector.
func Race() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func build(root string, race bool) (string, error) {
	path := filepath.Join(root, ".tools/test/mmgate")
	if race {
		path += "-race"
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}
	// The test binaries of several packages may get here at once.
	lock, err := os.Create(path + ".lock")
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return "", err
	}
	cmd := exec.Command("go", "build", "-buildvcs=false", fmt.Sprint("-race=", race), "-o", path, "./cmd/mmgate")
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%v (with no network here, go mod download comes first): %w\n%s", cmd, err, out)
	}
	return path, nil
}
