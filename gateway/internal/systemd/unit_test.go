package systemd

import (
	"os"
	"path/filepath"
	"testing"
)

func TestThePackagedUnitWithADropIn(t *testing.T) {
	etc := t.TempDir()
	dropIn := "[Service]\r\nReadWritePaths=/opt/old\nReadWritePaths=\n# a comment\nReadWritePaths=-/srv/a \\\n  \"/srv/b/\" /tmp/x\nAmbientCapabilities=\n"
	if err := os.Mkdir(filepath.Join(etc, "mmgate.service.d"), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(etc, "mmgate.service.d", "override.conf"), []byte(dropIn), 0o600); err != nil {
		t.Fatal(err)
	}
	const packaged = "../../../scripts/systemd"
	plain, err := ReadUnit("mmgate.service", []string{packaged})
	if err != nil {
		t.Fatal(err)
	}
	edited, err := ReadUnit("mmgate.service", []string{etc, packaged})
	if err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string][2]Access{
		"/var/log/mmgate/a.log": {Managed, Managed}, "/var/log/mmgate2": {ReadOnly, ReadOnly}, "/root/a": {ReadOnly, ReadOnly},
		"/srv/a/x": {ReadOnly, Writable}, "/srv/b": {ReadOnly, Writable}, "/opt/old": {ReadOnly, ReadOnly},
		"/tmp/x/a": {Hidden, Hidden}, "/dev/null": {Writable, Writable},
	} {
		if got := [2]Access{plain.MountOf(path).Access, edited.MountOf(path).Access}; got != want {
			t.Errorf("%s: got %v, want %v", path, got, want)
		}
	}
	if plain.Lacks("CAP_NET_ADMIN") || !plain.Lacks("CAP_NET_RAW") || !edited.Lacks("CAP_NET_ADMIN") {
		t.Error("the capabilities are misread")
	}
}
