package install

import (
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// run runs a program that must succeed. It has no deadline, since a cold build takes minutes.
func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	for _, entry := range cmd.Environ() {
		if !strings.HasPrefix(entry, "GIT_") && !strings.HasPrefix(entry, "MAKE") && !strings.HasPrefix(entry, "VERSION=") {
			cmd.Env = append(cmd.Env, entry)
		}
	}
	cmd.Env = append(cmd.Env, "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_AUTHOR_NAME=test", "GIT_COMMITTER_NAME=test",
		"EMAIL=test@localhost", "GIT_COMMITTER_DATE=2026-01-31T12:00:00Z")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, out)
	}
	return strings.TrimSpace(string(out))
}

// publish commits the working tree to a new repository, and returns its URL.
func publish(t *testing.T) string {
	git, dir := lab.Need(t, "git"), lab.Dir(t)
	origin := filepath.Join(dir, "origin.git")
	run(t, dir, git, "init", "--bare", origin)
	for _, args := range [][]string{{"add", "--all", "--", ".", ":!*_test.go", ":!test"}, {"commit", "--message=test"}} {
		run(t, lab.Root(t), git, append([]string{"--git-dir=" + origin, "--work-tree=."}, args...)...)
	}
	return "file://" + origin
}

func needRoot(t *testing.T) {
	if os.Chown(lab.Dir(t), 1, 1) != nil {
		lab.Missing(t, "a second user id", "run the tests as root")
	}
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	lab.Check(t, err)
	return string(text)
}

// edgeWithWorker has a worker on loopback, and its config.py.
type edgeWithWorker struct {
	*testbed.Bed
	worker   *fake.Telegram
	configPy string
}

var alice = mt.Secret("alice")

func newEdge(t *testing.T) *edgeWithWorker {
	e := &edgeWithWorker{Bed: testbed.New(t)}
	e.worker = fake.NewWorker(t, e.Edge.Listen("127.0.0.1:8080"), alice)
	e.configPy = lab.WriteFile(t, lab.Dir(t), "config.py",
		"PORT = 8080\nLISTEN_ADDR_IPV6 = None\nMASK = False\nTLS_DOMAIN = 'example.org'\nUSERS = {'alice': '"+alice+"'}\n")
	return e
}

// mainJob is a Telegram client that reaches the worker from its own address.
func (e *edgeWithWorker) mainJob(t *testing.T) *mt.Conn {
	t.Helper()
	conn := mt.Connect(t, e.Client.Dial(lab.Edge4+":443"), mt.Options{Secret: alice})
	if got := e.worker.Visits.Last(t).Peer; got != conn.LocalAddr().String() {
		t.Errorf("the worker saw %s, not %s", got, conn.LocalAddr())
	}
	return conn
}

// siteAddr is where withInternet serves the site of mt.Domain.
const siteAddr = "203.0.113.2"

// withInternet puts a fake DC at Telegram's own addresses and a site at siteAddr, since a first
// config points nowhere else.
func (e *edgeWithWorker) withInternet(t *testing.T) {
	e.Client.Own("149.154.160.0/20", "91.108.0.0/16", "91.105.192.0/23", "95.161.76.0/24", "2001:67c:4e8::/48", "2001:b28:f23c::/46")
	e.DC = fake.NewDC(t, e.Client.Listen(":443"))
	site := lab.NewHost(t)
	lab.Link(e.Edge, site, "203.0.113.0/24")
	e.Site = fake.NewSite(t, site.Listen(siteAddr+":443"))
}

var linkPattern = regexp.MustCompile(`tg://proxy\S+`)

// open connects by the first link in text.
func (e *edgeWithWorker) open(t *testing.T, text string) *mt.Conn {
	t.Helper()
	link, err := url.Parse(linkPattern.FindString(text))
	lab.Check(t, err)
	query := link.Query()
	if query.Get("server") != lab.Edge4 {
		t.Fatalf("there is no link to the edge in:\n%s", text)
	}
	options, err := mt.ParseLinkSecret(query.Get("secret"))
	lab.Check(t, err)
	conn := mt.Connect(t, e.Client.Dial(lab.Edge4+":"+query.Get("port")), options)
	lab.Check(t, conn.Echo(1000))
	return conn
}

// setting returns the value of a unit's key.
func setting(t *testing.T, unit, key string) string {
	t.Helper()
	m := regexp.MustCompile("(?m)^" + key + "=(.*)$").FindStringSubmatch(unit)
	if m == nil {
		t.Fatalf("the unit has no %s", key)
	}
	return m[1]
}
