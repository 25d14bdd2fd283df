package install

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"mmgate/test/internal/lab"
)

// stop ends the service's newest process, which after an upgrade is the one that serves.
func (b *system) stop() {
	b.journal.Signal(syscall.SIGTERM)
	lab.EventuallyEqual(b.t, "the number of gateways", 0, func() int { return len(b.gateways()) })
	b.sh("rm /run/mmgate.service")
}

func (b *system) checkOwners() {
	b.t.Helper()
	if wrong := b.sh(`find /var/lib/mmgate \( ! -user mmgate -o -perm /077 \) -ls; find /etc/mmgate -perm /027 -ls`); wrong != "" {
		b.t.Errorf("these are not the service's alone:\n%s", wrong)
	}
}

func livesAsAPackage(t *testing.T, deb string) {
	lab.Need(t, "dpkg")
	b := newSystem(t)
	install := "dpkg --no-triggers --force-unsafe-io --force-downgrade --install " + deb
	lab.WantText(t, b.sh(install), "mmgate init --start")
	b.initWithAFileThatOnlyRootCanRead()
	b.sh("mmgate user add early")
	b.checkOwners()
	lab.WantText(t, b.try(asNobody+"mmgate user ls").Stderr, "sudo")

	b.sh("systemctl start mmgate; : >/run/systemctl.log")
	conn := b.mainJob(t)
	b.sh("mmgate user add late; mmgate backup /run/backup.db")
	lab.WantText(t, b.sh(install), "serves now")
	lab.Check(t, conn.Echo(1000))
	b.mainJob(t).Close()
	lab.EventuallyEqual(t, "the number of processes", 1, func() int { return len(b.gateways()) })
	lab.Check(t, conn.Echo(1000))

	b.sh("cp /etc/mmgate/mmgate.toml /run; echo '[' >>/etc/mmgate/mmgate.toml")
	lab.WantText(t, b.sh(install), "the old release still serves")
	b.mainJob(t).Close()
	b.sh("cp /run/mmgate.toml /etc/mmgate")
	if asked := b.sh("cat /run/systemctl.log"); regexp.MustCompile("stop|start").MatchString(asked) {
		t.Errorf("an upgrade asked systemctl for:\n%s", asked)
	}
	conn.Close()
	b.stop()

	for _, script := range []string{"mmgate backup /run/second.db", "rm /var/lib/mmgate/*; mmgate restore /run/backup.db", "mmgate user add last"} {
		b.sh(script)
		b.checkOwners()
	}
	b.sh("systemctl start mmgate")
	b.sh("for name in early late last; do mmgate user link $name; done")
	b.mainJob(t).Close()
	b.stop()

	b.keepsTheStoresLockFromLeadingAway()
	lab.WantText(t, b.sh("dpkg --no-triggers --purge mmgate; test ! -e /usr/bin/mmgate; test -s /var/lib/mmgate/users.db"), "is kept")
	lab.WantText(t, b.sh("cat /run/systemctl.log"), "stop mmgate.service")
}

func (b *system) initWithAFileThatOnlyRootCanRead() {
	// The lab's files are under /tmp, which the unit hides.
	b.sh(`cd /run/systemd/system; mkdir mmgate.service.d; printf '[Service]\nPrivateTmp=no\n' >mmgate.service.d/lab.conf`)
	dir := filepath.Dir(b.configPy)
	lab.Check(b.t, os.Chmod(b.configPy, 0o600))
	lab.Check(b.t, os.Chmod(dir, 0o700))
	out := b.sh("mmgate init -c /etc/mmgate/mmgate.toml " + b.configPy)
	lab.WantText(b.t, out, "move it out of "+dir+",")
	lab.WantText(b.t, out, "systemctl enable --now mmgate")

	lab.Check(b.t, os.Chmod(dir, 0o755))
	_, fix, found := strings.Cut(b.try("mmgate check").Stderr, "; run: ")
	if !found {
		b.t.Fatal("check names no fix for a file that the service cannot read")
	}
	b.sh(fix)
	if out := b.sh("mmgate check"); strings.Contains(out, "warning") {
		b.t.Errorf("after its own fix, check says: %s", out)
	}
}

// Root gives the lock file to the service's user, who can put a link in its place.
func (b *system) keepsTheStoresLockFromLeadingAway() {
	b.sh("touch /run/roots; ln -sf /run/roots /var/lib/mmgate/users.db.lock")
	if result := b.try("mmgate user ls"); result.Code != 1 {
		b.t.Errorf("with a link for a lock: exit %d, %s", result.Code, result.Output())
	}
	lab.WantText(b.t, b.sh("stat -c %U /run/roots"), "root")
}

func livesAsAnRPM(t *testing.T, file string) {
	rpm := lab.Need(t, "rpm") + " --dbpath /run/rpmdb --nodeps "
	b := newSystem(t)
	lab.WantText(t, b.sh(rpm+"--install "+file), "mmgate init --start")
	b.startInFrontOfTheWorker()
	conn := b.mainJob(t)
	lab.WantText(t, b.sh(rpm+"--upgrade --replacepkgs "+file), "serves now")
	lab.Check(t, conn.Echo(1000))
	conn.Close()
	lab.EventuallyEqual(t, "the number of processes", 1, func() int { return len(b.gateways()) })
	if asked := b.sh("cat /run/systemctl.log"); strings.Contains(asked, "stop") {
		t.Errorf("an upgrade asked systemctl for:\n%s", asked)
	}
	b.stop()
	lab.WantText(t, b.sh(rpm+"--erase mmgate; test ! -e /usr/bin/mmgate; cat /run/systemctl.log"), "is kept", "stop mmgate.service")
}
