package install

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"mmgate/test/internal/lab"
)

// overlays sends every write to the system's folders into memory. It puts $0 in systemctl's place,
// and its own log stands for the journal, so that the lab watches and ends the service too.
const overlays = `
mount -n -t tmpfs -o mode=755 tmpfs /run
for dir in usr etc var; do
	mkdir -p /run/upper/$dir /run/work/$dir
	mount -n -t overlay -o lowerdir=/$dir,upperdir=/run/upper/$dir,workdir=/run/work/$dir overlay /$dir
done
rm -rf /etc/mmgate /var/lib/mmgate /etc/resolv.conf
echo "nameserver 127.0.0.1" >/etc/resolv.conf # an overlay hides the one that netns.sh has mounted
rm -f /usr/lib/systemd/system/mmgate.service /usr/local/lib/systemd/system/mmgate.service /usr/local/bin/mmgate
mkdir -p /run/systemd/system
install "$0" /usr/bin/systemctl
ln -s /proc/$$/fd/1 /run/journal
touch /run/overlaid
echo ready
exec sleep 1200`

// A system is the edge host with a root file system of its own, in which dpkg can do no harm.
type system struct {
	*edgeWithWorker
	t       *testing.T
	journal *lab.Process
	enter   []string
}

func newSystem(t *testing.T) *system {
	lab.Need(t, "systemd-sysusers")
	needRoot(t)
	e := newEdge(t)
	holder := e.Edge.Spawn("unshare", "--mount", "--propagation=private", "sh", "-euc", overlays, lab.Root(t)+"/test/install/testdata/systemctl")
	holder.WaitReady()
	return &system{e, t, holder, []string{"--target", strconv.Itoa(holder.Pid()), "--mount", "sh", "-euc"}}
}

func (b *system) args(script string) []string {
	return append(b.enter[:len(b.enter):len(b.enter)], "test -e /run/overlaid; export PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin; "+script)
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

// asNobody starts a command line that runs without rights.
const asNobody = "setpriv --reuid=nobody --regid=$(id -g nobody) --clear-groups "

// gateways lists the service's processes.
func (b *system) gateways() []int {
	return slices.DeleteFunc(b.journal.Pids(), func(pid int) bool {
		program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)) // it may just have ended
		return !strings.Contains(program, "/bin/mmgate")
	})
}

// workerFile is where the service can read the worker's config.py: its unit hides /tmp.
const workerFile = "/var/opt/proxy/config8080.py"

func (b *system) placeWorkerFile() { b.sh("install -D -m 644 " + b.configPy + " " + workerFile) }

func (b *system) startInFrontOfTheWorker() {
	b.t.Helper()
	b.placeWorkerFile()
	lab.WantText(b.t, b.sh("mmgate init --start --stun= "+workerFile), "Failures: 0", alice)
}
