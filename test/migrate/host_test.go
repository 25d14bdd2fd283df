package migrate

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

const (
	public = lab.Edge4 + ":8989"

	// workersDC is the address that mtprotoproxy has for DC 2. The edge owns it, so nothing leaves.
	workersDC = "149.154.167.51"

	nginxServer = "server { listen 8989; listen [::]:8989; deny 203.0.113.0/24; proxy_pass workers; }"
	nginxStream = `stream {
		upstream workers { server 127.0.0.1:8080; server 127.0.0.1:8081; }
		server { listen 127.0.0.1:7000; proxy_pass 127.0.0.1:7001; } # stands for whatever else nginx serves
		` + nginxServer + "\n}"
)

var (
	alice, bob = mt.Secret("alice"), mt.Secret("bob")
	oldFiles   = []string{"config8080.py", "config8081.py"}

	// realWorker is the path of mtprotoproxy.py. Without it the workers are fakes.
	realWorker = os.Getenv("MTPROTOPROXY")
)

// host is an operator's server before the move: nginx in front of two workers that listen on every address.
type host struct {
	*testbed.Bed
	nginx        *lab.Process
	nginxCommand []string
	held         []*mt.Conn
}

// newHost takes further lines of the workers' files.
func newHost(t *testing.T, settings string) *host {
	h := newEmptyHost(t)
	h.start(settings)
	return h
}

func newEmptyHost(t *testing.T) *host {
	t.Parallel()
	h := &host{Bed: testbed.New(t).WithTelegram()}
	lab.Check(t, os.Remove(h.config()))
	h.Edge.Own(workersDC)
	fake.NewDC(t, h.Edge.Listen(workersDC+":443"))
	if realWorker == "" {
		h.Write("mtprotoproxy.py", "")
	}
	return h
}

func (h *host) start(settings string) {
	h.writeUsers(settings, "alice", "bob")
	for _, file := range oldFiles {
		h.startWorker(filepath.Join(h.Dir, file), exec.Command(lab.Python, realWorker, file))
	}
	h.nginxCommand = h.Edge.NginxCommand(nginxStream)
	h.edit(h.nginxConf(), "master_process off;", "") // it takes a master to reload
	h.nginx = h.Edge.Serve(8989, h.nginxCommand[0], h.nginxCommand[1:]...)
}

func (h *host) config() string    { return filepath.Join(h.Dir, "mmgate.toml") }
func (h *host) nginxConf() string { return h.nginxCommand[len(h.nginxCommand)-1] }

// writeUsers is the operator's bot.
func (h *host) writeUsers(settings string, names ...string) {
	var users string
	for _, name := range names {
		users += fmt.Sprintf("%q: %q, ", name, mt.Secret(name))
	}
	site, sitePort, _ := net.SplitHostPort(testbed.SiteAddr)
	for i, file := range oldFiles {
		h.Write(file, fmt.Sprintf("PORT = %d\nUSERS = {%s}\nTLS_DOMAIN = %q\nMASK_HOST = %q\nMASK_PORT = %s\nMY_DOMAIN = %q\nTG_READ_TIMEOUT = 600\n%s\n",
			8080+i, users, mt.Domain, site, sitePort, lab.Edge4, settings))
	}
}

// startWorker runs the real worker's command, or else a fake with the port, addresses and secrets that Python reads in file.
func (h *host) startWorker(file string, real *exec.Cmd) (stop func()) {
	h.T.Helper()
	const show = `import runpy, sys
c = runpy.run_path(sys.argv[1])
print(c["PORT"])
print(c.get("LISTEN_ADDR_IPV4", "0.0.0.0"), c.get("LISTEN_ADDR_IPV6") or "")
print(*c["USERS"].values())`
	result := h.Edge.Run(lab.Need(h.T, lab.Python), "-c", show, file)
	if result.Code != 0 {
		h.T.Fatalf("Python cannot read %s: %s", file, result.Output())
	}
	lines := strings.Split(result.Stdout, "\n")
	port, err := strconv.Atoi(lines[0])
	lab.Check(h.T, err)
	if realWorker != "" {
		real.Dir = h.Dir
		p := h.Edge.SpawnCmd(real)
		p.Await("the worker's port", func() bool { return h.Edge.Listening("tcp", port) })
		return p.Kill
	}
	var servers []*fake.Telegram
	for ip := range strings.FieldsSeq(lines[1]) { // Go takes 0.0.0.0 for both families
		servers = append(servers, fake.NewWorker(h.T, h.Edge.Listen(lab.Addr(ip, port)), strings.Fields(lines[2])...))
	}
	return func() {
		for _, server := range servers {
			server.Close()
		}
	}
}

