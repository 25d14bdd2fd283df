package doctor

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
)

func TestCapabilities(t *testing.T) {
	w := newTCPWorld(t, "")
	w.doctorUnder(noCapabilities).want("fail capabilities", "CAP_NET_ADMIN", "setcap").want("fail ports", "CAP_NET_BIND_SERVICE").
		want("skip routing").want("skip firewall").want("skip backend", "capabilities")
	w.doctorUnder([]string{"setpriv", "--bounding-set", "-all,+net_raw", "--inh-caps", "-all"}).want("fail capabilities", "CAP_NET_RAW", "setcap")
	w.Start() // the gateway's rights count, and not the command's
	w.doctorUnder(noCapabilities).wantOnly("ok capabilities").want("ok backend", "from a client's address")
}

func TestPorts(t *testing.T) {
	w := newWorld(t, tcp(backend)+`[[listen]]
addr = "203.0.113.7:53"
protocol = "tcp"
to = "web"
[metrics]
listen = "127.0.0.1:9090"`)
	fake.NewEcho(t, w.Edge.Listen(backend))
	w.Edge.Listen(":443")
	w.Edge.Listen("127.0.0.1:9090")
	w.doctor().wantOnly("fail ports", "tcp :443", "in use", "ss -lnp").want("fail ports", "203.0.113.7", "ip address").want("fail ports", "metrics", "another port")
}

func TestTheDescriptorLimitIsTheGateways(t *testing.T) {
	w := newTCPWorld(t, "")
	w.Wrap = []string{lab.Need(t, "prlimit"), "--nofile=1024"}
	w.doctorUnder(w.Wrap).wantOnly("warn descriptors", "limit of 1024", "LimitNOFILE")
	w.Start()
	w.doctor().wantOnly("warn descriptors", "limit of 1024", "LimitNOFILE")

	w.configure(tcp(backend) + "[limits]\nconnections = 5000")
	w.Cmd("reload")
	w.doctor().wantOnly("fail descriptors", "limits.connections is 5000", "LimitNOFILE")

	w.configure(tcp(backend) + "[limits]\nconnections = 1")
	w.Cmd("reload")
	lab.Check(t, fake.RoundTrip(w.Client.Dial(lab.Edge4+":443"), []byte("hello")))
	w.doctor().wantOnly("fail descriptors", "1 of the 1 clients", "raise limits.connections")
}

func TestKernel(t *testing.T) {
	w := newWorkerWorld(t, "", &proxy{secrets: []string{alice}})
	best := w.doctor().want("ok kernel", "runs on")
	w.configure(mtproto("workers", "") + "kernel = \"abacus\"\n" + workers(""))
	w.doctor().wantOnly("fail kernel", "abacus", "portable")
	if slices.ContainsFunc(best.Findings, func(f finding) bool { return strings.HasSuffix(f.Detail, "runs on portable") }) {
		return // this CPU has no better one
	}
	w.configure(mtproto("workers", "") + "kernel = \"portable\"\n" + workers(""))
	w.bothWays(func() { w.doctor().wantOnly("warn kernel", "runs on portable", `"auto"`) })
}

func TestStore(t *testing.T) {
	w := newTCPWorld(t, "")
	w.Cmd("user", "add", "bob")
	path, list := filepath.Join(w.StateDir, "users.db"), "cd "+w.StateDir+" && sha256sum *"
	before := w.Edge.Sh(list)
	w.doctor().wantOnly("ok store", "sound")
	if after := w.Edge.Sh(list); after != before {
		t.Errorf("state_dir held\n%s\nand now holds\n%s", before, after)
	}
	sound, err := os.ReadFile(path)
	lab.Check(t, err)

	const versionAt, pageSize = 63, 4096
	lab.Check(t, os.WriteFile(path, slices.Concat(sound[:versionAt], []byte{99}, sound[versionAt+1:]), 0o600))
	w.doctor().wantOnly("fail store", "later release", "run that release")
	lab.Check(t, os.WriteFile(path, slices.Concat(sound[:pageSize], make([]byte, len(sound)-pageSize)), 0o600))
	w.doctor().wantOnly("fail store", "damaged", "mmgate restore")

	lab.Check(t, os.WriteFile(path, sound, 0o600))
	w.Edge.Sh("chmod -R o+rX " + w.Dir)
	w.doctor().wantOnly("warn store", "every user", "chmod o-r")
	w.Start()
	lab.Check(t, os.Remove(path))
	w.doctor().wantOnly("fail store", "removed", "mmgate user export")
}

func TestStateDir(t *testing.T) {
	w := newTCPWorld(t, "")
	lab.Check(t, os.Mkdir(w.StateDir, 0o500))
	w.doctorUnder(noCapabilities).want("fail store", "cannot write", "make state_dir")
	// The mount lives in a namespace of the command's own.
	w.doctorUnder([]string{"unshare", "-m", "sh", "-c", `mount -n -t tmpfs -o size=64k tmpfs state && exec "$@"`, "sh"}).
		wantOnly("fail store", "64 KiB free", "free some space")
	lab.Check(t, os.Chmod(w.StateDir, 0))
	w.doctorUnder(noCapabilities).wantOnly("fail gateway", "closed to this user", "as root")
}

func TestUserFiles(t *testing.T) {
	w := newTCPWorld(t, "")
	w.configure(tcp(backend) + "[users]\nfiles = [\"config.py\"]")
	w.Write("config.py", fmt.Sprintf("USERS = {'alice': %q, 'twin': %[1]q}", alice))
	w.bothWays(func() { w.doctor().wantOnly("warn users", "config.py", `"twin" has the secret of user "alice"`) })
	w.Write("config.py", fmt.Sprintf("USERS = {'alice': %q,\n", alice))
	w.doctor().wantOnly("fail users", "config.py:")
	w.doctor("--user", "nobody\x1b[2J").want("fail users", `no user "nobody\x1b[2J"`, "mmgate user ls")
}

func TestFleet(t *testing.T) {
	w := newTCPWorld(t, "")
	join := func(url string) { w.configure(tcp(backend) + fmt.Sprintf("[fleet]\nredis = %q", url)) }
	join("redis://:" + password + "@127.0.0.1:6379")
	w.doctor().wantOnly("fail fleet", "refused", "start Redis")
	w.Edge.Redis(6379, "--requirepass", "another")
	w.doctor().wantOnly("fail fleet", "WRONGPASS", "check the user and the password")
	w.Edge.Redis(6380, "--replicaof", "127.0.0.1", "6379")
	join("redis://127.0.0.1:6380")
	w.bothWays(func() { w.doctor().wantOnly("fail fleet", "READONLY", "name the master") })
}
