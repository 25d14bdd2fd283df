package ops

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

func TestAHundredReloadsLoseNobody(t *testing.T) {
	r := start(t, "")
	fake.NewWorker(t, r.Edge.Listen("127.0.0.1:8081"), rekey)
	traffic := r.load()
	for i := range 100 {
		r.Configure(strings.Replace(config(""), "8080", fmt.Sprint(8080+i%2), 1) +
			fmt.Sprintf("user%d = %q\n[[listen]]\naddr = \":%d\"\nto = \"telegram\"\n", i, mt.Secret(i), 5000+i%3))
		if status, answer := r.API("POST", "/v1/reload", ""); status != http.StatusOK {
			t.Fatalf("reload %d: %s", i, answer)
		}
		lab.Check(t, r.Visit(lab.Addr(lab.Edge4, 5000+i%3), mt.Options{Secret: mt.Secret(i)}))
		traffic.settle(t)
	}
}

func TestEachWayToReload(t *testing.T) {
	r := start(t, "")
	for i, ask := range []func(){
		func() { r.Cmd("reload") },
		func() { r.Signal(syscall.SIGHUP) },
		func() { r.Signal(syscall.SIGUSR2) },
	} {
		r.Configure(config("") + fmt.Sprintf("bob = %q\n", mt.Secret(i)))
		ask()
		r.WaitMetric(float64(i+1), "mmgate_reloads_total")
		r.connect(direct, mt.Secret(i)).Close()
	}
}

func TestABadReloadChangesNothing(t *testing.T) {
	r := start(t, "")
	r.Edge.Listen(":7001")
	rules := r.Edge.Sh("ip rule")
	// Each config also holds good changes, which must not get through either.
	good := strings.Replace(config(""), "127.0.0.1:22", "127.0.0.1:23", 1) + fmt.Sprintf("bob = %q\n", mt.Secret("bob")) +
		"[[listen]]\naddr = \":7000\"\nto = \"telegram\"\n"
	for bad, want := range map[string]string{
		good + "tu = 1\n": fmt.Sprintf("mmgate.toml:%d", strings.Count(good, "\n")+3),
		good + "[[listen]]\naddr = \":7001\"\nto = \"telegram\"\n": "address already in use",
		good + "[metrics]\nlisten = \"127.0.0.1:7001\"\n":          "metrics.listen",
		good + "access_log = \"/proc/none/log\"\n":                 "/proc/none/log",
		"loops = 7\n" + good:                                       "mmgate upgrade",
	} {
		r.Configure(bad)
		r.refused([]string{"reload"}, want, "nothing has changed")
		r.banner(plain).Close()
		err := r.Visit(direct, mt.Options{Secret: mt.Secret("bob")})
		if err == nil || r.Edge.Listening("tcp", 7000) {
			t.Errorf("part of the config that fails with %q is in force", want)
		}
		if now := r.Edge.Sh("ip rule"); now != rules {
			t.Errorf("after %q the rules are\n%s", want, now)
		}
	}
}

func TestOldConnectionsKeepTheirListenerAndRouting(t *testing.T) {
	r := start(t, "")
	fake.NewBanner(t, r.Edge.Listen("127.0.0.1:23"))
	old := r.banner(plain)
	r.Configure(strings.NewReplacer(":2222", ":2223", "127.0.0.1:22", "127.0.0.1:23").Replace(config("")))
	r.Cmd("reload")
	r.banner(lab.Edge4 + ":2223")
	if r.Edge.Listening("tcp", 2222) {
		t.Error("the old port is still open")
	}
	lab.Check(t, fake.RoundTrip(old, mt.Pattern(100_000)))

	old.Close()
	lab.Eventually(t, "the old backend's rule to go", func() bool { return !strings.Contains(r.Edge.Sh("ip rule"), "sport 22 ") })
}

func TestAListenerMovesToAnOverlappingAddress(t *testing.T) {
	r := start(t, "")
	for _, addr := range []string{"0.0.0.0:2222", lab.Edge4 + ":2222", ":2222"} {
		r.edit(`":2222"`, fmt.Sprintf("%q", addr))
		r.Cmd("reload")
		r.banner(plain).Close()
	}
}

func TestReloadNeedsAGateway(t *testing.T) {
	r := newRig(t, "")
	r.refused([]string{"reload"}, "not running", "mmgate run")
	r.refused([]string{"upgrade"}, "not running")
}