// init runs the command and returns what it printed, and points the config at the lab's DC.
func (h *host) init(flags ...string) string {
	h.T.Helper()
	args := append([]string{"init", "--stun=", "--nginx", h.nginxConf()}, flags...)
	result := h.Try(append(args, oldFiles...)...)
	if result.Code != 0 {
		h.T.Fatalf("init: %s", result.Output())
	}
	const patient = "\nhealth_timeout = \"50s\"\nconnect_timeout = \"50s\"\nsource = " // for a busy machine
	text := strings.Replace(h.read(h.config()), "\nsource = ", patient, 1)
	h.Write("mmgate.toml", text+"[telegram.dc]\n"+testbed.EveryDC(testbed.DCAddr))
	return result.Output()
}

func (h *host) read(path string) string {
	h.T.Helper()
	text, err := os.ReadFile(path)
	lab.Check(h.T, err)
	return string(text)
}

// edit replaces what a pattern matches in a file, and returns the way back.
func (h *host) edit(path, pattern, with string) (undo func()) {
	h.T.Helper()
	before := h.read(path)
	after := regexp.MustCompile(pattern).ReplaceAllLiteralString(before, with)
	if after == before {
		h.T.Fatalf("there is no %s in:\n%s", pattern, before)
	}
	lab.WriteFile(h.T, filepath.Dir(path), filepath.Base(path), after)
	return func() { lab.WriteFile(h.T, filepath.Dir(path), filepath.Base(path), before) }
}

func (h *host) reloadNginx() {
	lab.Check(h.T, syscall.Kill(h.nginx.Pids()[0], syscall.SIGHUP))
	listens := strings.Contains(h.read(h.nginxConf()), nginxServer)
	lab.EventuallyEqual(h.T, "whether nginx has its port", listens, func() bool { return h.Edge.Listening("tcp", 8989) })
}

// connect opens one more client and keeps it. It returns the addresses on the edge that have the
// client as their peer: the port that it dialled and, behind the gateway, a worker's.
func (h *host) connect(addr string, o mt.Options) (ends string) {
	h.T.Helper()
	o.LongRecords = true
	conn := mt.Connect(h.T, h.Client.Dial(addr), o)
	h.held = append(h.held, conn)
	h.wantAllConnected()
	return h.Edge.Sh(fmt.Sprintf("%s -Htnp state established dst '%s'", lab.Need(h.T, "ss"), conn.LocalAddr()))
}

// wantPath connects a user, and matches the result of connect.
func (h *host) wantPath(addr, name, pattern string) {
	h.T.Helper()
	if ends := h.connect(addr, mt.Options{Secret: mt.Secret(name)}); !regexp.MustCompile(pattern).MatchString(ends) {
		h.T.Fatalf("%s at %s: want %s, and the edge has:\n%s", name, addr, pattern, ends)
	}
}

func (h *host) wantAllConnected() {
	h.T.Helper()
	for i, old := range h.held {
		lab.Check(h.T, old.SetDeadline(time.Now().Add(lab.Patience)))
		if err := old.Echo(1000); err != nil {
			h.T.Fatalf("connection %d has ended: %v", i, err)
		}
	}
}

func (h *host) hangUp() {
	for _, conn := range h.held {
		conn.Close()
	}
	h.held = nil
}
