package migrate

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

const (
	patient = "--timeout=60s"

	// These match what host.connect returns.
	viaNginx      = `^.*:8989 .*"nginx".*\n$`
	viaOldWorker  = `(127\.0\.0\.1|\[::1\])\]?:808[01] `
	viaRekeyed    = `(127\.0\.0\.1|\[::1\]):908[01] `
	withoutWorker = `^.*:8989 .*"mmgate.*\n$`
)

func TestRekeyAndTheWayBack(t *testing.T) {
	h := newHost(t, "IGNORE_TIME_SKEW = True\nUSER_MAX_TCP_CONNS = {'bob': 50}")
	moveAndGoBack(h, "--rekey", viaRekeyed, func() {
		for _, mode := range mt.Modes {
			h.connect(public, mt.Options{Secret: bob, Mode: mode})
		}
		h.connect(public, mt.Options{Secret: alice, Time: time.Now().AddDate(-1, 0, 0)})
		if warning := h.Try("user", "add", "carol", "--secret", mt.Secret("carol")).Stderr; warning != "" {
			t.Errorf("with rekey, adding a user warns: %s", warning)
		}
		h.wantPath(public, "carol", viaRekeyed)
		adoptUsers(h)
	})
}

// adoptUsers moves the files' users into the store, and removes the files from the config.
func adoptUsers(h *host) {
	before := h.User("bob")
	h.edit(h.config(), `(?m)^files = .*`, "")
	early := h.Try("reload")
	if early.Code != 1 || !strings.Contains(early.Stderr, "mmgate user adopt") {
		h.T.Fatalf("a reload that would drop the files' users: exit %d, %s", early.Code, early.Output())
	}
	h.Cmd("user", "adopt")
	h.Cmd("reload")
	h.wantAllConnected()
	h.wantPath(public, "bob", viaRekeyed)
	if after := h.User("bob"); after.MaxConns == nil || *after.MaxConns != 50 || before.Total == 0 || after.Total < before.Total {
		h.T.Errorf("bob was %+v\nand is %+v", before, after)
	}
}

func TestDirectAndTheWayBack(t *testing.T) {
	h := newHost(t, "TLS_DOMAIN = 'https://example.org:443/'")
	moveAndGoBack(h, "--direct", withoutWorker, func() {
		h.connect(public, mt.Options{Secret: alice, Domain: "https://example.org:443/"}) // a link that the workers gave out
		h.writeUsers("", "alice", "bob", "erin")
		lab.Eventually(t, "the bot's new user", func() bool { return strings.Contains(h.Cmd("user", "ls"), "erin") })
		h.wantPath(public, "erin", withoutWorker)
	})
}

// moveAndGoBack follows both lists of commands that init prints, under open connections, and calls meanwhile between them.
func moveAndGoBack(h *host, flag, path string, meanwhile func()) {
	const showNetwork = "ip rule; ip -6 rule; nft list ruleset"
	o := newOperator(h)
	network, oldFile := h.Edge.Sh(showNetwork), h.read(filepath.Join(h.Dir, oldFiles[0]))
	h.wantPath(public, "alice", viaNginx)
	h.wantPath(lab.Edge4+":8080", "alice", ":8080 ")

	printed := h.init(flag)
	checked := h.Cmd("check")
	if h.read(filepath.Join(h.Dir, oldFiles[0])) != oldFile || !strings.HasSuffix(checked, "users listed: 2.\n") {
		h.T.Fatal("init has changed a worker's file, or lost a user")
	}
	if before := h.Try("doctor", patient).Stdout; !strings.Contains(before, "FAIL  bypass") {
		h.T.Errorf("doctor with the old workers open:\n%s", before)
	}

	o.follow(o.section(printed, "To switch"))
	h.wantPath(public, "bob", path)
	h.wantPath(net.JoinHostPort(lab.Edge6, "8989"), "bob", path)
	h.wantClosed(lab.Edge4+":8080", net.JoinHostPort(lab.Edge6, "8081"), lab.Edge4+":9080", net.JoinHostPort(lab.Edge6, "9081"))
	h.Client.Own("203.0.113.0/24")
	if _, err := mt.Handshake(h.Client.DialFrom("203.0.113.9", public), mt.Options{Secret: bob}); err == nil {
		h.T.Error("an address that nginx denied is served")
	}
	meanwhile()

	moved := h.read(h.config())
	o.follow(o.section(h.read(filepath.Join(h.Dir, "workers/steps.txt")), "To go back"))
	h.wantPath(public, "alice", viaNginx)
	h.wantPath(lab.Edge4+":8080", "alice", ":8080 ")
	left := h.Edge.Sh(showNetwork)
	if left != network || len(o.stop) > 0 || h.read(h.config()) != moved {
		h.T.Errorf("%d units still run; the network was:\n%s\nand is:\n%s\nthe config was:\n%s\nand is:\n%s", len(o.stop), network, left, moved, h.read(h.config()))
	}
}

