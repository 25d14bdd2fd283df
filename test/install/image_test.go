package install

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

// An image is a file for "docker load", unpacked.
type image struct {
	root string

	OS, Architecture string
	RootFS           struct {
		DiffIDs []string `json:"diff_ids"`
	}
	Config struct {
		User, WorkingDir     string
		Env, Entrypoint, Cmd []string
		Volumes              map[string]any
		Healthcheck          struct{ Test []string }
	}
}

// load reads an image as "docker load" does, with the same checks.
func load(t *testing.T, file string) *image {
	dir, i := lab.Dir(t), &image{root: lab.Dir(t)}
	run(t, dir, "tar", "-xf", file)
	var manifest []struct {
		Config           string
		RepoTags, Layers []string
	}
	lab.Check(t, json.Unmarshal([]byte(read(t, dir, "manifest.json")), &manifest))
	if len(manifest) != 1 || len(manifest[0].Layers) != 1 || len(manifest[0].RepoTags) != 1 {
		t.Fatalf("the manifest is %+v", manifest)
	}
	lab.WantText(t, read(t, lab.Root(t), "scripts/packaging/compose.yaml"), "image: "+manifest[0].RepoTags[0]+"\n")
	lab.Check(t, json.Unmarshal([]byte(read(t, dir, manifest[0].Config)), i))
	sum := run(t, dir, "sh", "-ec", `gzip -dc <"$0" >layer; tar -C "$1" --numeric-owner -xf layer; sha256sum <layer | cut -c-64`, manifest[0].Layers[0], i.root)
	if !slices.Equal(i.RootFS.DiffIDs, []string{"sha256:" + sum}) || i.OS != "linux" || i.Architecture != runtime.GOARCH {
		t.Fatalf("the layer's digest is %s, and the image is %+v", sum, i)
	}
	return i
}

// A container is an image with a volume. Each command is the first process of a PID namespace, on
// a read-only root, with only the image's variables and env.
type container struct {
	*image
	volume, user string
	env          []string
}

func (i *image) newContainer(t *testing.T, env ...string) *container {
	if got := slices.Collect(maps.Keys(i.Config.Volumes)); !slices.Equal(got, []string{i.Config.WorkingDir}) {
		t.Fatalf("the volumes are %v", got)
	}
	c := &container{i, lab.Dir(t) + "/volume", i.Config.User, env}
	run(t, i.root, "sh", "-ec", `mkdir -p proc dev; cp -a ".$0" "$1"`, i.Config.WorkingDir, c.volume)
	return c
}

// args returns the arguments of unshare that run a command.
func (c *container) args(t *testing.T, command ...string) []string {
	const mounts = `mount -n --bind "$0" "$0"; mount -n -t proc proc "$0/proc"; mount -n --rbind /dev "$0/dev"
		mount -n --bind "$1" "$0$2"; mount -n -o remount,bind,ro "$0"; shift 2; exec env -i "$@"`
	uid, gid, _ := strings.Cut(c.user, ":")
	return slices.Concat([]string{"--mount", "--pid", "--fork", "--kill-child", "sh", "-ec", mounts, c.root, c.volume, c.Config.WorkingDir},
		c.Config.Env, c.env, []string{lab.Need(t, "unshare"), "--root", c.root, "--wd", c.Config.WorkingDir, "--setuid", uid, "--setgid", gid}, command)
}

func (c *container) launch(t *testing.T, host *lab.Host) *lab.Process {
	return host.Spawn("unshare", c.args(t, slices.Concat(c.Config.Entrypoint, c.Config.Cmd)...)...)
}

func livesAsAContainer(t *testing.T, file string) {
	needRoot(t)
	i := load(t, file)
	checkRoots(t, read(t, i.root, "etc/ssl/certs/ca-certificates.crt"))
	t.Run("straight to Telegram", func(t *testing.T) { servesWithoutRoot(t, i) })
	t.Run("in front of a worker", func(t *testing.T) {
		e, c := newEdge(t), i.newContainer(t, "MMGATE_WORKERS=/data/config*.py")
		c.user = "0:0"
		lab.WriteFile(t, c.volume, "config.py", read(t, e.configPy))
		c.launch(t, e.Edge).WaitReady()
		e.mainJob(t)
	})
	t.Run("mistakes", func(t *testing.T) {
		host, c := lab.NewHost(t), i.newContainer(t, "MMGATE_LISTEN=https")
		fails := func(parts ...string) {
			t.Helper()
			p := c.launch(t, host)
			if code := p.Wait(); code != 1 {
				t.Errorf("exit %d", code)
			}
			lab.WantText(t, p.Log(), parts...)
		}
		fails("MMGATE_", "https", "no config was written")
		c.env, c.volume = nil, lab.Dir(t) // a folder of root's
		fails("chown " + c.user)
	})
}

func servesWithoutRoot(t *testing.T, i *image) {
	e, c := newEdge(t), i.newContainer(t, "MMGATE_DOMAIN="+mt.Domain, "MMGATE_HOST="+lab.Edge4, "MMGATE_SITE=")
	e.withInternet(t)
	e.Edge.Sysctl("net.ipv4.ip_unprivileged_port_start", "0") // as compose.yaml does
	exec := func(command ...string) lab.Result { return e.Edge.Run("unshare", c.args(t, command...)...) }
	wantHealth := func(want int) {
		t.Helper()
		if result := exec(c.Config.Healthcheck.Test[1:]...); result.Code != want {
			t.Errorf("the health check exits %d, not %d:\n%s", result.Code, want, result.Output())
		}
	}

	first := c.launch(t, e.Edge)
	first.WaitReady()
	status := read(t, fmt.Sprint("/proc/", first.Pid()), "status")
	if !regexp.MustCompile(`(?s)Uid:\t[1-9].*CapPrm:\t0+\n`).MatchString(status) {
		t.Errorf("the gateway has root or a capability:\n%s", status)
	}
	wantHealth(0)
	links := []string{exec("mmgate", "user", "link", "first").Output(), exec("mmgate", "user", "add", "bob").Output()}
	for _, link := range links {
		e.open(t, link).Close()
	}
	if code := first.Stop(); code != 0 {
		t.Errorf("SIGTERM gave exit %d", code)
	}
	wantHealth(1)

	c.env = []string{"MMGATE_DOMAIN=other.example"}
	second := c.launch(t, e.Edge)
	second.WaitReady()
	lab.WantText(t, second.Log(), "variables are not read")
	e.StateDir = c.volume + "/state"
	if used := e.User("bob").Used; used < 2000 {
		t.Errorf("after a restart bob has used %d bytes", used)
	}
	for _, link := range links {
		e.open(t, link)
	}
	if log := first.Log() + second.Log(); regexp.MustCompile(`[0-9a-f]{32}`).MatchString(log) {
		t.Errorf("the log has a secret:\n%s", log)
	}
}

// checkRoots looks for the root that Let's Encrypt's own API needs.
func checkRoots(t *testing.T, text string) {
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		root, err := x509.ParseCertificate(block.Bytes)
		lab.Check(t, err)
		if root.Subject.CommonName == "ISRG Root X1" {
			return
		}
	}
	t.Error("the image lacks Let's Encrypt's root")
}
