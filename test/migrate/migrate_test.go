package migrate

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

const (
	public = lab.Edge4 + ":8989"
	spare  = lab.Edge4 + ":8990"

	nginxServer = "server { listen 8989; proxy_pass workers; }"
	nginxStream = `stream {
		upstream workers { server 127.0.0.1:8080; server 127.0.0.1:8081; }
		server { listen 127.0.0.1:7000; proxy_pass workers; } # stands for whatever else nginx serves
		` + nginxServer + "\n}"
)

var alice, bob = mt.Secret("alice"), mt.Secret("bob")

// host is an operator's box, as the page finds it.
type host struct {
	*lab.Gateway
	t            *testing.T
	client, edge *lab.Host
	nginx        *lab.Process
	nginxConf    string
	servers      map[string][]*fake.Telegram // "workers", "rekeyed" and "telegram"
	held         []*mt.Conn
}

func newHost(t *testing.T) *host {
	h := &host{t: t, servers: map[string][]*fake.Telegram{}}
	h.client, h.edge = lab.Pair(t)
	h.Gateway = h.edge.NewGateway("")
	lab.Check(t, os.Remove(h.config()))
	fake.NewSite(t, h.edge.Listen("127.0.0.1:8443"))
	h.startWorkers("workers", 8080, alice, bob)
	h.writeUsers(fmt.Sprintf("'alice': %q, 'bob': %q", alice, bob))

	command := h.edge.NginxCommand(nginxStream)
	h.nginxConf = command[len(command)-1]
	h.edit(h.nginxConf, "master_process off;", "") // it takes a master to reload
	h.nginx = h.edge.Serve(8989, command[0], command[1:]...)
	return h
}

func (h *host) config() string { return filepath.Join(h.Dir, "mmgate.toml") }

func (h *host) startWorkers(kind string, firstPort int, secrets ...string) {
	for port := firstPort; port < firstPort+2; port++ {
		for _, ip := range []string{"127.0.0.1", "::1"} {
			h.servers[kind] = append(h.servers[kind], fake.NewWorker(h.t, h.edge.Listen(lab.Addr(ip, port)), secrets...))
		}
	}
}

// writeUsers is the operator's bot.
func (h *host) writeUsers(users string) {
	for _, port := range []int{8080, 8081} {
		h.Write(fmt.Sprintf("config%d.py", port), fmt.Sprintf(
			"PORT = %d\nUSERS = {%s}\nTLS_DOMAIN = 'example.org'\nMASK_HOST = '127.0.0.1'\nMASK_PORT = 8443\n", port, users))
	}
}

func (h *host) read(path string) string {
	text, err := os.ReadFile(path)
	lab.Check(h.t, err)
	return string(text)
}

// edit replaces what a pattern matches in a file, and returns the way back.
func (h *host) edit(path, pattern, with string) (undo func()) {
	h.t.Helper()
	before := h.read(path)
	after := regexp.MustCompile(pattern).ReplaceAllLiteralString(before, with)
	if after == before {
		h.t.Fatalf("there is no %s in:\n%s", pattern, before)
	}
	lab.WriteFile(h.t, filepath.Dir(path), filepath.Base(path), after)
	return func() { lab.WriteFile(h.t, filepath.Dir(path), filepath.Base(path), before) }
}

func (h *host) reloadNginx(listens bool) {
	lab.Check(h.t, syscall.Kill(h.nginx.Pids()[0], syscall.SIGHUP))
	lab.EventuallyEqual(h.t, "whether nginx has its port", listens, func() bool { return h.edge.Listening("tcp", 8989) })
}

func (h *host) visits(kind string) (n int, peers string) {
	for _, server := range h.servers[kind] {
		for _, visit := range server.Visits.All() {
			n, peers = n+1, peers+" "+visit.Peer+" "
		}
	}
	return n, peers
}

// connect checks where a new client arrives and whether its address shows there, and that
// every earlier client is still connected.
func (h *host) connect(addr, secret, kind string, transparent bool) {
	h.t.Helper()
	before, _ := h.visits(kind)
	conn := mt.Connect(h.t, h.client.Dial(addr), mt.Options{Secret: secret})
	after, peers := h.visits(kind)
	if shown := strings.Contains(peers, " "+conn.LocalAddr().String()+" "); after != before+1 || shown != transparent {
		h.t.Fatalf("%s: %d new visits from %s, and its peers are%s", kind, after-before, conn.LocalAddr(), peers)
	}
	h.held = append(h.held, conn)
	for i, old := range h.held {
		lab.Check(h.t, old.SetDeadline(time.Now().Add(lab.Patience)))
		if err := old.Echo(1000); err != nil {
			h.t.Fatalf("connection %d has ended: %v", i, err)
		}
	}
}