// wantClosed waits only briefly: an open port is a veth away, and a stall can only hide one.
func (h *host) wantClosed(addrs ...string) {
	h.T.Helper()
	for _, addr := range addrs {
		ctx, cancel := context.WithTimeout(h.T.Context(), 300*time.Millisecond)
		if conn, err := h.Client.DialContext(ctx, "tcp", addr); err == nil {
			conn.Close()
			h.T.Errorf("%s is open to other hosts", addr)
		}
		cancel()
	}
}

func TestPlainInitStandsInFrontOfTheWorkers(t *testing.T) {
	h := newHost(t, "")
	printed := h.init("--listen", "8990")
	if _, err := os.Stat(filepath.Join(h.Dir, "workers")); err == nil || !strings.Contains(printed, "go round the gateway") {
		t.Errorf("plain init wrote more than a config, or did not warn:\n%s", printed)
	}
	h.Start()
	h.wantPath(lab.Edge4+":8990", "alice", viaOldWorker)
	h.wantPath(net.JoinHostPort(lab.Edge6, "8990"), "alice", viaOldWorker)
	if warning := h.Try("user", "add", "carol").Stderr; !strings.Contains(warning, "rekey") {
		t.Errorf("no warning that the workers lack a new user: %q", warning)
	}
}

func TestAHostWithoutIPv6(t *testing.T) {
	h := newEmptyHost(t)
	h.Edge.Sysctl("net.ipv6.conf.all.disable_ipv6", "1")
	h.start("")

	printed := h.init("--listen", "8990") + h.read(h.config())
	h.Start()
	h.wantPath(lab.Edge4+":8990", "alice", viaOldWorker)
	advice := h.Try("doctor", patient).Stdout
	if strings.Contains(printed+advice, "::1") || !strings.Contains(advice, "LISTEN_ADDR_IPV6 = None") {
		t.Errorf("init and doctor speak of IPv6:\n%s%s", printed, advice)
	}
	h.hangUp()
	h.Stop()

	lab.Check(t, os.Remove(h.config()))
	o := newOperator(h)
	o.follow(o.section(h.init("--rekey"), "To switch"))
	h.wantPath(public, "alice", viaRekeyed)
}

func TestInitLearnsFromTheRunningWorker(t *testing.T) {
	t.Parallel()
	edge := lab.NewHost(t)
	dir, venv := lab.Dir(t), lab.Dir(t)
	lab.Check(t, os.Symlink(lab.Need(t, lab.Python), venv+"/python3"))
	script := lab.WriteFile(t, lab.Dir(t), "100% $proxy.py", "import socket, time\ns = socket.create_server(('', 8080))\ntime.sleep(300)\n")
	lab.WriteFile(t, dir, "config.py", "import os\nPORT = 8080\nUSERS = {name: os.getenv('SECRET', '"+bob+"') for name in ['alice']}\n")
	worker := exec.Command("env", "PATH="+venv, "SECRET="+alice, "python3", script, "config.py")
	worker.Dir = dir
	edge.SpawnCmd(worker).Await("its port", func() bool { return edge.Listening("tcp", 8080) })

	config := filepath.Join(lab.Dir(t), "mmgate.toml")
	command := []string{lab.Binary(t), "init", "-c", config, "--stun=", "--nginx=", "--rekey", dir + "/config.py"}
	without := edge.Run("env", command...)
	if without.Code != 1 || !strings.Contains(without.Stderr, `reads the variable "SECRET"`) {
		t.Errorf("without the worker's variable: exit %d, %s", without.Code, without.Output())
	}
	printed := edge.Run("env", append([]string{"SECRET=" + alice}, command...)...).Output()
	checked := edge.Run(lab.Binary(t), "check", "-c", config).Output()
	unit, _ := os.ReadFile(filepath.Dir(config) + "/workers/mmgate-worker@.service")
	execStart := regexp.MustCompile(`ExecStart=.*`).Find(unit)
	if want := `ExecStart="` + venv + `/python3" "` + filepath.Dir(script) + `/100%% $$proxy.py" `; !strings.HasPrefix(string(execStart), want) ||
		!strings.Contains(printed, "It is run with "+venv+"/python3") || !strings.Contains(checked, "users listed: 1") {
		t.Errorf("%s\n%s%s", execStart, printed, checked)
	}
}
