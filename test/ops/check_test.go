package ops

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/testbed"
)

func TestCheckAndTheStartAgree(t *testing.T) {
	t.Parallel()
	const plain = `source = "gateway"`
	withCaps := func(caps string) []string {
		return []string{lab.Need(t, "setpriv"), "--bounding-set", caps, "--inh-caps", "-all"}
	}
	for _, c := range []struct {
		name, top, addr, listen, pool, setup string
		wrap                                 []string
		want                                 string // in check's error; empty if the gateway starts
	}{
		{name: "a log in the state_dir that the start makes", listen: `access_log = "state/a.log"`, pool: plain},
		{name: "a FIFO with no reader", listen: `access_log = "fifo"`, setup: "mkfifo fifo", pool: plain},
		{name: "no log folder", listen: `access_log = "logs/a.log"`, want: "there is no folder"},
		{name: "a closed log folder", listen: `access_log = "logs/a.log"`, setup: "mkdir -m 555 logs", pool: plain, wrap: withCaps("-all"), want: "access_log: the user"},
		{name: "a folder for a log", listen: `access_log = "."`, want: "name a file"},
		{name: "a file for state_dir", setup: "touch state", want: "not a folder"},
		{name: "a damaged store", setup: "mkdir state; seq 1000 >state/users.db", want: "damaged"},
		{name: "a lost store", setup: "mkdir state; seq 1000 >state/users.db-wal", want: "put the file back"},
		{name: "a file for the admin socket", setup: "mkdir state; touch state/admin.sock", want: "move it away"},
		{name: "another host's address", addr: "192.0.2.99:8443", want: "not an address of this host"},
		{name: "the same for metrics", top: "metrics = { listen = \"192.0.2.99:9100\", per_user = false }", want: "metrics.listen"},
		{name: "a low port", addr: "0.0.0.0:443", pool: plain, wrap: withCaps("-all"), want: "CAP_NET_BIND_SERVICE"},
		{name: "no right to route", wrap: withCaps("-all,+net_raw"), want: "CAP_NET_ADMIN"},
		{name: "a mark of ours", top: "mark = 114", want: "choose another"},
		{name: "too many ports", addr: "0.0.0.0:8000-8999", wrap: []string{lab.Need(t, "prlimit"), "--nofile=256"}, want: "ulimit"},
	} {
		t.Run(c.name, func(t *testing.T) {
			b := testbed.New(t)
			if c.addr == "" {
				c.addr = "0.0.0.0:8443"
			}
			b.Configure(c.top + "\n[[listen]]\nprotocol = \"tcp\"\nto = \"p\"\naddr = \"" + c.addr + "\"\n" + c.listen + "\n" + testbed.Pool("p", c.pool, "127.0.0.1:9000"))
			b.Edge.Sh("cd " + b.Dir + "\n" + c.setup)
			command := slices.Concat(c.wrap, []string{b.Binary, "check", "-c", filepath.Join(b.Dir, "mmgate.toml")})
			checked := b.Edge.Run(command[0], command[1:]...)
			if (checked.Code == 0) != (c.want == "") || !strings.Contains(checked.Stderr, c.want) {
				t.Fatalf("check: exit %d, want %q:\n%s", checked.Code, c.want, checked.Output())
			}
			b.Wrap = c.wrap
			if c.want == "" {
				b.Start()
			} else if code := b.Launch().Wait(); code != 1 {
				t.Errorf("the start: exit %d", code)
			}
		})
	}
}

func TestCheckWarnsOfAPortThatAnotherProgramHolds(t *testing.T) {
	t.Parallel()
	b := testbed.New(t)
	b.Configure(testbed.Listener(443, "tcp", "p") + testbed.Listener(53, "udp", "p") + testbed.Pool("p", `source = "gateway"`, "127.0.0.1:9000"))
	tcp, udp := b.Edge.Listen(lab.Edge4+":443"), b.Edge.ListenUDP("127.0.0.1:53")
	lab.WantText(t, b.Try("check").Stderr, "holds "+lab.Edge4+":443", "holds 127.0.0.1:53")
	tcp.Close()
	udp.Close()
	b.Start()
	if checked := b.Try("check"); checked.Code != 0 || checked.Stderr != "" {
		t.Errorf("beside the gateway itself: exit %d, %s", checked.Code, checked.Output())
	}
}

// The packaged unit is put in a /run of the command's own, with nobody as its user.
func TestCheckJudgesForThePackagedUnit(t *testing.T) {
	t.Parallel()
	b := testbed.New(t)
	if os.Chown(lab.Dir(t), 1, 1) != nil {
		lab.Missing(t, "a second user id", "run the tests as root")
	}
	check := func(log, setup string) lab.Result {
		b.Configure("state_dir = \"/run/gate\"\n" + testbed.Listener(443, "tcp", "p") + "access_log = \"" + log + "\"\n" + testbed.Pool("p", "", "127.0.0.1:9000", "[::1]:9000"))
		return b.Edge.Run("unshare", "--mount", "sh", "-euc", `
			umask 022; mount -t tmpfs -o mode=755 tmpfs /run; mkdir -p /run/logs /run/systemd/system/mmgate.service.d; cd /run/systemd/system
			install -m 644 "$1/mmgate.toml" /run; cp "$2/scripts/systemd/mmgate.service" .
			edit() { printf '%s\n' '[Service]' "$@" >>mmgate.service.d/override.conf; }
			edit User=nobody RuntimeDirectory=gate ExecStart= 'ExecStart=/usr/bin/mmgate run -c /run/mmgate.toml'
			`+setup+`
			"$0" check -c /run/mmgate.toml`, b.Binary, b.Dir, lab.Root(t))
	}
	for _, c := range []struct{ log, setup, want string }{
		{"/run/gate/a.log", "", ""},
		{"/run/logs/a.log", "chown nobody /run/logs", "add ReadWritePaths=/run/logs "},
		{"/run/logs/a.log", "edit ReadWritePaths=/run/logs", "nobody cannot write /run/logs"},
		{"/run/logs/a.log", "edit ReadWritePaths=/run/logs; chown nobody /run/logs", ""},
		{"/run/gate/a.log", "install -d -o nobody /run/gate; touch /run/gate/a.log", "nobody cannot write /run/gate/a.log"},
		{"/tmp/a.log", "", "PrivateTmp=yes"},
		{"stdout", "chmod 600 /run/mmgate.toml", "nobody cannot read /run/mmgate.toml"},
		{"stdout", "edit AmbientCapabilities=", "add it to AmbientCapabilities"},
	} {
		if got := check(c.log, c.setup); (got.Code == 0) != (c.want == "") || !strings.Contains(got.Stderr, c.want) {
			t.Errorf("%+v: exit %d\n%s", c, got.Code, got.Output())
		}
	}
}
