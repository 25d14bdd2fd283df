package fleet

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/testbed"
)

// cli runs redis-cli on the hub, and returns what it printed.
func (w *rig) cli(ip string, port int, args ...string) string {
	w.t.Helper()
	return w.hub.Run(lab.Need(w.t, "redis-cli"), append([]string{"-h", ip, "-p", strconv.Itoa(port)}, args...)...).Output()
}

func (w *rig) awaitCLI(want, ip string, port int, args ...string) {
	w.t.Helper()
	lab.Eventually(w.t, "Redis says "+want, func() bool { return strings.Contains(w.cli(ip, port, args...), want) })
}

// The replica is cut off first, so the failover loses acknowledged changes.
func TestSentinelFailover(t *testing.T) {
	w := newRig(t)
	masterHost, masterIP := w.newHost()
	replicaHost, replicaIP := w.newHost()
	master := masterHost.Redis(6379, "--requirepass", "pw", "--repl-diskless-sync-delay", "0")
	replicaHost.Redis(6379, "--requirepass", "pw", "--masterauth", "pw", "--replicaof", masterIP, "6379")
	w.awaitCLI("master_link_status:up", replicaIP, 6379, "-a", "pw", "info", "replication")
	w.hub.Serve(26379, lab.Need(t, "redis-server"), lab.WriteFile(t, lab.Dir(t), "sentinel.conf", `protected-mode no
sentinel monitor main `+masterIP+` 6379 1
sentinel auth-pass main pw
sentinel down-after-milliseconds main 5000
sentinel failover-timeout main 10000
`), "--sentinel")
	w.awaitCLI(replicaIP, hubIP, 26379, "sentinel", "replicas", "main")

	// The first Sentinel of the list is down.
	a, b, c := w.start(fmt.Sprintf(`redis = "redis+sentinel://%s:1?addr=%[1]s:26379&master_name=main&password=pw"`, hubIP))
	a.AddUser("ann", "")
	w.useAll("ann")
	block(t, replicaHost, masterIP, 6379)
	a.AddUser("bob", "")
	w.useAll("bob")
	w.checkBill("bob")

	master.Kill()
	w.useAll("ann")
	for _, e := range w.edges {
		e.WaitLog("Redis has lost rows")
	}
	w.awaitRedis()
	w.checkBill("ann")
	w.checkBill("bob")
	conn := c.connect("bob")
	b.Cmd("user", "rm", "bob")
	testbed.WantCut(t, conn)
}

func TestCluster(t *testing.T) {
	w := newRig(t)
	ports, dir := []int{7001, 7002, 7003}, lab.Dir(t)
	node := func(port int) *lab.Process {
		return w.hub.Redis(port, "--cluster-enabled", "yes", "--cluster-config-file", fmt.Sprint(dir, "/", port), "--cluster-announce-ip", hubIP)
	}
	nodes, create := map[int]*lab.Process{}, []string{"--cluster-yes", "--cluster", "create"}
	for _, port := range ports {
		nodes[port], create = node(port), append(create, lab.Addr(hubIP, port))
	}
	lab.WantText(t, w.cli(hubIP, ports[0], create...), "All 16384 slots covered")
	for _, port := range ports {
		w.awaitCLI("cluster_state:ok", hubIP, port, "cluster", "info")
	}
	a, b, c := w.start(fmt.Sprintf(`redis = "redis+cluster://%s:7001?addr=%[1]s:7002"`, hubIP) + longTimeouts)

	// These users' handshakes go to all three nodes.
	for i := range 12 {
		name := fmt.Sprint("user", i)
		a.AddUser(name, "")
		b.awaitUser(name)
		o := opening(name)
		_, err := a.try(o, hubIP)
		lab.Check(t, err)
		b.refuses(o, hubIP, "replay")
	}
	a.AddUser("ann", "")
	w.useAll("ann")
	w.checkBill("ann")

	for _, port := range ports {
		lab.WantText(t, w.cli(hubIP, port, "keys", "*"), "mmgate:v1:seen:")
		if strings.TrimSpace(w.cli(hubIP, port, "exists", "{mmgate:v1}:rows")) == "1" {
			nodes[port].Kill()
			wantRefusedChange(t, a)
			w.useAll("ann")
			node(port)
		}
	}
	a.WaitLog("Redis has lost rows")
	w.awaitRedis()
	w.checkBill("ann")
	conn := c.connect("user0")
	b.Cmd("user", "rm", "user0")
	testbed.WantCut(t, conn)
}

func TestTLSAndPassword(t *testing.T) {
	w := newRig(t)
	certPEM, keyPEM := fake.Certificate(t, hubIP)
	dir := lab.Dir(t)
	cert, key := lab.WriteFile(t, dir, "cert.pem", string(certPEM)), lab.WriteFile(t, dir, "key.pem", string(keyPEM))
	// The user has no more rights than the manual asks for.
	w.hub.Redis(6379, "--tls-port", "6380", "--tls-cert-file", cert, "--tls-key-file", key, "--tls-auth-clients", "no", "--aclfile",
		lab.WriteFile(t, dir, "acl", "user default off\nuser edge on >s3cret/+ ~mmgate:* ~{mmgate:* +@all -@admin -@dangerous\n"))
	w.hub.WaitPort(6380)
	url := func(password string) string { return `redis = "rediss://edge:` + password + "@" + hubIP + `:6380"` }
	trusted := fmt.Sprintf("\nca_file = %q", cert)

	a, b, c := w.edges[0], w.edges[1], w.edges[2]
	a.configure(url("s3cret%2F+") + trusted).Start()
	b.configure(url("wr0ng") + trusted).Start().WaitLog("check the user and the password in fleet.redis")
	c.configure(url("s3cret%2F+")).Start().WaitLog("name its authority in fleet.ca_file")
	for _, e := range []*edge{b, c} {
		text := e.Log() + e.Try("fleet", "status").Output()
		if strings.Contains(text, "s3cret") || strings.Contains(text, "wr0ng") {
			t.Errorf("a password is shown:\n%s", text)
		}
		e.Stop()
		e.configure(url("s3cret%2F+") + trusted + longTimeouts).Start()
	}
	w.awaitRedis()
	a.AddUser("ann", "")
	w.useAll("ann")
	w.checkBill("ann")
	b.WaitMetric(0, "mmgate_fleet_handshakes_total", `checked="no"`)
	lab.WantText(t, b.Cmd("fleet", "status"), "edge-3")
}
