package doctor

import (
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/fakemiddle"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

const showRouting = "ip rule; ip -6 rule; ip route show table all | sed -n /28013/p; nft list ruleset"

func TestAllIsWell(t *testing.T) {
	w := newWorld(t, mtproto("workers", siteAddr)+`modes = ["tls", "secure", "classic"]`+"\n"+telegram(dcAddr)+fmt.Sprintf(`ad_tag = %q
[pool.workers]
backends = [%q, "[::1]:8080", "%s:8080"]
rekey = %q
fallback = "telegram"
health_timeout = "60s"
[metrics]
listen = "127.0.0.1:9090"
[limits]
connections = 100
[fleet]
redis = "redis://:%s@127.0.0.1:6379"
`, adTag, workerAddr, lab.Edge4, rekey, password))
	w.closeWorkers("8080")
	w.serve(w.Edge.Listen(":8080"), &proxy{secrets: []string{rekey}})
	w.serve(w.Client.Listen(dcAddr), &proxy{})
	w.serveMiddle(fakemiddle.Options{})
	w.serveSite(0, tls.VersionTLS13)
	w.serveDNS().point(mt.Domain, lab.Edge4)
	w.Edge.Redis(6379, "--requirepass", password)
	wantWell := func() report {
		r := w.doctor()
		for _, check := range strings.Fields("config capabilities descriptors kernel store users fleet ports firewall routing backend worker bypass dc middle nat mask disguise clock") {
			r.wantOnly("ok " + check)
		}
		return r.want("ok backend", "[::1]:8080", "from a client's address").want("ok worker", "Telegram answers", "classic and secure")
	}

	before := w.Edge.Sh(showRouting)
	wantWell().want("warn gateway", "mmgate run")
	if after := w.Edge.Sh(showRouting); after != before {
		t.Errorf("the routing was\n%s\nand is now\n%s", before, after)
	}
	if _, err := os.Stat(w.StateDir); !os.IsNotExist(err) {
		t.Errorf("state_dir was made: %v", err)
	}
	if keys := w.Edge.Sh("REDISCLI_AUTH=" + password + " redis-cli dbsize"); strings.TrimSpace(keys) != "0" {
		t.Errorf("Redis has %s keys", keys)
	}

	w.Start()
	w.WaitMetric(1, "mmgate_fleet_up")
	w.WaitMetric(1, "mmgate_ad_tag_on")
	before = w.Edge.Sh(showRouting)
	for _, f := range wantWell().want("ok gateway", "version").Findings {
		if f.Status != "ok" {
			t.Errorf("beside a sound gateway: %v", f)
		}
	}
	if after := w.Edge.Sh(showRouting); after != before {
		t.Errorf("the routing was\n%s\nand is now\n%s", before, after)
	}
	if _, user := w.API("GET", "/v1/users/alice", ""); !strings.Contains(user, `"total_octets":0`) {
		t.Errorf("alice was billed: %s", user)
	}
}

func TestTheTextHasFixesAndASum(t *testing.T) {
	w := newWorld(t, tcp(backend))
	result := w.Try("doctor", patient)
	for _, want := range []string{"\nFAIL  backend       web " + backend + ": ", "fix: start the backend", "\nFailures: 1, "} {
		if result.Code != 1 || !strings.Contains(result.Stdout, want) || result.Stderr != "" {
			t.Errorf("exit %d, and no %q in:\n%s", result.Code, want, result.Output())
		}
	}
	if result := w.Try("doctor", "--timeout=0"); result.Code != 2 || !strings.Contains(result.Stderr, "--timeout") {
		t.Errorf("exit %d: %s", result.Code, result.Output())
	}
}

func TestConfig(t *testing.T) {
	w := newTCPWorld(t, "")
	w.Start()
	w.doctor().wantOnly("ok config", "in force")
	w.configure(tcp(nobody))
	w.doctor().wantOnly("warn config", "has changed", "mmgate reload").want("ok backend", backend)
	w.configure("lops = 2\n" + tcp(backend))
	w.doctor().wantOnly("fail config", "mmgate.toml:5", "loops")
}

func TestAFrozenGateway(t *testing.T) {
	w := newTCPWorld(t, "")
	w.Start().Signal(syscall.SIGSTOP)
	w.doctor(hasty).want("fail gateway", "no answer", "kill -CONT").want("skip ports").want("ok routing")
	w.Signal(syscall.SIGCONT)
	w.doctor().wantOnly("ok gateway")
}

func TestASignalLeavesNoRouting(t *testing.T) {
	w := newWorld(t, mtproto("workers", "")+workers(""))
	silent := fake.Serve(t, w.Edge.Listen(workerAddr), func(conn net.Conn) {
		for err := error(nil); err == nil; {
			_, err = conn.Read(make([]byte, 4096))
		}
	})
	before := w.Edge.Sh("ip rule")
	p := w.Edge.SpawnCmd(w.command(nil))
	p.Await("a probe of the worker", func() bool { return silent.Open() > 0 })
	if w.Edge.Sh("ip rule") == before {
		t.Fatal("no rule was installed")
	}
	p.Signal(syscall.SIGINT)
	if code := p.Wait(); code != 1 || !strings.Contains(p.Log(), "interrupted") {
		t.Errorf("exit %d: %s", code, p.Log())
	}
	if after := w.Edge.Sh("ip rule"); after != before {
		t.Errorf("the rules are now:\n%s", after)
	}
}
