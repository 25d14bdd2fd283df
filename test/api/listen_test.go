package api

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/testbed"
)

const token = "0123456789abcdef0123456789abcdef"

func onTCP(port int, token string) string {
	return "[admin]\nlisten = \"" + lab.Addr("127.0.0.1", port) + "\"\ntoken = \"" + token + "\"\n"
}

// reload applies a bed's config with other tables, and waits for the outcome.
func (b *bot) reload(tables, outcome string) {
	b.t.Helper()
	label := `result="` + outcome + `"`
	before := b.Metric("mmgate_reloads_total", label)
	b.Configure(testbed.EveryPathConfig(tables))
	b.Signal(syscall.SIGHUP)
	b.WaitMetric(before+1, "mmgate_reloads_total", label)
}

func TestTCPNeedsTheToken(t *testing.T) {
	b := startBot(t, onTCP(9091, token))
	b.http, b.base = b.Edge.HTTP(), "http://127.0.0.1:9091"
	for _, wrong := range []string{"", "Bearer ", token[1:], token + "0", "Basic " + token} {
		b.header.Set("Authorization", wrong)
		b.refused("POST", "/v1/users", `{"username": "x"}`, 401, "unauthorized", "admin.token")
		b.refused("GET", "/metrics", "", 401, "unauthorized", "admin.token")
	}
	for _, right := range []string{token, "Bearer " + token, "bearer " + token} {
		b.header.Set("Authorization", right)
		equal(t, "users", len(get[[]user](b, "/v1/users")), 0)
	}
	b.refused("POST", "/v1/upgrade", "", 404, "not_found", "")

	b.reload(onTCP(9091, "new"+token), "ok")
	b.refused("GET", "/v1/users", "", 401, "unauthorized", "admin.token")
	equal(t, "the token is in the log", strings.Contains(b.Log(), token), false)
}

func TestMetricsPortServesMetricsAlone(t *testing.T) {
	b := startBot(t, "[metrics]\nlisten = \"127.0.0.1:9090\"")
	b.add("alice")
	for _, path := range []string{"/metrics", "/", "/v1/users"} {
		response, err := b.Edge.HTTP().Get("http://127.0.0.1:9090" + path)
		lab.Check(t, err)
		text, err := io.ReadAll(response.Body)
		lab.Check(t, err)
		if !strings.Contains(string(text), "\nmmgate_users 1\n") || strings.Contains(string(text), "tg://") {
			t.Errorf("GET %s: %.200s", path, text)
		}
	}
	b.http, b.base = b.Edge.HTTP(), "http://127.0.0.1:9090"
	b.refused("DELETE", "/v1/users/alice", "", 405, "method_not_allowed", "GET")
}

func TestReloadMovesListenersOrChangesNothing(t *testing.T) {
	b := startBot(t, onTCP(9091, token))
	ports := func() [3]bool {
		return [3]bool{b.Edge.Listening("tcp", 9091), b.Edge.Listening("tcp", 9092), b.Edge.Listening("tcp", 9999)}
	}
	b.reload(onTCP(9092, token)+"[verify]\nlisten = \"127.0.0.1:8080\"", "failed") // a worker's port
	b.WaitLog("verify.listen")
	lab.EventuallyEqual(t, "ports", [3]bool{true, false, false}, ports)
	b.reload(onTCP(9092, token)+"[verify]\nlisten = \"127.0.0.1:9999\"", "ok")
	lab.EventuallyEqual(t, "ports", [3]bool{false, true, true}, ports)
	b.reload("", "ok")
	lab.EventuallyEqual(t, "ports", [3]bool{}, ports)
}

func TestSocketIsPrivateAndHasOneOwner(t *testing.T) {
	b := startBot(t, "")
	info, err := os.Stat(filepath.Join(b.StateDir, "admin.sock"))
	lab.Check(t, err)
	equal(t, "mode", info.Mode().Perm(), 0o600)

	second := b.Another(b.Edge, "state_dir = \""+b.StateDir+"\"\n[[listen]]\naddr = \":1443\"\nto = \"telegram\"\n"+
		"[mtproto]\ndomain = \"example.org\"\nmask = \"\"\n[telegram]\nmiddle_config = \"none.conf\"")
	result := second.Try("run")
	if result.Code != 1 || !strings.Contains(result.Stderr, "another mmgate") {
		t.Errorf("a second gateway on the same state_dir: exit %d\n%s", result.Code, result.Output())
	}
	equal(t, "the first one's listeners", strings.Contains(b.Metrics(), `listener=":445"`), true)
}

func TestReadinessFollowsBackendsAndDraining(t *testing.T) {
	b := newBot(t, "")
	b.Configure(strings.Replace(testbed.EveryPathConfig(""), `to = "telegram"`, `to = "workers"`, 1))
	b.Start()
	b.add("alice")
	b.Connect(testbed.Spliced, "alice")
	reason := func() string {
		a := b.do("GET", "/v1/health/ready", "")
		why := data[struct{ Reason string }](t, a).Reason
		equal(t, "status 200", a.Status == http.StatusOK, why == "")
		return why
	}
	equal(t, "at first", reason(), "")
	for _, backend := range get[[]struct{ Addr string }](b, "/v1/backends") {
		b.must("POST", "/v1/backends/"+backend.Addr+"/drain", "")
	}
	equal(t, "with all drained", reason(), "no_healthy_upstreams")
	b.Signal(syscall.SIGTERM)
	lab.EventuallyEqual(t, "while stopping", "admission_closed", reason)
}

func TestEveryListenerSurvivesAnUpgrade(t *testing.T) {
	b := startBot(t, onTCP(9091, token)+"[metrics]\nlisten = \"127.0.0.1:9090\"\n"+verifyTable)
	b.add("alice")
	c := b.Connect(testbed.Spliced, "alice")
	b.Cmd("upgrade")
	b.WaitMetric(1, "mmgate_connections")

	scrape, err := b.Edge.HTTP().Get("http://127.0.0.1:9090/metrics")
	lab.Check(t, err)
	equal(t, "the scrape's status", scrape.StatusCode, http.StatusOK)
	worker := b.Edge.Dial("127.0.0.1:9999")
	_, err = worker.Write(opening("alice").Flight)
	lab.Check(t, err)
	lab.Check(t, fake.Expect(worker, []byte(`{"success":true,"user":"alice"}`)))

	b.http, b.base = b.Edge.HTTP(), "http://127.0.0.1:9091"
	b.header.Set("Authorization", token)
	b.waitConns("alice", 1)
	b.must("POST", "/v1/users/alice/disable", "")
	testbed.WantCut(t, c)
}