// fromPage returns the first group of a pattern in the manual's page.
func (h *host) fromPage(pattern string) string {
	m := regexp.MustCompile(pattern).FindStringSubmatch(h.read(lab.Root(h.t) + "/docs/from-workers.md"))
	if m == nil {
		h.t.Fatalf("the page has no %s", pattern)
	}
	return m[1]
}

func TestEachStepAndItsWayBack(t *testing.T) {
	h := newHost(t)
	rules := h.edge.Sh("ip rule; ip -6 rule")
	h.connect(public, alice, "workers", false)

	flags := strings.Fields(h.fromPage(`mmgate init -c \S+ (.*) /opt/`))
	h.Cmd(append(append([]string{"init"}, flags...), "config8080.py", "config8081.py")...)
	h.edit(h.config(), `(?m)^source = `, "health_timeout = \"50s\"\nconnect_timeout = \"50s\"\nsource = ") // for a busy machine
	h.Start()
	h.connect(spare, alice, "workers", true)
	h.connect(net.JoinHostPort(lab.Edge6, "8990"), alice, "workers", true)
	if warning := h.Try("user", "add", "carol", "--secret", mt.Secret("carol")).Stderr; !strings.Contains(warning, "rekey") {
		t.Errorf("no warning that the workers lack a new user: %q", warning)
	}

	backToNginx := h.switchPorts()
	backToPlainWorkers := h.rekey()
	backToWorkers := h.dropWorkers()
	backToWorkers()
	backToPlainWorkers()
	backToNginx()

	for _, conn := range h.held {
		conn.Close()
	}
	h.held = nil
	h.Stop()
	h.connect(public, alice, "workers", false)
	if left := h.edge.Sh("ip rule; ip -6 rule"); left != rules {
		t.Errorf("the rules were:\n%s\nand are:\n%s", rules, left)
	}
}

func (h *host) switchPorts() (back func()) {
	undoPort := h.edit(h.config(), ":8990", ":8989")
	if early := h.Try("reload"); early.Code != 1 || !strings.Contains(early.Stderr, "address already in use") {
		h.t.Fatalf("a reload while nginx has the port: exit %d, %s", early.Code, early.Output())
	}
	h.connect(public, alice, "workers", false)

	undoNginx := h.edit(h.nginxConf, regexp.QuoteMeta(nginxServer), "")
	h.reloadNginx(false)
	h.Cmd("reload")
	h.connect(public, alice, "workers", true)
	return func() {
		undoPort()
		undoNginx()
		h.Cmd("reload")
		h.reloadNginx(true)
		h.connect(public, alice, "workers", false)
	}
}

func (h *host) rekey() (back func()) {
	_, rest, _ := strings.Cut(h.read(h.config()), `# rekey = "`)
	secret, _, _ := strings.Cut(rest, `"`)
	h.startWorkers("rekeyed", 9080, secret)
	pool := strings.Replace(h.fromPage(`(backends = .*\nrekey = .*)`), "<32 hex digits>", secret, 1)
	undo := h.edit(h.config(), `backends = .*`, pool)
	h.Cmd("reload")
	h.connect(public, bob, "rekeyed", true)
	h.connect(public, mt.Secret("carol"), "rekeyed", true)
	if warning := h.Try("user", "add", "dave").Stderr; strings.Contains(warning, "rekey") {
		h.t.Errorf("with rekey, adding a user warns: %s", warning)
	}

	h.writeUsers(fmt.Sprintf("'alice': %q, 'bob': %q, 'erin': %q", alice, bob, mt.Secret("erin")))
	lab.Eventually(h.t, "the bot's new user", func() bool { return strings.Contains(h.Cmd("user", "ls"), "erin") })
	h.connect(public, mt.Secret("erin"), "rekeyed", true)
	return func() {
		undo()
		h.Cmd("reload")
		h.connect(public, bob, "workers", true)
	}
}

func (h *host) dropWorkers() (back func()) {
	h.servers["telegram"] = []*fake.Telegram{fake.NewDC(h.t, h.edge.Listen("127.0.0.1:4430"))}
	undo := h.edit(h.config(), `to = "workers"`, "to = \"telegram\"\n[telegram.dc]\n2 = [\"127.0.0.1:4430\"]")
	h.Cmd("reload")
	h.connect(public, alice, "telegram", false)
	return func() {
		undo()
		h.Cmd("reload")
		h.connect(public, alice, "rekeyed", true)
	}
}
