package install

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"mmgate/test/internal/lab"
)

// overlays sends every write to the system's folders into memory. Its systemctl
// notes what it is asked, and says that a unit is active while /run/UNIT exists.
const overlays = `
mount -n -t tmpfs -o mode=755 tmpfs /run
for dir in usr etc var; do
	mkdir -p /run/upper/$dir /run/work/$dir
	mount -n -t overlay -o lowerdir=/$dir,upperdir=/run/upper/$dir,workdir=/run/work/$dir overlay /$dir
done
rm -rf /etc/mmgate /var/lib/mmgate
mkdir -p /run/systemd/system /run/bin
printf '#!/bin/sh\necho "$*" >>/run/systemctl.log\n[ "$1" != is-active ] || [ -e "/run/$3" ]\n' >/run/bin/systemctl
chmod +x /run/bin/systemctl
touch /run/overlaid
echo ready
exec sleep 1200`

// A system is the edge host with a root file system of its own, in which dpkg can do no harm.
type system struct {
	*edgeWithWorker
	t     *testing.T
	enter []string
}

func newSystem(t *testing.T) *system {
	lab.Need(t, "systemd-sysusers")
	if os.Chown(lab.Dir(t), 1, 1) != nil {
		lab.Missing(t, "a second user id", "run the tests as root")
	}
	e := newEdge(t)
	holder := e.Edge.Spawn("unshare", "--mount", "--propagation=private", "sh", "-euc", overlays)
	holder.WaitReady()
	return &system{e, t, []string{"--target", strconv.Itoa(holder.Pid()), "--mount", "sh", "-euc"}}
}

func (b *system) args(script string) []string {
	return append(b.enter[:len(b.enter):len(b.enter)], "test -e /run/overlaid; export PATH=/run/bin:/usr/sbin:/usr/bin:/sbin:/bin; "+script)
}

func (b *system) try(script string) lab.Result { return b.Edge.Run("nsenter", b.args(script)...) }

func (b *system) sh(script string) string {
	b.t.Helper()
	result := b.try(script)
	if result.Code != 0 {
		b.t.Fatalf("%s: exit %d\n%s", script, result.Code, result.Output())
	}
	return result.Output()
}

// as starts a command line that runs as a user with these capabilities.
func as(user, capabilities string) string {
	list := strings.NewReplacer("CAP_", ",+", " ", "").Replace(capabilities)
	return "setpriv --reuid=" + user + " --regid=$(id -g " + user + ") --init-groups --no-new-privs " +
		strings.ToLower("--inh-caps=-all"+list+" --ambient-caps=-all"+list+" --bounding-set=-all"+list+" ")
}

// start runs the unit's command, with its user and its capabilities.
func (b *system) start() *lab.Process {
	unit := b.sh("touch /run/mmgate.service; cat /usr/lib/systemd/system/mmgate.service")
	command := as(setting(b.t, unit, "User"), setting(b.t, unit, "AmbientCapabilities")) + setting(b.t, unit, "ExecStart")
	service := b.Edge.Spawn("nsenter", b.args("exec "+command)...)
	service.WaitReady()
	return service
}

func (b *system) stop(service *lab.Process) {
	service.Stop()
	b.sh("rm /run/mmgate.service")
}

func (b *system) checkOwners() {
	b.t.Helper()
	if wrong := b.sh(`find /var/lib/mmgate \( ! -user mmgate -o -perm /077 \) -ls; find /etc/mmgate -perm /027 -ls`); wrong != "" {
		b.t.Errorf("these are not the service's alone:\n%s", wrong)
	}
}

func livesAsAPackage(t *testing.T, deb string) {
	b := newSystem(t)
	install := "dpkg --no-triggers --force-unsafe-io --force-downgrade --install " + deb
	lab.WantText(t, b.sh(install), "mmgate init -c /etc/mmgate/mmgate.toml")
	b.initWithAFileThatOnlyRootCanRead()
	b.sh("mmgate user add early")
	b.checkOwners()
	lab.WantText(t, b.try(as("nobody", "")+"mmgate user ls").Stderr, "sudo")

	service := b.start()
	conn := b.mainJob(t)
	b.sh("mmgate user add late; mmgate backup /run/backup.db")
	lab.WantText(t, b.sh(install), "serves now")
	lab.Check(t, conn.Echo(1000))
	b.mainJob(t).Close()
	lab.EventuallyEqual(t, "the number of processes", 1, func() int { return len(service.Pids()) })
	lab.Check(t, conn.Echo(1000))

	b.sh("cp /etc/mmgate/mmgate.toml /run; echo '[' >>/etc/mmgate/mmgate.toml")
	lab.WantText(t, b.sh(install), "the old release still serves")
	b.mainJob(t).Close()
	b.sh("cp /run/mmgate.toml /etc/mmgate")
	if asked := b.sh("cat /run/systemctl.log"); regexp.MustCompile("stop|start").MatchString(asked) {
		t.Errorf("an upgrade asked systemctl for:\n%s", asked)
	}
	conn.Close()
	b.stop(service)

	for _, script := range []string{"mmgate backup /run/second.db", "rm /var/lib/mmgate/*; mmgate restore /run/backup.db", "mmgate user add last"} {
		b.sh(script)
		b.checkOwners()
	}
	service = b.start()
	b.sh("for name in early late last; do mmgate user link $name; done")
	b.mainJob(t).Close()
	b.stop(service)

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
